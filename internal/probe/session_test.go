package probe_test

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A scene is a session with a gate whose answers name the connection and its certificate.
type scene struct {
	*probe.Session
	ca     rig.Cert
	files  probe.Credentials
	server *httptest.Server
	shown  atomic.Pointer[tls.Certificate]
	log    rig.Buffer
}

func newScene(t *testing.T, scheme string) *scene {
	t.Helper()
	s := &scene{ca: rig.NewCA(t)}
	s.shown.Store(s.ca.Agent(t, "server.global.nomad").TLS())
	config := &tls.Config{
		ClientAuth:     tls.RequireAnyClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.shown.Load(), nil },
	}
	s.server = start(t, config, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(protocol.ResultHeader, string(protocol.FromAgent))
		fmt.Fprint(w, r.RemoteAddr, " ", r.TLS.PeerCertificates[0].SerialNumber)
	})
	dir := t.TempDir()
	s.files = probe.Credentials{CAFile: dir + "/ca.pem", CertFile: dir + "/cert.pem", KeyFile: dir + "/key.pem"}
	s.Session = probe.NewSession(checker(t, scheme+"://"+s.server.Listener.Addr().String(), s.files), slog.New(slog.NewTextHandler(&s.log, nil)))
	t.Cleanup(s.Close)
	install(t, s.files.CAFile, s.ca.CertFile)
	return s
}

// install copies a file and backdates it, since a file counts as changing for a while after a write.
func install(t *testing.T, to, from string) {
	t.Helper()
	past := time.Now().Add(-time.Minute)
	rig.Must(t, os.Chtimes(rig.Write(t, to, rig.Read(t, from)), past, past))
}

func (s *scene) issue(t *testing.T, tweaks ...rig.Tweak) rig.Cert {
	t.Helper()
	identity := s.ca.Identity(t, rig.Name(t, "node-1", policy.Health), tweaks...)
	install(t, s.files.CertFile, identity.CertFile)
	install(t, s.files.KeyFile, identity.KeyFile)
	return identity
}

func serial(c rig.Cert) string { return c.Leaf().SerialNumber.String() }

func TestSessionKeepsItsConnectionAndSurvivesItsLoss(t *testing.T) {
	t.Parallel()
	s := newScene(t, "gate")
	s.issue(t)
	first := s.Check()
	expect(t, first, probe.Healthy)
	rig.Equal(t, s.Check(), first)

	s.server.CloseClientConnections()
	second := s.Check()
	expect(t, second, probe.Healthy)
	rig.Lacks(t, second.Cause, first.Cause)
	rig.Equal(t, strings.Count(s.log.String(), "\n"), 1)

	s.server.Close()
	expect(t, s.Check(), probe.Unknown, "connection refused")
	rig.Contains(t, s.log.String(), `level=WARN msg="cannot tell"`)
}

func TestSessionFollowsItsFiles(t *testing.T) {
	t.Parallel()
	s := newScene(t, "gate")
	expect(t, s.Check(), probe.Unknown, "cannot read")
	first := s.issue(t)
	expect(t, s.Check(), probe.Healthy, serial(first))

	next := s.ca.Identity(t, rig.Name(t, "node-1", policy.Health))
	install(t, s.files.CertFile, next.CertFile)
	for range 2 {
		expect(t, s.Check(), probe.Healthy, serial(first))
	}
	rig.Equal(t, strings.Count(s.log.String(), "keeping the last good files"), 1)
	install(t, s.files.KeyFile, next.KeyFile)
	expect(t, s.Check(), probe.Healthy, serial(next))

	// The open connection was verified under the old CA.
	newCA := rig.NewCA(t)
	install(t, s.files.CAFile, newCA.CertFile)
	expect(t, s.Check(), probe.Unknown, "does not have the agent's certificate")
	s.shown.Store(newCA.Agent(t, "server.global.nomad").TLS())
	expect(t, s.Check(), probe.Healthy)
}

func TestAMountedSecretIsAnIdentity(t *testing.T) {
	t.Parallel()
	s, dir := newScene(t, "gate"), t.TempDir()
	check := checker(t, "gate://"+s.server.Listener.Addr().String(), probe.IdentityDir(dir))
	session := probe.NewSession(check, slog.New(slog.DiscardHandler))
	defer session.Close()
	expect(t, session.Check(), probe.Unknown, "cannot read")

	// The kubelet writes each version to a new directory, and swaps the link ..data.
	for i, version := range []string{"..1", "..2"} {
		identity := s.ca.Identity(t, rig.Name(t, "node-1", policy.Health))
		for name, source := range map[string]string{"tls.crt": identity.CertFile, "tls.key": identity.KeyFile, "ca.crt": s.ca.CertFile} {
			install(t, filepath.Join(dir, version, name), source)
			if i == 0 {
				rig.Must(t, os.Symlink("..data/"+name, filepath.Join(dir, name)))
			}
		}
		rig.Must(t, os.Symlink(version, filepath.Join(dir, "..new")))
		rig.Must(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
		expect(t, session.Check(), probe.Healthy, serial(identity))
		expect(t, check.Check(), probe.Healthy, serial(identity))
	}
	rig.Equal(t, check.Credentials.Node(), "node-1")
	rig.Must(t, os.Remove(filepath.Join(dir, "ca.crt")))
	expect(t, check.Check(), probe.Unknown, "cannot read", "ca.crt")
}

func TestConnectionEndsWithEitherCertificate(t *testing.T) {
	t.Parallel()
	const life = 5 * time.Second
	for name, c := range map[string]struct {
		scheme string
		ours   bool
		want   probe.Outcome
	}{"ours": {"gate", true, probe.Unknown}, "the gate's": {"gate", false, probe.Unknown}, "a server's": {"https", false, probe.Unhealthy}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, c.scheme)
			if c.ours {
				s.issue(t, valid(-time.Minute, life))
			} else {
				s.issue(t)
				s.shown.Store(s.ca.Agent(t, "server.global.nomad", valid(-time.Minute, life)).TLS())
			}
			end := time.Now().Add(life)
			expect(t, s.Check(), probe.Healthy)
			time.Sleep(time.Until(end))
			expect(t, s.Check(), c.want, "expired")
		})
	}
}
