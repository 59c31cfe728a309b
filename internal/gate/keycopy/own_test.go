package keycopy_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	nomadUser = 61003
	agentName = "server.global.nomad"
)

// A host has Nomad's files in a directory of a lesser user's, and healthcert's keys in none of the default places.
type host struct {
	t   *testing.T
	dir string
}

func newHost(t *testing.T) host {
	t.Parallel()
	rig.NeedRoot(t)
	h := host{t, rig.Dir(t)}
	rig.Write(t, h.path("healthcert.hcl"), fmt.Sprintf(`
node      = "node-1"
state_dir = "state"
agent {
  ca_file   = "nomad/ca.pem"
  cert_file = "nomad/cert.pem"
  key_file  = %q
}
issuer "local" {
  cert_file = "signer/cert.pem"
  key_file  = "signer/key.pem"
}
identity "haproxy" { dir = "haproxy" }
`, h.path("nomad/key.pem")))
	rig.Must(t, errors.Join(os.Mkdir(h.path("nomad"), 0o755), os.Chown(h.path("nomad"), nomadUser, nomadUser)))
	return h
}

func (h host) path(name string) string { return filepath.Join(h.dir, name) }

// newKey writes a key that only root can read. Nomad's directory gets a new CA, and an agent's certificate for the key.
func (h host) newKey(name string) string {
	ca := rig.NewCA(h.t)
	agent := ca.Agent(h.t, agentName)
	rig.Write(h.t, h.path("nomad/ca.pem"), rig.Read(h.t, ca.CertFile))
	rig.Write(h.t, h.path("nomad/cert.pem"), rig.Read(h.t, agent.CertFile))
	rig.Must(h.t, os.Chmod(rig.Write(h.t, h.path(name), rig.Read(h.t, agent.KeyFile)), 0o600))
	return h.path(name)
}

func (h host) link(name, target string, owner int) {
	rig.Must(h.t, errors.Join(os.Symlink(target, h.path(name)), os.Lchown(h.path(name), owner, owner)))
}

// copies starts the copier, waits until it logs a text, and reports whether it has made the named copy.
func (h host) copies(name, logged string) bool {
	h.t.Helper()
	dir := filepath.Join(rig.Dir(h.t), "copies")
	copier := rig.Program(h.t, "healthgate", "--config", h.path("healthcert.hcl"), "--copy-to", dir).Start(h.t)
	copier.Await(h.t, logged, copier.Logged(logged))
	rig.Equal(h.t, copier.Stop(h.t), 0)
	_, err := os.Stat(filepath.Join(dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

func TestRootsKeyInNomadsDirectoryIsCopied(t *testing.T) {
	h := newHost(t)
	h.newKey("nomad/key.pem")
	rig.Equal(t, h.copies("agent.pem", "agent.pem"), true)
}

func TestOnlyRootsLinkLeadsTheCopierToRootsFile(t *testing.T) {
	for _, c := range []struct{ original, copy string }{
		{"key.pem", "agent.pem"}, {"cert.pem", "agent.pem"}, {"ca.pem", "ca.pem"},
	} {
		t.Run(c.original, func(t *testing.T) {
			h := newHost(t)
			h.newKey("nomad/key.pem")
			link := "nomad/" + c.original
			rig.Must(t, errors.Join(os.Rename(h.path(link), h.path("moved")), os.Chmod(h.path("moved"), 0o600)))
			h.link(link, "../moved", 0)
			rig.Equal(t, h.copies(c.copy, "agent.pem"), true)
			rig.Must(t, os.Lchown(h.path(link), nomadUser, nomadUser))
			rig.Equal(t, h.copies(c.copy, "belongs to user ID 61003"), false)
		})
	}
}

func TestNoKeyOfHealthcertsOwnIsCopied(t *testing.T) {
	for name, own := range map[string]bool{
		"state/delegate/key.pem":     true,
		"state/consul/gen-1/key.pem": true,
		"haproxy/gen-1/key.pem":      true,
		"signer/key.pem":             true,
		"certbot/key.pem":            false,
	} {
		for way, point := range map[string]func(target, link string) error{"link": os.Symlink, "hard link": os.Link} {
			t.Run(name+" by a "+way, func(t *testing.T) {
				h := newHost(t)
				rig.Must(t, point(h.newKey(name), h.path("nomad/key.pem")))
				if own {
					rig.Equal(t, h.copies("agent.pem", "is a key of healthcert's own"), false)
				} else {
					rig.Equal(t, h.copies("agent.pem", "agent.pem"), true)
				}
			})
		}
	}
}
