package threats_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A balancer is a machine where HAProxy checks the Nomad server with the generated config.
type balancer struct {
	*machine
	haproxy *rig.Process
}

func (b *balancer) start(t *testing.T) {
	t.Helper()
	main := rig.Write(t, b.Path("/etc/haproxy.cfg"), fmt.Sprintf(`global
  maxconn 100
  stats socket %s level admin
`, b.Path("/stats")))
	command := fmt.Sprintf("exec %s -W -db -f %s -f /etc/healthcert/haproxy.cfg", rig.Peer(t, "haproxy"), main)
	b.haproxy = b.Sh(t, command).Start(t)
	b.Adopt(t, "haproxy", b.haproxy)
	b.haproxy.Await(t, "HAProxy checks the server", b.shows("check_status", "L7OK"))
}

func (b *balancer) stats() rig.StatsSocket { return rig.StatsSocket(b.Path("/stats")) }

// statistic returns one column of HAProxy's statistics for the Nomad server.
func (b *balancer) statistic(column string) (string, error) {
	servers, err := b.stats().Servers()
	if err != nil {
		return "", err
	}
	if len(servers) != 1 {
		return "", fmt.Errorf("HAProxy has %d servers, want one", len(servers))
	}
	return servers[0][column], nil
}

// shows returns a check that a statistic has one of the values.
func (b *balancer) shows(column string, values ...string) func() error {
	return func() error {
		got, err := b.statistic(column)
		if err == nil && !slices.Contains(values, got) {
			err = fmt.Errorf("HAProxy's %s is %q, want one of %q", column, got, values)
		}
		return err
	}
}

// awaitCheck waits until HAProxy has made a new check that passes. It marks the server as down, a state
// that only such a check can change.
func (b *balancer) awaitCheck(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "the server is in HAProxy's pool", b.shows("status", "UP"))
	server, err := b.statistic("svname")
	rig.Must(t, err)
	answer, err := b.stats().Ask("set server nomad-servers/" + server + " health down")
	rig.Must(t, err)
	rig.Equal(t, strings.TrimSpace(answer), "")
	rig.Eventually(t, "a check of HAProxy's passes", b.shows("status", "DOWN 1/2", "UP"))
	_, err = b.stats().Ask("set server nomad-servers/" + server + " health up")
	rig.Must(t, err)
}

// drops counts how often a failed check has taken the server out of the pool.
func (b *balancer) drops() int { return strings.Count(b.haproxy.Log(), "is DOWN, reason:") }
