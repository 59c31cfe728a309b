// Package servers_test follows "Checking other servers" beside real servers that require client certificates.
package servers_test

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A server is what the page needs to know of a running Prometheus, Vault or Consul.
type server struct {
	// heading is that of the page's block for it.
	heading string
	// address is its listener that requires a certificate from clientCA.
	address      string
	serverCAFile string
	clientCA     rig.Cert
}

// name is the server's name in paths and units.
func (s server) name() string { return strings.ToLower(s.heading) }

// openPage returns the page with the server's address and directory, beside the CA files that it names.
func (s server) openPage(t *testing.T) *rig.Page {
	t.Helper()
	page := rig.OpenPage(t, "other-servers.md", s.clientCA)
	page.Replacements = []string{
		"/var/lib/health-relay/vault", "/var/lib/health-relay/" + s.name(),
		"127.0.0.1:9090", s.address, "127.0.0.1:8200", s.address, "127.0.0.1:8501", s.address,
	}
	for name, from := range map[string]string{
		"server-ca.pem": s.serverCAFile, "client-ca.pem": s.clientCA.CertFile, "client-ca-key.pem": s.clientCA.KeyFile,
	} {
		rig.Write(t, filepath.Join(page.Dir, name), rig.Read(t, from))
	}
	return page
}

// prepare is the headings of the steps that are the same for each server.
var prepare = []string{"Make a key", "Sign the request", "Install the certificate", "Add a unit"}

// A host is a server's machine after the page's steps. It has an /etc and a /var/lib of its own.
type host struct {
	server
	page *rig.Page
	root string
	// listen is the relay's address.
	listen string
	relay  *rig.Process
}

func followPage(t *testing.T, s server) *host {
	t.Helper()
	rig.NeedRoot(t)
	h := &host{server: s, page: s.openPage(t), root: rig.Dir(t), listen: rig.Addr(t)}
	rig.Write(t, h.path("/etc/passwd"), "root:x:0:0::/:\n")
	rig.Write(t, h.path("/etc/group"), "root:x:0:\n")
	rig.Write(t, h.path("/etc/ssl/openssl.cnf"), rig.Read(t, "/etc/ssl/openssl.cnf"))
	rig.Must(t, os.MkdirAll(h.path("/etc/systemd/system"), 0o755))
	rig.Must(t, os.MkdirAll(h.path("/var/lib"), 0o755))

	path := []string{filepath.Join(rig.Root(), "test/servers/testdata")}
	for _, peer := range []string{"openssl", "curl", "groupadd"} {
		path = append(path, filepath.Dir(rig.Peer(t, peer)))
	}
	h.page.Env = []string{"PATH=" + strings.Join(path, ":") + ":/usr/bin:/bin", "no_proxy=*"}
	const enter = `mount --bind "$0/etc" /etc && mount --bind "$0/var/lib" /var/lib && exec "$@"`
	h.page.Launcher = []string{rig.Peer(t, "unshare"), "--mount", "sh", "-c", enter, h.root}
	h.page.Replacements = append(h.page.Replacements,
		"10.0.0.1:29090", h.listen, "10.0.0.1:28200", h.listen, "10.0.0.1:28501", h.listen,
		"/usr/bin/healthprobe", rig.Binary(t, "healthprobe"))

	h.page.Follow(t, prepare...)
	rig.Equal(t, h.page.Command(t, s.heading).Must(t), "systemctl enable --now health-relay@"+s.name()+"\n")
	h.relay = h.unitCommand(t).Start(t)
	h.relay.Await(t, "the relay listens", rig.Listening(h.listen))
	return h
}

// path returns where the test finds one of the host's files.
func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) file(name string) string {
	return h.path("/var/lib/health-relay/" + h.name() + "/" + name)
}

func (h *host) unitFile() string { return h.path("/etc/systemd/system/health-relay@.service") }

// valueOf returns the value of the line "key=value" in text.
func valueOf(t *testing.T, text, key string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("%s is not set in:\n%s", key, text)
	}
	return match[1]
}

// unitCommand returns the unit's command as systemd would run it: as a user who has nothing but the unit's group.
func (h *host) unitCommand(t *testing.T) rig.Cmd {
	t.Helper()
	unit := strings.ReplaceAll(rig.Read(t, h.unitFile()), "%i", h.name())
	args := valueOf(t, rig.Read(t, h.path(valueOf(t, unit, "EnvironmentFile"))), "ARGS")
	command := strings.Fields(strings.Replace(valueOf(t, unit, "ExecStart"), "$ARGS", args, 1))
	for i, word := range command {
		command[i] = strings.Trim(word, "'")
	}
	asUser := []string{rig.Peer(t, "setpriv"), "--reuid=64100", "--regid=64100", "--groups=" + valueOf(t, unit, "SupplementaryGroups"), "--pdeathsig=KILL"}
	return rig.Command(slices.Concat(h.page.Launcher, asUser, command)...).In(h.path(valueOf(t, unit, "WorkingDirectory")))
}

// relayAnswers returns a check of the relay's status and its whole body.
func relayAnswers(address string, status int, outcome string) func() error {
	return func() error {
		got, err := rig.Client{Base: "http://" + address}.Do(http.MethodGet, "/", "")
		if err == nil && (got.Status != status || got.Body != outcome+"\n") {
			err = fmt.Errorf("the relay answers %d %q", got.Status, got.Body)
		}
		return err
	}
}

func (h *host) passes() func() error { return relayAnswers(h.listen, 200, "healthy") }
func (h *host) fails() func() error  { return relayAnswers(h.listen, 503, "unhealthy") }

// check returns one check of a path with the relay's certificate, and with no flag of the page's.
func (h *host) check(t *testing.T, path string, flags ...string) rig.Cmd {
	t.Helper()
	files := []string{"check", "--ca-file", h.file("ca.pem"), "--cert-file", h.file("cert.pem"), "--key-file", h.file("key.pem")}
	return rig.Program(t, "healthprobe", slices.Concat(files, flags, []string{"https://" + h.address + path})...)
}

// assertNeedsCertificate shows that the server refuses a check of the path with no certificate, and not with the relay's.
func (h *host) assertNeedsCertificate(t *testing.T, path string) {
	t.Helper()
	rig.Program(t, "healthprobe", "check", "--ca-file", h.serverCAFile, "https://"+h.address+path).Exits(t, 2, "client certificate")
	h.check(t, path).Exits(t, 0)
}

// direct returns a client that asks the server itself with the relay's key, and has no token.
func (h *host) direct(t *testing.T) rig.Client {
	t.Helper()
	return rig.Client{Base: "https://" + h.address, TLS: rig.TLSConfig(trust(t, h.serverCAFile), rig.Load(t, h.file("cert.pem"), h.file("key.pem")))}
}

// hasStatus returns a check that a request gets the status.
func hasStatus(client rig.Client, method, path string, want int) func() error {
	return func() error {
		got, err := client.Do(method, path, "")
		if err == nil && got.Status != want {
			err = fmt.Errorf("%s %s: %d %s, want %d", method, path, got.Status, got.Body, want)
		}
		return err
	}
}

func trust(t *testing.T, caFile string) *x509.CertPool {
	t.Helper()
	pool := x509.NewCertPool()
	rig.Equal(t, pool.AppendCertsFromPEM([]byte(rig.Read(t, caFile))), true)
	return pool
}
