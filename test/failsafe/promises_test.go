package failsafe_test

import (
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestNoFaultOfOursTakesAHealthyAgentOutOfDNS(t *testing.T) {
	t.Parallel()
	agent := startAgent(t, rig.ConsulOptions{ACL: true, TLS: true})
	operators := rig.Snapshot(t, agent.ConfigDir, agent.Consul.ConfigDir)
	n := attach(t, agent)
	stop := rig.Throughout(t, "the agent is in DNS", n.inDNS)
	metrics := rig.Addr(t)
	n.startHeartbeat(t, "--metrics-listen", metrics)
	rig.Eventually(t, "four services have two checks each, and ours has one", n.consul.Passing(9))
	meta := []string{`"version":`, `"expires":"20`, `"delegate_serial":"`}
	rig.Must(t, n.consul.API().Answers("/v1/catalog/service/healthcert", meta...)())
	rig.Equal(t, rig.Snapshot(t, agent.ConfigDir, agent.Consul.ConfigDir), operators)

	n.Gate.Kill()
	rig.Eventually(t, "only our own service warns of a dead gate", n.ownService("warning", "the gate at"))
	rig.Must(t, rig.Client{Base: "http://" + metrics}.Answers("/metrics", "\nhealthprobe_cannot_tell 1")())
	n.StartGate(t)
	n.Healthcert(t, "revoke", "consul").Must(t)
	rig.Write(t, n.StateDir+"/denied", rig.LoadIdentity(t, n.Identity).Leaf().SerialNumber.Text(16))
	rig.Eventually(t, "and of a revoked identity", n.ownService("warning", "refused"))
	rig.Must(t, os.Remove(n.StateDir+"/denied"))

	elsewhere := rig.Addr(t)
	rig.Edit(t, n.Config, agent.Address(), elsewhere)
	rig.Eventually(t, "and of a gate that is aimed at nothing",
		n.ownService("warning", "is running, but the gate says"))
	rig.Edit(t, n.Config, elsewhere, agent.Address())
	rig.Eventually(t, "all is well again", n.ownService("passing"))

	n.consul.Reload(t)
	rig.Equal(t, n.heartbeat.Stop(t), 0)
	rig.Eventually(t, "a stopped heartbeat says so", n.ownService("warning", "has stopped"))
	n.startHeartbeat(t, "--ttl", "3s")
	n.heartbeat.Kill()
	rig.Eventually(t, "a killed heartbeat's service lapses", n.ownService("critical"))
	stop()

	agent.Kill()
	rig.Within(t, killedWithin, "a killed agent leaves DNS with no heartbeat running", n.outOfDNS)
}

func TestAFrozenAgentLeavesDNSAndItsVerdictDoesNotOutliveTheHeartbeat(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{}))
	for _, end := range []func(){
		func() {},
		func() { rig.Equal(t, n.heartbeat.Stop(t), 0) },
		func() {
			n.heartbeat.Kill()
			rig.Must(t, n.outOfDNS())
			n.heartbeatCommand(t, "--clear").Must(t)
		},
	} {
		if n.heartbeat == nil || n.heartbeat.Exited() {
			n.startHeartbeat(t)
		}
		n.Nomad.Signal(t, syscall.SIGSTOP)
		rig.Within(t, frozenWithin, "the frozen agent leaves DNS", n.outOfDNS)
		end()
		n.Nomad.Signal(t, syscall.SIGCONT)
		rig.Eventually(t, "the woken agent returns", n.inDNS)
	}
}

func TestAReplacedTokenStillCarriesADeathToTheCatalog(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{ACL: true}))
	address := rig.Addr(t)
	refused := func(value string) func() error {
		return rig.Client{Base: "http://" + address}.Answers("/metrics", "\nhealthprobe_consul_refused "+value)
	}
	n.heartbeat = n.heartbeatCommand(t, "--metrics-listen", address).Start(t)
	rig.Eventually(t, "the checks pass", rig.All(n.consul.Passing(9), refused("0")))
	stop := rig.Throughout(t, "the agent is in DNS", n.inDNS)

	n.consul.DeleteToken(t, n.token)
	rig.Eventually(t, "a metric says that Consul refuses", refused("1"))
	n.newToken(t)
	rig.Eventually(t, "the heartbeat has the new token",
		rig.All(n.heartbeat.Logged("takes updates again"), refused("0")))
	time.Sleep(2 * time.Second) // for the beat of the agent's other mode
	stop()
	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", n.outOfDNS)
	rig.Lacks(t, n.heartbeat.Log(), n.token)
}

func TestAClientsPolicyCannotTouchTheServers(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	for mode, allowed := range map[string]map[string]bool{
		"client": {"nomad": false, "nomad-client": true, "healthcert": true, "web": false},
		"server": {"nomad": true, "nomad-client": false, "healthcert": true, "web": false},
	} {
		client := consul.API()
		rules := rig.Program(t, "healthcert", "config", "consul-policy", "--agent-type", mode).Must(t)
		client.Header.Set("X-Consul-Token", consul.Token(t, rules))
		for service, want := range allowed {
			_, err := client.OK(http.MethodPut, "/v1/agent/service/register", `{"Name": "`+service+`"}`)
			if (err == nil) != want {
				t.Errorf("a %s registering %s: %v", mode, service, err)
			}
		}
	}
}
