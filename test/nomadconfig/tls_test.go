// Package nomadconfig_test sets healthcert up beside real agents whose config is
// unusual, and compares what it does with what they do.
package nomadconfig_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// offered returns the TLS 1.2 suites with which a server completes a handshake.
func offered(address string, ca, cert rig.Cert) (names []string) {
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		config := rig.TLSConfig(ca.Pool(), cert)
		config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{suite.ID}
		if conn, err := tls.Dial("tcp", address, config); err == nil {
			_ = conn.Close()
			names = append(names, suite.Name)
		}
	}
	return names
}

func TestTheGateOffersWhatTheAgentOffers(t *testing.T) {
	t.Parallel()
	n := rig.StartNode(t, rig.NomadOptions{})
	agent, identity := n.Nomad, rig.LoadIdentity(t, n.Identity)
	original := rig.Read(t, n.Config)
	for _, c := range []struct {
		settings string
		suites   int
	}{
		{`tls_min_version = "tls13"`, 0},
		{`tls_cipher_suites = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA" tls_min_version = "tls10"`, 2},
		{"", 3},
	} {
		rig.Write(t, filepath.Join(agent.ConfigDir, "extra.hcl"), "tls { "+c.settings+" }")
		agent.Kill()
		agent.Start(t)
		want := offered(agent.Address(), agent.CA, agent.Cert)
		rig.Equal(t, len(want), c.suites)
		n.Bootstrap(t).Must(t)
		n.Gate.Await(t, "the running gate follows "+c.settings, func() error {
			if got := offered(n.GateAddress, agent.CA, identity); !slices.Equal(got, want) {
				return fmt.Errorf("the gate offers %q, and the agent %q", got, want)
			}
			return nil
		})
		n.Probe(t, "--liveness").Exits(t, 0, "healthy")
	}
	rig.Equal(t, rig.Read(t, n.Config), original)
}

func TestAnAgentCertificateWithAnotherName(t *testing.T) {
	t.Parallel()
	ca, dir := rig.NomadCA(t), rig.Dir(t)
	rig.Command(rig.Peer(t, "nomad"), "tls", "cert", "create", "-server", "-domain", "corp", "-ca", ca.CertFile, "-key", ca.KeyFile).In(dir).Must(t)
	onlyHost := func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = []string{"host-7.corp.test"}, nil }
	for name, cert := range map[string]rig.Cert{
		"server.global.corp": rig.Load(t, filepath.Join(dir, "global-server-corp.pem"), filepath.Join(dir, "global-server-corp-key.pem")),
		"host-7.corp.test":   ca.Agent(t, "host-7.corp.test", onlyHost),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := rig.StartConsul(t, rig.ConsulOptions{OnlyPassing: true})
			agent := rig.NewNomad(t, rig.NomadOptions{CA: ca, Cert: cert, Consul: consul})
			n := rig.NewNode(t, agent)
			n.Bootstrap(t, "--ca-key", ca.KeyFile).Exits(t, 1, "server.global.nomad") // as Nomad demands

			rig.Edit(t, filepath.Join(agent.ConfigDir, "tls.json"), `"verify_server_hostname": true`, `"verify_server_hostname": false`)
			steps := n.Bootstrap(t, "--ca-key", ca.KeyFile).Must(t)
			agent.Process = rig.Command(rig.Peer(t, "nomad"), "agent", "-config", agent.ConfigDir).Start(t)
			n.StartGate(t)
			agent.Await(t, "the agent is healthy", n.Probe(t, "--server-name", name).ExitsWith(t, 0))
			n.Probe(t).Exits(t, 1, "does not have the agent's certificate")
			rig.StartPrinted(t, steps, "heartbeat")
			rig.Eventually(t, "the heartbeat's checks pass",
				rig.All(consul.Passing(7), consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf)))
			rig.Program(t, "healthcert", "--config", n.Config, "renew").Start(t)
			rig.Eventually(t, "verify passes", n.Healthcert(t, "verify").ExitsWith(t, 0))
			for kind, want := range map[string]string{
				"haproxy": "verifyhost " + name, "blackbox": `server_name: "` + name,
				"consul": "--server-name " + name, "http": "--server-name " + name,
			} {
				n.Healthcert(t, "config", kind).Exits(t, 0, want)
			}

			n.Gate.Stop(t)
			rig.Edit(t, n.Config, `"`+name+`"`, `"another.corp.test"`)
			rig.Program(t, "healthgate", "--config", n.Config).Exits(t, 1, "is not an agent's certificate")
		})
	}
}
