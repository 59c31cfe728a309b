//go:build soak

package peers_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	// leaderWithin is how long a restarted server that can find the others may take to have a leader.
	leaderWithin = 15 * time.Second
	// firstStateExchange is the earliest that a server exchanges its Serf state with another one unasked,
	// counted from its start. That exchange is what ends the stall.
	firstStateExchange = 60 * time.Second
	// gossipLasts is well over the 2 s for which servers repeat the news of a join, four times at 500 ms.
	gossipLasts = 6 * time.Second
	// askedConsul is what a server logs when it looks for the others in Consul.
	askedConsul = "falling back to Consul for server list"
	// advice is the heading in troubleshooting.md that has the log line and both remedies.
	advice = "No leader after a server was killed"
)

// Serf flushes its snapshot only when it writes a line more than 500 ms after the last flush. A server that finds the
// others at once therefore has only itself on disk, and after kill -9 it has nobody to rejoin. Raft still reaches the
// server, but Nomad looks the leader up among Serf's members, and does not ask Consul while Raft lists enough peers.
func TestSoakKilledServerHasNoLeaderUntilItRejoinsSerf(t *testing.T) {
	t.Run("with Consul's auto-join alone it stalls", func(t *testing.T) {
		c := startCluster(t)
		c.killLastServer(t)
		restarted := launch(t, c.last)
		c.last.Await(t, "Raft knows the leader", c.last.API().Answers("/v1/status/leader?stale", "127.0.0.1:"))
		rig.Eventually(t, "the others are healthy", rig.All(healthy(c.others[0]), healthy(c.others[1])))

		time.Sleep(time.Until(restarted.Add(leaderWithin)))
		err := healthy(c.last)()
		if err == nil && time.Since(c.started) > firstStateExchange {
			t.Skip("this machine is so slow that Serf's own exchange of state may have ended the stall")
		}
		rig.Fails(t, err, "No cluster leader")
		rig.Contains(t, c.last.Log(), c.page.Block(t, advice, ""))
		rig.Lacks(t, c.last.Log(), askedConsul)
		rig.Lacks(t, c.last.Log(), c.others[0].Name+".global", c.others[1].Name+".global")

		joined := time.Now()
		c.page.Command(t, advice).With(c.last.CLI(t).Env...).Must(t)
		rig.Within(t, leaderWithin, "the server has a leader", healthy(c.last))
		t.Logf("it had a leader %.1f s after nomad server join", time.Since(joined).Seconds())
	})

	t.Run("with retry_join it has a leader in seconds", func(t *testing.T) {
		c := startCluster(t)
		c.killLastServer(t)
		rig.Write(t, filepath.Join(c.last.ConfigDir, "join.hcl"), c.page.Block(t, advice, "hcl"))
		restarted := launch(t, c.last)

		rig.Within(t, leaderWithin, "the server has a leader", healthy(c.last))
		t.Logf("it had a leader %.1f s after its start", time.Since(restarted).Seconds())
		rig.Contains(t, c.last.Log(), c.page.Block(t, advice, ""))
	})
}

// A cluster is three Nomad servers that have found each other through Consul.
type cluster struct {
	started time.Time
	others  []*rig.Nomad
	// last is the server that started last.
	last *rig.Nomad
	// page is troubleshooting.md, with the addresses of the others.
	page *rig.Page
}

func startCluster(t *testing.T) cluster {
	consul, ca := rig.StartConsul(t, rig.ConsulOptions{}), rig.NomadCA(t)
	page := rig.OpenPage(t, "troubleshooting.md", ca)
	started := time.Now()
	var servers []*rig.Nomad
	for _, name := range []string{"server-1", "server-2", "server-3"} {
		n := rig.NewNomad(t, rig.NomadOptions{
			Name: name, CA: ca, Expect: 3, Consul: consul,
			Extra: "log_level = \"DEBUG\"\nautopilot {\n  cleanup_dead_servers = false\n}\n",
		})
		launch(t, n)
		n.Await(t, "Consul lists the server",
			consul.API().Answers("/v1/catalog/service/nomad?tag=serf", fmt.Sprintf(`"ServicePort":%d`, n.Serf)))
		servers = append(servers, n)
	}
	for _, n := range servers {
		n.AwaitHealthy(t)
		rig.Contains(t, n.Log(), askedConsul)
	}
	// If the page's addresses change, fail here rather than dial them.
	rig.Contains(t, page.Block(t, advice, "sh"), "10.0.0.2:4648")
	rig.Contains(t, page.Block(t, advice, "hcl"), `["10.0.0.2:4648", "10.0.0.3:4648"]`)
	page.Replacements = []string{
		"10.0.0.2:4648", rig.Loopback(servers[0].Serf),
		"10.0.0.3:4648", rig.Loopback(servers[1].Serf),
	}
	return cluster{started: started, others: servers[:2], last: servers[2], page: page}
}

// killLastServer kills the server that started last, and leaves only that server's own line in its Serf snapshot.
// Often the file has no other line. It has more if a late write has flushed it.
func (c cluster) killLastServer(t *testing.T) {
	time.Sleep(gossipLasts) // or the news of the first joins would tell the restarted server about the others
	c.last.Kill()
	path := filepath.Join(filepath.Dir(c.last.ConfigDir), "data", "server", "serf", "snapshot")
	snapshot := rig.Read(t, path)
	t.Logf("Serf's snapshot after kill -9: %q", snapshot)
	firstLine, _, _ := strings.Cut(snapshot, "\n")
	rig.Contains(t, firstLine, "alive: "+c.last.Name)
	rig.Write(t, path, firstLine+"\n")
}

// launch starts a server and returns the time. Unlike Start, it does not wait for an answer, which takes
// 5 s from a server without a leader.
func launch(t *testing.T, n *rig.Nomad) time.Time {
	n.Process = rig.Command(rig.Peer(t, "nomad"), "agent", "-config", n.ConfigDir).Start(t)
	return time.Now()
}

func healthy(n *rig.Nomad) func() error { return n.API().Answers("/v1/agent/health") }
