package failsafe_test

// These tests are about when an agent leaves DNS and returns.

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAShortFreezeIsForgivenAndALongOneIsNot(t *testing.T) {
	t.Parallel()
	consul := startConsul(t, rig.Host{})
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}))
	n.startHeartbeat(t)
	stop := rig.Throughout(t, "an agent that answers within 5 s is in DNS", consul.Resolves(servers, n.Nomad.HTTP))
	for range 2 { // each starts at another point between two beats
		frozen := n.freeze(t)
		time.Sleep(4500*time.Millisecond - time.Since(frozen))
		n.thaw(t)
		time.Sleep(2 * time.Second)
	}
	stop()

	n.freeze(t)
	rig.Within(t, silentWithin, "the frozen agent leaves DNS", consul.Resolves("nomad"))
	n.thaw(t)
	rig.Within(t, backWithin, "the thawed agent returns", consul.Resolves(servers, n.Nomad.HTTP))
}

// The three servers share one Consul agent, so each heartbeat must also keep to its own services.
func TestFollowersOutliveAFrozenLeaderAndLeaveHTTPWithoutAQuorum(t *testing.T) {
	t.Parallel()
	consul, ca := startConsul(t, rig.Host{}), rig.NomadCA(t)
	var nodes []*node
	for i := range 3 {
		agent := rig.NewNomad(t, rig.NomadOptions{Name: fmt.Sprint("server-", i), CA: ca, Expect: 3, Consul: consul})
		agent.Start(t)
		nodes = append(nodes, attach(t, agent))
	}
	leaderFirst(t, nodes)
	for _, n := range nodes {
		n.heartbeat = n.heartbeatCommand(t).Start(t)
	}
	rig.Eventually(t, "every check passes", consul.Passing(3*7))
	second, third := nodes[1].Nomad, nodes[2].Nomad
	alive := func(agent *rig.Nomad) func() error {
		return dnsHas(consul, "nomad", rig.Loopback(agent.RPC), rig.Loopback(agent.Serf))
	}
	rig.Eventually(t, "Nomad's own checks have passed too", rig.All(alive(second), alive(third)))
	rig.Throughout(t, "a live server is in rpc and serf", alive(third))

	stop := rig.Throughout(t, "the followers are in http", dnsHas(consul, servers, second.Address(), third.Address()))
	frozen := nodes[0].freeze(t)
	nodes[1].Probe(t, "--liveness").Exits(t, 0, "healthy")
	rig.Within(t, frozenWithin-time.Since(frozen), "only the leader leaves",
		consul.Resolves("nomad", second.HTTP, second.RPC, second.Serf, third.HTTP, third.RPC, third.Serf))
	time.Sleep(frozenWithin - time.Since(frozen)) // by then each request that hung on the leader has had its effect
	stop()

	nodes[1].freeze(t)
	rig.Within(t, frozenWithin, "without a quorum no server is in http",
		consul.Resolves("nomad", third.RPC, third.Serf))
}

func TestARequestFromBeforeAnElectionDoesNotKeepAServerOut(t *testing.T) {
	t.Parallel()
	consul := startConsul(t, rig.Host{})
	n := attach(t, startServer(t, rig.NomadOptions{Consul: consul}, advertise(proxyIP)))
	election := holdHealthRequests(t, n)
	n.startHeartbeat(t)

	election.begin()
	rig.Within(t, frozenWithin, "the leaderless server leaves DNS", consul.Resolves(servers))
	election.endAfterNextRequest(t)
	ended, inDNS := time.Now(), consul.Resolves(servers, n.Nomad.HTTP)
	rig.Within(t, backWithin, "the server returns", inDNS)
	holds(t, leaderlessWait+2*time.Second-time.Since(ended), "the old request's failure is ignored", inDNS)
}

// The agent is server and client, and only one of the two has the setting. The other is the control.
func TestFailuresBeforeCriticalAreHonoured(t *testing.T) {
	t.Parallel()
	const secondFailure = 10 * time.Second // the interval of Nomad's own check
	for _, c := range []struct {
		name, setting, patient, prompt string
		fault                          syscall.Signal
		usual                          time.Duration
	}{
		{"a frozen server", "server_failures_before_critical", servers, clients, syscall.SIGSTOP, silentWithin},
		{"a killed client", "client_failures_before_critical", clients, servers, syscall.SIGKILL, killedWithin},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			consul, setting := startConsul(t, rig.Host{}), "consul { "+c.setting+" = 2 }"
			agent := startServer(t, rig.NomadOptions{Consul: consul, AlsoClient: true}, setting)
			attach(t, agent).startHeartbeat(t)
			// Consul forgives no failure of a check that has yet to succeed.
			rig.Eventually(t, "Consul has run the TCP checks of both services", func() error {
				found, err := checksOn(consul, agent.Address(), tcpCheck)
				hasNotRun := func(c check) bool { return !strings.Contains(c.Output, "Success") }
				if err == nil && (len(found) != 2 || slices.ContainsFunc(found, hasNotRun)) {
					err = fmt.Errorf("they are %+v", found)
				}
				return err
			})

			agent.Signal(t, c.fault)
			deadline := time.Now().Add(c.usual + secondFailure)
			rig.Within(t, c.usual, "the service without the setting leaves DNS", consul.Resolves(c.prompt))
			// The margin allows for the two services' checks, which do not run at the same moment.
			holds(t, secondFailure-3*time.Second, "the service with it stays", consul.Resolves(c.patient, agent.HTTP))
			rig.Within(t, time.Until(deadline), "and leaves at the second failure", consul.Resolves(c.patient))
		})
	}
}
