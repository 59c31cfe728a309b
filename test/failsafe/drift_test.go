package failsafe_test

// In these tests the heartbeat's arguments are older than the agent's address.

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func moveHTTPPort(t *testing.T, agent *rig.Nomad) {
	t.Helper()
	port := rig.Port(t)
	editConfig(t, agent, fmt.Sprint("http = ", agent.HTTP), fmt.Sprint("http = ", port))
	agent.HTTP = port
}

func TestAnAgentOnANewPortIsLeftAloneAndItsLeftoverLeavesDNS(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{}))
	n.startHeartbeat(t)
	agent := n.Nomad
	agent.Kill() // which leaves its old services behind
	moveHTTPPort(t, agent)
	rig.Throughout(t, "the new port has no check of ours", lacksCheck(n.consul, agent.Address(), anyCheck))
	agent.Start(t)
	rig.Eventually(t, "DNS has the new port alone", rig.All(n.inDNS, n.ownService("warning", "cannot tell")))
	holds(t, 3*time.Second, "and stays so", n.inDNS)
}

func TestWithNoServiceOfItsOwnTheHeartbeatCannotTell(t *testing.T) {
	t.Parallel()
	consul := startConsul(t, rig.Host{})
	agent := rig.StartNomad(t, rig.NomadOptions{Join: rig.StartNomad(t, rig.NomadOptions{}), Consul: consul})
	n := attach(t, agent)
	n.startHeartbeat(t)
	n.Healthcert(t, "verify").Must(t)

	agent.Stop(t) // which removes its service
	const elsewhere = "127.0.0.2"
	editConfig(t, agent, `http = "127.0.0.1"`, fmt.Sprintf("http = %q", elsewhere))
	address := fmt.Sprint(elsewhere, ":", agent.HTTP)
	rig.Throughout(t, "the new service has no check of ours", lacksCheck(consul, address, anyCheck))
	agent.Start(t)
	rig.Eventually(t, "Nomad registers itself", dnsIs(consul, clients, address))
	n.Probe(t).Must(t) // so the gate is not the reason
	cannotTell := rig.All(n.ownService("warning", "cannot tell"), dnsIs(consul, clients, address))
	rig.Eventually(t, "the heartbeat cannot tell", cannotTell)
	holds(t, 3*time.Second, "and stays so", cannotTell)
	n.Healthcert(t, "verify", "--all").Exits(t, 1, elsewhere)
}

// The agent binds every interface, so the bind address answers for the old service as well as for the new one.
func TestANewAddressFromDHCPIsFollowedAndTheOldOneLeavesDNS(t *testing.T) {
	t.Parallel()
	const oldIP, newIP = "10.77.0.100", "10.77.0.101"
	host := rig.NewLAN(t).Join(t)
	host.RunIP(t, "address add "+oldIP+"/32 dev eth0")
	consul := startConsul(t, host)
	agent := startServer(t, rig.NomadOptions{Consul: consul, Host: host}, advertise(oldIP))
	n := attach(t, agent)
	n.startHeartbeat(t)

	agent.Kill() // which leaves its old service behind
	host.RunIP(t, "address delete "+oldIP+"/32 dev eth0", "address add "+newIP+"/32 dev eth0")
	rig.Edit(t, filepath.Join(agent.ConfigDir, overrides), oldIP, newIP)
	agent.Start(t)
	agent.AwaitHealthy(t)
	oldAddress, newAddress := oldIP+":4646", newIP+":4646"
	rig.Eventually(t, "the new address has both checks", rig.All(
		hasCheck(consul, newAddress, verdictCheck, "passing"), hasCheck(consul, newAddress, tcpCheck, "passing")))
	rig.Within(t, frozenWithin, "DNS has the new address alone", dnsIs(consul, servers, newAddress))
	holds(t, 3*time.Second, "and stays so", dnsIs(consul, servers, newAddress))
	rig.Must(t, hasCheck(consul, oldAddress, tcpCheck, "critical")()) // by which Consul will drop the leftover

	n.freeze(t)
	rig.Within(t, frozenWithin, "the frozen agent leaves DNS", dnsIs(consul, servers))
}

// upgradeFrom sets a node up with a release and runs its heartbeat. Then it runs today's with the same arguments.
func upgradeFrom(t *testing.T, release rig.Release, agent *rig.Nomad) *node {
	t.Helper()
	n := &node{Node: rig.NewNode(t, agent), consul: agent.Consul}
	bootstrap := n.Bootstrap(t, "--ca-key", agent.CA.KeyFile, "--checker", "consul")
	printed := release.Program(t, "healthcert", bootstrap.Args[1:]...).Must(t)
	n.command = rig.PrintedCommand(t, printed, "heartbeat")
	n.StartGate(t)
	n.startHeartbeat(t)
	rig.Equal(t, n.heartbeat.Stop(t), 0)
	rig.Eventually(t, "the release's heartbeat has stopped", n.ownService("warning"))

	rig.Contains(t, n.command, release.Binary(t, "healthprobe"))
	n.command = strings.Replace(n.command, release.Binary(t, "healthprobe"), rig.Binary(t, "healthprobe"), 1)
	n.startHeartbeat(t)
	return n
}

func TestStoredArgumentsWithNoAdvertisedAddressKeepTheirServices(t *testing.T) {
	t.Parallel()
	for name, advertisedIP := range map[string]string{"at the bind address": "127.0.0.1", "behind NAT": "127.0.0.9"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := startConsul(t, rig.Host{})
			agent := startServer(t, rig.NomadOptions{Consul: consul}, advertise(advertisedIP))
			address := fmt.Sprint(advertisedIP, ":", agent.HTTP)
			stop := rig.Throughout(t, "the agent is in DNS", dnsIs(consul, servers, address))
			n := upgradeFrom(t, rig.SecondRelease, agent)
			rig.Eventually(t, "three services have two checks each, and ours has one", consul.Passing(7))
			stop()
			n.freeze(t)
			rig.Within(t, frozenWithin, "the frozen agent leaves DNS", consul.Resolves("nomad"))
		})
	}
}
