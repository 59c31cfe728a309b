package up_test

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWithNoConsulALoadBalancerChecksTheRelay(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t) // Nomad and up look for Consul at its default address, which only a namespace keeps to the test
	agent := rig.NewNomad(t, rig.NomadOptions{})
	rig.Must(t, os.Remove(filepath.Join(agent.ConfigDir, "consul.hcl")))
	agent.Start(t)
	agent.AwaitHealthy(t)
	n := newNode(t, agent)
	programs := startPrinted(t, n.up(t, n.firstFlags()...).Exits(t, 0, "Point the load balancer's HTTP check at 127.0.0.1:4652").Stdout)
	rig.Equal(t, runJSON(t, n.up(t), 0).Checker, "http")

	front := rig.Addr(t)
	haproxy := rig.Command(rig.Peer(t, "haproxy"), "-db", "-f", rig.Write(t, filepath.Join(rig.Dir(t), "haproxy.cfg"), fmt.Sprintf(`
defaults
  mode http
  timeout connect 1s
  timeout client 10s
  timeout server 10s
frontend pool
  bind %s
  http-request return status 200 content-type text/plain lf-string "up=%%[nbsrv(nomad)]"
backend nomad
  option httpchk GET /
  timeout check 9s
  server node-1 %s check port 4652 inter 200ms fall 1 rise 1
`, front, agent.Address()))).Start(t)
	pool := func(size int) func() error {
		return rig.Client{Base: "http://" + front}.Answers("/", fmt.Sprint("up=", size))
	}
	relayAnswers := func(text string) func() error { return rig.Client{Base: "http://127.0.0.1:4652"}.Answers("/", text) }
	haproxy.Await(t, "the agent is in the pool", rig.All(relayAnswers("healthy"), pool(1)))

	agent.Signal(t, syscall.SIGSTOP)
	rig.Eventually(t, "a frozen agent is dropped", pool(0))
	agent.Signal(t, syscall.SIGCONT)
	rig.Eventually(t, "it returns", pool(1))

	// The renewer stops, and the identity expires.
	rig.Equal(t, programs[1].Stop(t), 0)
	stop := rig.Throughout(t, "the agent is in the pool", pool(1))
	expired := agent.CA.Identity(t, rig.Name(t, "node-1", policy.Health), func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) })
	rig.Write(t, filepath.Join(n.Identity, "combined.pem"), rig.Read(t, expired.CertFile)+rig.Read(t, expired.KeyFile))
	rig.Eventually(t, "the relay cannot tell", rig.All(relayAnswers("cannot tell"), programs[2].Logged("expired")))
	time.Sleep(time.Second) // several of HAProxy's checks
	stop()

	agent.Kill()
	rig.Eventually(t, "a killed agent is dropped", pool(0))
	n.Healthcert(t, "down").Exits(t, 0, "the load balancer's check on this node fails", `"healthprobe relay"`)
}
