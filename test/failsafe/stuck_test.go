//go:build soak

package failsafe_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// Consul drops a service that has been critical for a minute, and looks for one every 30 s.
const dropped = 100 * time.Second

func TestSoakAStuckVerdictEndsByItself(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{}))
	n.startHeartbeat(t)
	n.Nomad.Signal(t, syscall.SIGSTOP)
	rig.Eventually(t, "the frozen agent leaves DNS", n.outOfDNS)
	n.heartbeat.Kill()
	n.Nomad.Signal(t, syscall.SIGCONT)
	n.Nomad.AwaitHealthy(t)
	rig.Must(t, n.outOfDNS())
	rig.Within(t, dropped+rig.Patience, "Nomad registers itself again", n.inDNS)
}

func TestSoakALongFreezeKeepsTheServicesAndAKillDropsThem(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{}))
	n.startHeartbeat(t)
	n.Nomad.Signal(t, syscall.SIGSTOP)
	rig.Eventually(t, "the frozen agent leaves DNS", n.outOfDNS)
	registered := n.consul.API().Answers("/v1/agent/services", "_nomad-server-", "_nomad-client-")
	stop := rig.Throughout(t, "its services stay registered and out of DNS", rig.All(registered, n.outOfDNS))
	time.Sleep(dropped)
	stop()
	n.Nomad.Kill()
	rig.Within(t, dropped+rig.Patience, "a dead agent's services go",
		n.ownService("warning", "none of Nomad's own services"))
}

func TestSoakAnAgentReturnsThoughTheTokenWasLostWhileItWasFrozen(t *testing.T) {
	t.Parallel()
	consul := startConsulClient(t, "")
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}))
	n.startHeartbeat(t)
	n.loseTokenDuringAFreeze(t)
	rig.Must(t, consul.Resolves(servers)())
	rig.Within(t, 2*time.Minute, "the healthy agent returns", consul.Resolves(servers, n.Nomad.HTTP))
}
