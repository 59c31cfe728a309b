package threats_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func roles() []policy.Role { return []policy.Role{policy.Health, policy.Metrics, policy.JWKS} }

// gate returns a client of a node's gate on the outsider's host.
func (c *cluster) gate(node *machine, cert rig.Cert) rig.Client {
	return rig.Client{Base: "https://" + node.IP + ":4649", TLS: rig.TLSConfig(c.roots, cert), From: c.outsider}
}

// agent returns a client of a node's Nomad agent on the outsider's host.
func (c *cluster) agent(node *machine, cert rig.Cert) rig.Client {
	return rig.Client{Base: "https://" + node.IP + ":4646", TLS: rig.TLSConfig(c.roots, cert), From: c.outsider}
}

// admitted returns a check that each node's gate answers an identity on its role's route.
func (c *cluster) admitted(id rig.Cert, nodes ...*machine) func() error {
	return func() error {
		name, err := policy.ParseName(id.Leaf().URIs[0].String())
		if err != nil {
			return err
		}
		for _, node := range nodes {
			_, err := c.gate(node, id).Get(name.Role().Path())
			if err != nil {
				return fmt.Errorf("the gate of %s: %w", node.Name, err)
			}
		}
		return nil
	}
}

// refused returns a check that each node's gate refuses a certificate in the handshake.
func (c *cluster) refused(cert rig.Cert, nodes ...*machine) func() error {
	return func() error {
		for _, node := range nodes {
			err := refuses(c.gate(node, cert))
			if err != nil {
				return fmt.Errorf("the gate of %s: %w", node.Name, err)
			}
		}
		return nil
	}
}

// refuses checks that a server ends the handshake with an alert. A server that is down has refused nothing.
func refuses(server rig.Client) error {
	_, err := server.Do(http.MethodGet, policy.Health.Path(), "")
	if err == nil {
		return errors.New("it admits the certificate")
	}
	if network.IsAlert(err) {
		return nil
	}
	return err
}

// assertNomadRefuses shows that no agent takes the certificate, while each takes its own.
func (c *cluster) assertNomadRefuses(t *testing.T, cert rig.Cert) {
	t.Helper()
	for _, node := range c.nodes() {
		rig.Must(t, refuses(c.agent(node, cert)))
		own := rig.Load(t, node.nomad.CertFile, node.nomad.KeyFile)
		rig.Must(t, c.agent(node, own).Answers(policy.Health.Path())())
	}
}

// assertConfined shows that an identity gets its role's routes from the server's gate, and nothing else.
func (c *cluster) assertConfined(t *testing.T, id rig.Cert, role policy.Role) {
	t.Helper()
	rig.Must(t, c.admitted(id, c.server)())
	for _, route := range rig.NomadRoutes(t) {
		if slices.Contains(role.Paths(), route) {
			continue
		}
		response, err := c.gate(c.server, id).Do(http.MethodGet, route, "")
		rig.Must(t, err)
		rig.Equal(t, response.Status, http.StatusForbidden)
	}
	c.assertNomadRefuses(t, id)
}

// assertSignsNoAgent shows that an agent's certificate from the CA opens no agent, and passes for no gate.
func (c *cluster) assertSignsNoAgent(t *testing.T, ca rig.Cert) {
	t.Helper()
	forged := ca.Agent(t, "server.global.nomad")
	c.assertNomadRefuses(t, forged)
	c.probeGateWith(t, forged).Exits(t, 1, "does not have the agent's certificate")
	c.probeGateWith(t, rig.Load(t, c.server.nomad.CertFile, c.server.nomad.KeyFile)).Must(t)
}

// probeGateWith returns a check, with the server's identity, of a false gate that shows the certificate.
func (c *cluster) probeGateWith(t *testing.T, cert rig.Cert) rig.Cmd {
	t.Helper()
	gate := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(protocol.ResultHeader, string(protocol.FromAgent))
	}))
	gate.TLS = &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}}
	gate.StartTLS()
	t.Cleanup(gate.Close)
	target := strings.Replace(gate.URL, "https", "gate", 1)
	return rig.Program(t, "healthprobe", "check", "--identity", c.server.Path(stateDir+"/consul"), target)
}

// assertNewKey shows that a successor is not on a stolen key. A certificate is no secret, so the thief could use it.
func assertNewKey(t *testing.T, stolen, successor rig.Cert) {
	t.Helper()
	if slices.Equal(stolen.Leaf().RawSubjectPublicKeyInfo, successor.Leaf().RawSubjectPublicKeyInfo) {
		t.Errorf("the new certificate for %q is on the stolen key", successor.Leaf().Subject)
	}
}
