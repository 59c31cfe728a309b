package failsafe_test

// In these tests Consul has a fault, or an unusual setting.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// loseTokenDuringAFreeze returns once the agent is healthy again. The Consul client agent then still
// remembers the deleted token, and would take an update that the servers refuse to copy to the catalog.
func (n *node) loseTokenDuringAFreeze(t *testing.T) {
	t.Helper()
	n.freeze(t)
	rig.Within(t, frozenWithin, "the frozen agent leaves DNS", n.consul.Resolves("nomad"))
	n.consul.DeleteToken(t, n.token)
	time.Sleep(3 * time.Second)
	n.thaw(t)
	n.Nomad.AwaitHealthy(t)
}

// Consul drops a service whose check stays critical, and Nomad registers it again. A soak test waits for that.
func TestACriticalVerdictIsLeftWhileTheCatalogCannotFollow(t *testing.T) {
	t.Parallel()
	consul := startConsulClient(t, "")
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}))
	n.startHeartbeat(t)
	n.loseTokenDuringAFreeze(t)
	critical := hasCheck(consul, n.Nomad.Address(), verdictCheck, "critical")
	holds(t, 4*time.Second, "the Consul agent keeps the critical verdict", critical)
	rig.Equal(t, n.heartbeat.Stop(t), 0)
	rig.Must(t, critical())

	n.newToken(t)
	n.startHeartbeat(t)
	rig.Eventually(t, "a valid token clears it", rig.All(
		hasCheck(consul, n.Nomad.Address(), verdictCheck, "passing"), consul.Resolves(servers, n.Nomad.HTTP)))
}

// smallDisk mounts a file system that is quick to fill.
func smallDisk(t *testing.T) string {
	t.Helper()
	rig.NeedRoot(t)
	dir := rig.Dir(t)
	if r := rig.Command("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", dir).Run(t); r.Code != 0 {
		rig.Missing(t, "cannot mount a tmpfs: %s", r.Stderr)
	}
	t.Cleanup(func() { rig.Command("umount", "--lazy", dir).Must(t) })
	return dir
}

func TestAFrozenAgentLeavesDNSWhileConsulsDiskIsFull(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t)
	consul := startConsulClient(t, fmt.Sprintf("data_dir = %q", disk))
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}))
	n.startHeartbeat(t)
	inDNS := consul.Resolves(servers, n.Nomad.HTTP)
	stop := rig.Throughout(t, "the agent is in DNS", inDNS)
	n.heartbeat.Kill()
	rig.Fails(t, os.WriteFile(filepath.Join(disk, "filler"), make([]byte, 2<<20), 0o600), syscall.ENOSPC.Error())
	n.heartbeat = n.heartbeatCommand(t).Start(t)
	n.heartbeat.Await(t, "Consul cannot save what the heartbeat writes", n.heartbeat.Logged(syscall.ENOSPC.Error()))
	stop()

	n.freeze(t)
	rig.Within(t, frozenWithin, "the frozen agent leaves DNS", consul.Resolves("nomad"))
	n.thaw(t)
	rig.Within(t, backWithin, "the thawed agent returns", inDNS)
}

func TestNothingIsUpdatedAtRestWhenConsulDiscardsOutput(t *testing.T) {
	t.Parallel()
	const extra = "discard_check_output = true\nlog_level = \"debug\"" // at that level Consul logs each request
	consul := rig.StartConsul(t, rig.ConsulOptions{OnlyPassing: true, Extra: extra})
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}))
	n.startHeartbeat(t)
	rig.Eventually(t, "three services have two checks each, and ours has one", consul.Passing(7))
	write := regexp.MustCompile(`method=PUT url=/v1/agent/(\w+/register|check/update/` + verdictCheck + `)`)
	writes := func() int { return len(write.FindAllString(consul.Log(), -1)) }
	refreshes := func() int { return strings.Count(consul.Log(), "url=/v1/agent/check/update/healthcert-heartbeat-") }
	time.Sleep(time.Second) // Consul logs a request only after it has answered

	before, refreshesBefore := writes(), refreshes()
	time.Sleep(5 * time.Second)
	rig.Equal(t, writes()-before, 0)
	if count := refreshes() - refreshesBefore; count > 2 {
		t.Errorf("the heartbeat's own check was updated %d times in 5 s, though its TTL is 10 s", count)
	}

	n.Nomad.Kill()
	rig.Eventually(t, "a new verdict is written, and counted", func() error {
		if writes() == before {
			return errors.New("Consul has logged no write")
		}
		return hasCheck(consul, n.Nomad.Address(), verdictCheck, "critical")()
	})
}

// startConsulPair starts two Consul servers, which have no leader unless both run.
func startConsulPair(t *testing.T) (first, second *rig.Consul) {
	t.Helper()
	const voteAtOnce = "raft_protocol = 2\n" // under version 3, a new server waits 10 to 20 s for its vote
	first = rig.StartConsul(t, rig.ConsulOptions{OnlyPassing: true, Extra: voteAtOnce})
	var self struct{ Member struct{ Port int } }
	rig.Must(t, getJSON(first.API(), "/v1/agent/self", &self))
	join := fmt.Sprintf(`
node_name        = "consul-2"
bootstrap_expect = 0
retry_join       = [%q]`, rig.Loopback(self.Member.Port))
	second = rig.StartConsul(t, rig.ConsulOptions{Extra: voteAtOnce + join})
	rig.Eventually(t, "both are Raft peers", first.API().Answers("/v1/status/peers", `","`))
	return first, second
}

func TestAConsulWithNoLeaderIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	consul, peer := startConsulPair(t)
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}))
	n.startHeartbeat(t)
	verify := n.Healthcert(t, "verify")
	verify.Must(t)

	peer.Kill()
	rig.Eventually(t, "Consul has no leader", consul.API().Answers("/v1/status/leader", `""`))
	n.Gate.Kill() // which gives the heartbeat something to write
	rig.Eventually(t, "the heartbeat says so", n.heartbeat.Logged("no leader"))
	n.StartGate(t)
	report := verify.Exits(t, 1, "no leader").Output()
	rig.Lacks(t, report+n.heartbeat.Log(), "CONSUL_*", "systemctl start consul")

	consul.Kill()
	rig.Lacks(t, verify.Exits(t, 1, "Consul does not answer").Output(), "no leader")
}
