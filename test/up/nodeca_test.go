package up_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func (n *node) ask(id rig.Cert) func() error {
	return rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), id)}.Answers(policy.Health.Path())
}

func testNodeCA(t *testing.T, m *machine) {
	flags := append(m.paths(), "--consul-token-file", m.tokenFile, "--node-ca")
	m.healthcert(t, "up", append(flags, "--ca-key", m.Nomad.CA.KeyFile)...).Exits(t, 2, "cannot be given together")
	empty := m.files(t)
	mend := m.breakUnit(t, gate)
	m.healthcert(t, "up", append(flags, "--wait", "1s")...).Exits(t, 1, "the node CA", "Rolled back")
	rig.Equal(t, m.files(t), empty)
	mend()
	m.healthcert(t, "up", flags...).Exits(t, 0, "the node CA", "node-1 is up")
	rig.Eventually(t, "the node is checked", m.attached)
	rig.Equal(t, runJSON(t, m.healthcert(t, "up", flags...), 0).Changed, false)
	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Changed, false)
	identity := rig.LoadIdentity(t, m.Identity)
	rig.Must(t, m.ask(identity)())
	rig.Fails(t, m.Nomad.As(identity).Answers(policy.Health.Path())(), "tls:")
	rig.Equal(t, rig.Read(t, filepath.Join(m.Identity, "ca.pem")), rig.Read(t, m.Nomad.CA.CertFile))

	// The other gate allows this node's name, so only the CA is what it refuses.
	other := newNode(t, m.Nomad)
	other.Bootstrap(t, "--node-ca", "--node", "node-2", "--checker", "haproxy", "--allow", "health=node-1").Must(t)
	other.StartGate(t)
	rig.Fails(t, other.ask(identity)(), "tls:")
	rig.Must(t, other.ask(m.Nomad.CA.Identity(t, rig.Name(t, "node-1", policy.Health)))())
	otherCA := rig.Load(t, filepath.Join(other.StateDir, "delegate/cert.pem"), filepath.Join(other.StateDir, "delegate/key.pem"))
	rig.Fails(t, other.ask(otherCA.Identity(t, rig.Name(t, "node-1", policy.Health)))(), "tls:")
	assertVouchesForNoAgent(t, other, otherCA)

	// Moving to a delegate and back leaves no trust behind.
	m.healthcert(t, "up", "--ca-key", m.Nomad.CA.KeyFile).Exits(t, 0, "removed       "+filepath.Join(m.StateDir, "node-ca.pem"))
	rig.Fails(t, m.ask(identity)(), "tls:")
	m.healthcert(t, "up", "--node-ca").Exits(t, 0, "the node CA")
	m.healthcert(t, "down", "--purge").Must(t)
	_, err := os.Stat(m.StateDir)
	rig.Fails(t, err, "no such file")
}

func testIdentityCA(t *testing.T, n *node) {
	// Unlike a node CA, this one has no limits, so only healthcert keeps it from vouching for an agent.
	separate := rig.NewCA(t)
	n.Bootstrap(t, "--checker", "haproxy", "--ca-key", separate.KeyFile).Exits(t, 1, "does not match")
	n.Bootstrap(t, "--checker", "haproxy", "--ca-key", separate.KeyFile, "--identity-ca", separate.CertFile, "--allow", "health=lb-1").Must(t)
	n.ReloadNothing(t)
	n.StartGate(t)
	n.Healthcert(t, "verify").Must(t)
	balancer := separate.Identity(t, rig.Name(t, "lb-1", policy.Health))
	rig.Must(t, n.ask(balancer)())

	before := rig.Snapshot(t, n.Config)
	n.Bootstrap(t, "--identity-ca", rig.NewCA(t).CertFile).Exits(t, 1, "does not chain")
	rig.Equal(t, rig.Snapshot(t, n.Config), before)
	whole := rig.Read(t, separate.CertFile)
	rig.Write(t, separate.CertFile, whole[:200])
	rig.Eventually(t, "the gate reports the damaged file", n.Gate.Logged("part=identity_ca"))
	rig.Must(t, n.ask(balancer)())
	rig.Write(t, separate.CertFile, whole)

	n.Bootstrap(t, "--node-ca").Must(t)
	rig.Eventually(t, "the gate trusts both", rig.All(n.ask(rig.LoadIdentity(t, n.Identity)), n.ask(balancer)))
	rig.Write(t, separate.CertFile, rig.Read(t, rig.NewCA(t).CertFile))
	rig.Eventually(t, "a CA that is removed from the file is no longer trusted", func() error {
		if n.ask(balancer)() == nil {
			return errors.New("its identity is admitted")
		}
		return nil
	})
	n.Healthcert(t, "verify").Must(t)
	rig.Write(t, separate.CertFile, whole)
	rig.Eventually(t, "it is trusted again", n.ask(balancer))
	assertVouchesForNoAgent(t, n, separate)
}

// assertVouchesForNoAgent shows that the probe and the gate refuse a server with an agent's name from ca. It stops the node's gate.
func assertVouchesForNoAgent(t *testing.T, n *node, ca rig.Cert) {
	t.Helper()
	serve := func(signer rig.Cert) string {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Healthgate-Result", "agent") }))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*signer.Agent(t, "server.global.nomad").TLS()}}
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	genuine, impostor := serve(n.Nomad.CA), serve(ca)
	probe := func(address string) rig.Cmd {
		return rig.Program(t, "healthprobe", "check", "--identity", n.Identity, "gate://"+address)
	}
	probe(genuine).Exits(t, 0)
	probe(impostor).Exits(t, 1, "unknown")

	rig.Fails(t, n.ask(ca.Agent(t, "server.global.nomad", func(c *x509.Certificate) { c.UnknownExtKeyUsage = append(c.UnknownExtKeyUsage, policy.OID()) }))(), "tls:")
	rig.Edit(t, n.Config, n.Nomad.Address(), impostor)
	rig.Eventually(t, "the gate refuses it as its agent", n.Probe(t).ExitsWith(t, 1))
	n.Probe(t).Exits(t, 1, "unknown authority")
	rig.Edit(t, n.Config, impostor, genuine)
	rig.Eventually(t, "the gate takes the control", n.Probe(t).ExitsWith(t, 0))

	n.Gate.Kill()
	own := ca.Agent(t, "server.global.nomad")
	rig.Edit(t, n.Config, n.Nomad.CertFile, own.CertFile)
	rig.Edit(t, n.Config, n.Nomad.KeyFile, own.KeyFile)
	rig.Program(t, "healthgate", "--config", n.Config).Exits(t, 1, "is not an agent's certificate")
}
