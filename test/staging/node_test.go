package staging_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A node is a host with a Nomad agent and a Consul agent.
type node struct {
	*rig.Sandbox
	nomad *rig.Nomad

	mu sync.Mutex
	// restarts are the times from just before each restart of Nomad until it was back in DNS.
	restarts []period
}

// A period has a zero end while it lasts.
type period struct{ start, end time.Time }

// restart runs something that restarts Nomad, and waits until the agent is well and in DNS.
func (n *node) restart(t *testing.T, run func()) {
	t.Helper()
	n.mu.Lock()
	n.restarts = append(n.restarts, period{start: time.Now()})
	n.mu.Unlock()
	run()
	n.awaitWell(t)
	n.mu.Lock()
	n.restarts[len(n.restarts)-1].end = time.Now()
	n.mu.Unlock()
}

// restartedDuring reports whether one of the node's restarts overlaps the time from start to end.
func (n *node) restartedDuring(start, end time.Time) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.restarts, func(p period) bool {
		return p.start.Before(end) && (p.end.IsZero() || p.end.After(start))
	})
}

func (n *node) awaitWell(t *testing.T) {
	t.Helper()
	rig.Eventually(t, n.Name+" is well", rig.All(n.nomad.API().Answers("/v1/agent/health"), n.inDNS))
}

func (n *node) inDNS() error {
	ports := map[string][]int{"nomad": {4646, 4647, 4648}}
	if n.nomad.Join != nil {
		ports = map[string][]int{"nomad-client": {4646}}
	}
	for service, wanted := range ports {
		listed, err := n.nomad.Consul.Addresses(service)
		if err != nil {
			return err
		}
		for _, port := range wanted {
			if address := fmt.Sprintf("%s:%d", n.IP, port); !slices.Contains(listed, address) {
				return fmt.Errorf("%s of %s is not in DNS, which has %q", address, n.Name, listed)
			}
		}
	}
	return nil
}

// answersAnyone checks that the agent answers a caller with no certificate.
func (n *node) answersAnyone() error {
	return n.nomad.As(rig.Cert{}).Answers("/v1/agent/health?type=none")()
}

// A fleetRow is what "healthcert fleet --json" says of a node.
type fleetRow struct {
	Node, State, Why string
	Setting          string `json:"verify_https_client"`
}

// fleetShows returns a check of a node's state, and of its verify_https_client, in "healthcert fleet".
func (n *node) fleetShows(t *testing.T, state, setting string) func() error {
	return func() error {
		row, err := n.inFleet(t)
		if err == nil && (row.State != state || row.Setting != setting) {
			err = fmt.Errorf("fleet shows %+v, want %s and %s", row, state, setting)
		}
		return err
	}
}

func (n *node) inFleet(t *testing.T) (fleetRow, error) {
	result := n.Sh(t, "healthcert fleet --json").With(n.operatorsToken()).Run(t)
	var report struct{ Nodes []fleetRow }
	err := json.Unmarshal([]byte(result.Stdout), &report)
	i := slices.IndexFunc(report.Nodes, func(row fleetRow) bool { return row.Node == n.Name })
	if err != nil || i < 0 {
		return fleetRow{}, fmt.Errorf("fleet does not list %s:\n%s", n.Name, result.Output())
	}
	return report.Nodes[i], nil
}

func (n *node) operatorsToken() string { return "CONSUL_HTTP_TOKEN=" + n.nomad.Consul.RootToken }

func (n *node) makeHeartbeatsToken(t *testing.T) {
	t.Helper()
	script := rig.OpenPage(t, "up.md", n.nomad.CA).Block(t, "Make the heartbeat's token", "sh")
	n.Sh(t, script).With(n.operatorsToken()).Must(t)
}

// every returns a check that does the work of another once in each interval, and passes in between.
func every(interval time.Duration, check func() error) func() error {
	var last time.Time
	return func() error {
		if time.Since(last) < interval {
			return nil
		}
		last = time.Now()
		return check()
	}
}

// fails returns a check that another one fails.
func fails(check func() error) func() error {
	return func() error {
		if check() == nil {
			return errors.New("what should fail still works")
		}
		return nil
	}
}
