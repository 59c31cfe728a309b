package failsafe_test

import (
	"crypto/x509"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAnAgentAtItsConnectionLimitIsNotCalledDead(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "haproxy").Must(t)
	n.StartGate(t)
	for range 100 {
		conn, err := rig.DialRaw(network.TCP(n.Nomad.Address()), n.Nomad.API().TLS)
		rig.Must(t, err)
		defer conn.Close()
		_, err = conn.Do(rig.RawRequest(http.MethodGet, "/v1/agent/members", "crowd")) // or Nomad would soon close it
		rig.Must(t, err)
	}
	target, err := probe.ParseTarget("gate://" + n.GateAddress)
	rig.Must(t, err)
	session := probe.NewSession(probe.Checker{
		Target: target, Credentials: probe.IdentityDir(n.Identity), Timeout: rig.Patience, Fallback: n.Nomad.Address(),
	}, nil)
	defer session.Close()
	hangUps := 0
	for range 300 {
		result := session.Check()
		if result.Outcome != probe.Unknown {
			t.Fatal(result)
		} else if result.Stage < probe.Answered {
			hangUps++
		}
	}
	t.Logf("Nomad hung up on %d of 300 checks", hangUps)
	n.Nomad.Kill()
	rig.Equal(t, session.Check().Outcome, probe.Unhealthy)
}

func TestAPausedGateDoesNotBlameTheAgent(t *testing.T) {
	t.Parallel()
	n := rig.StartNode(t, rig.NomadOptions{})
	metrics := rig.Addr(t)
	rig.Edit(t, n.Config, "gate {", "gate {\n  metrics_listen = \""+metrics+"\"")
	rig.Edit(t, n.Config, "agent {", "agent {\n  timeout = \"3s\"")
	page := rig.Client{Base: "http://" + metrics}
	rig.Eventually(t, "the gate has the new config", page.Answers("/metrics"))
	n.Nomad.Signal(t, syscall.SIGSTOP) // which keeps a request in flight

	check := n.Probe(t, "--timeout", "1m").Start(t)
	rig.Eventually(t, "the request has arrived", page.Answers("/metrics", `{reason="allowed"} 1`))
	n.Gate.Signal(t, syscall.SIGSTOP)
	time.Sleep(3500 * time.Millisecond)
	n.Gate.Signal(t, syscall.SIGCONT)
	rig.Equal(t, check.Wait(t), 1)
	rig.Contains(t, check.Log(), "the gate itself was paused")
	rig.Eventually(t, "a gate that runs does blame it", n.Probe(t).ExitsWith(t, 2))
}

func TestAnAgentWithAnExpiredCertificateIsUnhealthy(t *testing.T) {
	t.Parallel()
	consul, ca := rig.StartConsul(t, rig.ConsulOptions{}), rig.NewCA(t)
	agent := rig.StartNomad(t, rig.NomadOptions{CA: ca, Cert: ca.Agent(t, "server.global.nomad"), Consul: consul})
	n := attach(t, agent)
	n.startHeartbeat(t)
	check := n.Probe(t, "--fallback", agent.Address())
	check.Must(t)
	rig.Eventually(t, "the agent is in DNS", consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf))

	// The gate takes the new files too, so that both show a certificate that then expires.
	expiresSoon := func(c *x509.Certificate) { c.NotAfter = time.Now().Add(4 * time.Second) }
	brief := ca.Agent(t, "server.global.nomad", expiresSoon)
	rig.Write(t, agent.CertFile, rig.Read(t, brief.CertFile))
	rig.Write(t, agent.KeyFile, rig.Read(t, brief.KeyFile))
	agent.Signal(t, syscall.SIGHUP)
	rig.Eventually(t, "the check fails", check.ExitsWith(t, 2))
	check.Exits(t, 2, "expired")
	rig.Eventually(t, "the agent leaves DNS", consul.Resolves("nomad"))
}
