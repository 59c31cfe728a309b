package failsafe_test

// In these tests Consul does not reach the agent in the way that the heartbeat does.

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// publicAddress stands for the outside of a NAT. No host on a test's LAN has a route to it.
const publicAddress = "192.0.2.1:4646"

// attachFarFromConsul starts a server on one host and its Consul on another.
func attachFarFromConsul(t *testing.T, settings ...string) *node {
	t.Helper()
	lan := rig.NewLAN(t)
	options := rig.NomadOptions{Consul: startConsul(t, lan.Host), Host: lan.Join(t)}
	return attach(t, startServer(t, options, settings...))
}

func TestBehindNATTheBindAddressIsChecked(t *testing.T) {
	t.Parallel()
	consul := startConsul(t, rig.Host{})
	outside := rig.Port(t)
	unreachable := advertise("127.0.0.9:" + strconv.Itoa(outside))
	agent := startServer(t, rig.NomadOptions{Consul: consul, AlsoClient: true}, unreachable)
	n := attach(t, agent)
	inDNS := rig.All(consul.Resolves(servers, outside), consul.Resolves(clients, outside))
	rig.Eventually(t, "Nomad registers itself", inDNS)
	stop := rig.Throughout(t, "the agent is in DNS", inDNS)
	n.startHeartbeat(t)
	rig.Eventually(t, "Consul dials the bind address",
		consul.API().Answers("/v1/agent/checks", "TCP connect "+agent.Address()+": Success"))
	n.Gate.Kill()
	rig.Eventually(t, "the heartbeat misses the gate", n.ownService("warning"))
	n.heartbeat.Kill()
	stop()
	agent.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", n.outOfDNS)
}

func TestBehindNATAConsulElsewhereChecksTheHostsAddress(t *testing.T) {
	t.Parallel()
	n := attachFarFromConsul(t, advertise(publicAddress))
	stop := rig.Throughout(t, "the agent is in DNS", dnsIs(n.consul, servers, publicAddress))
	n.startHeartbeat(t)
	rig.Eventually(t, "Consul dials the host's own address",
		hasCheck(n.consul, publicAddress, tcpCheck, "passing", lanAddress(n.Nomad)+": Success"))
	n.heartbeat.Kill()
	stop()
	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS with no heartbeat running", dnsIs(n.consul, servers))
}

func TestAnAgentThatConsulCannotReachGetsNoTCPCheck(t *testing.T) {
	t.Parallel()
	n := attachFarFromConsul(t, advertise(publicAddress), bindLoopback)
	stop := rig.Throughout(t, "the agent is in DNS, with no TCP check",
		rig.All(dnsIs(n.consul, servers, publicAddress), lacksCheck(n.consul, publicAddress, tcpCheck)))
	n.heartbeat = n.heartbeatCommand(t).Start(t)
	rig.Eventually(t, "the heartbeat warns", rig.All(
		hasCheck(n.consul, publicAddress, verdictCheck, "passing"), n.ownService("warning", "has no TCP check")))
	time.Sleep(5 * time.Second) // for Consul to try each address
	rig.Must(t, n.ownService("warning", "has no TCP check")())
	stop()
	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the verdict takes the killed agent out of DNS", dnsIs(n.consul, servers))
}

func TestATCPCheckThatFailsWhileTheAgentAnswersIsTakenOff(t *testing.T) {
	t.Parallel()
	n := attachFarFromConsul(t)
	address := lanAddress(n.Nomad)
	n.startHeartbeat(t)
	rig.Eventually(t, "the service has a TCP check", hasCheck(n.consul, address, tcpCheck, "passing", "Success"))

	const firewall = " ipproto tcp dport 4646 prohibit"
	n.consul.Host.RunIP(t, "rule add"+firewall)
	unchecked := rig.All(lacksCheck(n.consul, address, tcpCheck), dnsIs(n.consul, servers, address))
	rig.Eventually(t, "the check is off, with a warning",
		rig.All(unchecked, n.ownService("warning", "has no TCP check")))
	holds(t, 4*time.Second, "the check stays off", unchecked)

	stop := rig.Throughout(t, "the agent is in DNS", dnsIs(n.consul, servers, address))
	n.consul.Host.RunIP(t, "rule delete"+firewall)
	rig.Eventually(t, "the check returns once Consul reaches the port",
		rig.All(hasCheck(n.consul, address, tcpCheck, "passing"), n.ownService("passing")))
	stop()
	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", dnsIs(n.consul, servers))
	holds(t, 3*time.Second, "a dead agent keeps its check", func() error {
		found, err := checksOn(n.consul, address, tcpCheck)
		if err == nil && len(found) == 0 {
			err = errors.New("it is gone")
		}
		return err
	})
}

// Consul reaches only the forwarder, which goes on accepting connections. So the verdict has to notice the death.
func TestAKilledAgentBehindAForwarderLeavesDNS(t *testing.T) {
	t.Parallel()
	n := attachFarFromConsul(t, bindLoopback)
	forwarder := lanAddress(n.Nomad)
	n.Host.Forward(t, forwarder, n.Nomad.Address())
	stop := rig.Throughout(t, "the agent is in DNS", dnsIs(n.consul, servers, forwarder))
	n.startHeartbeat(t)
	stop()

	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", dnsIs(n.consul, servers))
	holds(t, 3*time.Second, "it stays out, though the TCP check passes",
		rig.All(dnsIs(n.consul, servers), hasCheck(n.consul, forwarder, tcpCheck, "passing")))
}
