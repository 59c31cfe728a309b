package staging_test

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

// Each part starts from the state that the one before left. The parts are no subtests, since what they start must outlive them.
func TestFromOffToOnAndBack(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	part := func(name string, run func(*testing.T)) {
		start := time.Now()
		run(t)
		t.Logf("%s took %s", name, time.Since(start).Round(time.Second))
	}
	part("the control", c.turnItOnFirst)

	rig.Throughout(t, "HAProxy has a server", every(200*time.Millisecond, c.balancer.hasAServer))
	rig.Throughout(t, "every agent is in DNS", every(500*time.Millisecond, c.staysInDNS))
	rig.Throughout(t, "every agent is scraped", every(time.Second, c.prometheus.scrapesAll))
	// This watch cannot notice a Vault that is cut off from Nomad's keys. The jobs under new keys do, after each step.
	rig.Throughout(t, "Vault takes a running job's token", every(time.Second, c.vault.takesTheLastJobsToken))
	part("staging", c.stage)
	part("moving the consumers", c.moveConsumers)
	part("turning it on", c.turnItOn)
	part("going back", c.goBack)
	part("removing healthcert", c.remove)
}

// turnItOnFirst is the control: with no staging, the setting breaks every consumer. It ends with the setting off again.
func (c *cluster) turnItOnFirst(t *testing.T) {
	setEverywhere := func(on bool) {
		for _, n := range c.nodes() {
			n.nomad.SetVerifyHTTPSClient(t, on)
			n.Sh(t, "systemctl restart nomad").Must(t)
		}
		for _, n := range c.nodes() {
			rig.Eventually(t, n.Name+" is healthy", n.nomad.API().Answers("/v1/agent/health"))
		}
	}
	c.prometheus.awaitScrapes(t, "4646")
	rig.Must(t, c.vault.runJobUnderANewKey(t))

	c.client.Sh(t, "systemctl stop nomad").Must(t)
	rig.Eventually(t, "the watch on DNS notices a stopped agent", fails(c.staysInDNS))
	setEverywhere(true)
	since := time.Now()
	rig.Must(t, c.vault.takesTheLastJobsToken()) // as the page warns, the fault stays hidden until the keys rotate
	rig.Fails(t, c.vault.runJobUnderANewKey(t), "failed to derive", "jwks.json")
	rig.Eventually(t, "Prometheus is refused", c.prometheus.each(func(_ *node, at target) bool {
		return at.Health == "down" && at.LastScrape.After(since)
	}))
	rig.Fails(t, c.prometheus.scrapesAll(), "certificate required")
	rig.Eventually(t, "HAProxy has no server", fails(c.balancer.hasAServer))
	rig.Fails(t, c.balancer.hasAServer(), "all 3 servers are down")

	setEverywhere(false)
	rig.Must(t, c.vault.runJobUnderANewKey(t))
	rig.Eventually(t, "the consumers work again", rig.All(c.balancer.allPass("4646"), c.prometheus.scrapesAll))
	for _, n := range c.nodes() {
		n.awaitWell(t)
	}
}

func (c *cluster) stage(t *testing.T) {
	for _, n := range c.nodes() {
		n.makeHeartbeatsToken(t)
		c.follow(t, n.Sandbox, "Stage every node").Exits(t, 0, "This node is staged")
		n.Sh(t, "healthcert verify").Exits(t, 0, "the node is staged")
		rig.Eventually(t, "fleet warns", n.fleetShows(t, "warning", "off"))
	}
	c.follow(t, c.operator, "See how far you are").Exits(t, 1, "warning")
}

// gateJobs returns the scrape jobs that the page makes.
func (c *cluster) gateJobs(t *testing.T) string {
	return jobIn(t, c.prometheus.Path("/etc/healthcert/prometheus.yml")) + jobIn(t, filepath.Join(c.page.Dir, "nomad-clients.yml"))
}

func (c *cluster) moveConsumers(t *testing.T) {
	rig.Equal(t, c.follow(t, c.operator, "Move the load balancer's check").Must(t), strings.Repeat("healthy\n", len(c.servers)))
	c.balancer.use(t, c.page.Block(t, "Move the load balancer's check", "haproxy"), "4652")
	c.follow(t, c.operator, "Make the other hosts' delegates").Must(t)
	c.follow(t, c.prometheus.Sandbox, "Move Prometheus").Must(t)
	c.prometheus.replace(t, c.prometheus.directJob(), c.gateJobs(t), "4649")
	c.follow(t, c.vault.Sandbox, "Move Vault").Must(t)
	c.follow(t, c.vault.Sandbox, "Point Vault at the publisher").Must(t)
	rig.Must(t, c.vault.runJobUnderANewKey(t))
	rig.Must(t, c.balancer.passesThrough(rig.Cert{}))
}

func (c *cluster) turnItOn(t *testing.T) {
	c.eachInTurn(t, func(n *node) {
		c.follow(t, c.operator, "See how far you are").Exits(t, 1, "warning")
		n.restart(t, func() {
			output := c.follow(t, n.Sandbox, "Turn it on, one node at a time").Must(t)
			_, afterUp, _ := strings.Cut(output, n.Name+" is up")
			rig.Contains(t, afterUp, "with the checkers consul and http")
			rig.Lacks(t, afterUp, "staged")
		})
		rig.Eventually(t, "fleet shows the progress", n.fleetShows(t, "ok", "on"))
		assertRefused(t, n.answersAnyone())
		rig.Must(t, c.vault.runJobUnderANewKey(t))
	})
	c.follow(t, c.operator, "See how far you are").Must(t)
	rig.Eventually(t, "HAProxy has every server", c.balancer.allPass("4652"))
	rig.Must(t, c.balancer.passesThrough(c.ca.NomadCert(t, "cli")))
	assertRefused(t, c.balancer.passesThrough(rig.Cert{}))
	c.prometheus.awaitScrapes(t, "4649")
}

func (c *cluster) goBack(t *testing.T) {
	c.eachInTurn(t, func(n *node) {
		n.restart(t, func() { c.follow(t, n.Sandbox, "Go back").Exits(t, 0, "Nomad still answers anyone") })
		rig.Eventually(t, "fleet warns again", n.fleetShows(t, "warning", "off"))
		rig.Must(t, n.answersAnyone())
		rig.Must(t, c.vault.runJobUnderANewKey(t))
	})
}

func (c *cluster) remove(t *testing.T) {
	c.balancer.use(t, c.balancer.directBackend(), "4646")
	c.prometheus.replace(t, c.gateJobs(t), c.prometheus.directJob(), "4646")
	c.vault.askNomadDirectly(t)
	hosts := []*rig.Sandbox{c.prometheus.Sandbox, c.vault.Sandbox}
	for _, n := range c.nodes() {
		hosts = append(hosts, n.Sandbox)
	}
	for _, host := range hosts {
		host.Sh(t, "healthcert down").Exits(t, 0, host.Name+" is down")
	}
	rig.Must(t, c.vault.runJobUnderANewKey(t))
	rig.Must(t, c.balancer.passesThrough(rig.Cert{}))
}

// assertRefused demands the end of a handshake with no certificate. The server's close can overtake its alert.
func assertRefused(t *testing.T, err error) {
	t.Helper()
	hungUp := network.IsGone(err) && !errors.Is(err, syscall.ECONNREFUSED)
	if !network.IsAlert(err) && !hungUp {
		t.Fatalf("a caller with no certificate got %v, want a refusal", err)
	}
}
