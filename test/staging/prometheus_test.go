package staging_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A prometheus scrapes every Nomad agent, as the user prometheus.
type prometheus struct {
	*rig.Sandbox
	cluster *cluster
	process *rig.Process
}

func startPrometheus(t *testing.T, host *rig.Sandbox, c *cluster) *prometheus {
	t.Helper()
	p := &prometheus{Sandbox: host, cluster: c}
	c.copyAgentCA(t, host)
	p.write(t, p.directJob())
	rig.Must(t, os.Mkdir(p.Path("/var/lib/prometheus"), 0o755))
	p.process = p.Sh(t, `chown prometheus /var/lib/prometheus; cd /var/lib/prometheus
exec setpriv --reuid prometheus --regid prometheus --clear-groups --pdeathsig KILL `+
		rig.Peer(t, "prometheus")+` --config.file /etc/prometheus.yml --storage.tsdb.path data`).Start(t)
	return p
}

// directJob scrapes Nomad's own port.
func (p *prometheus) directJob() string {
	job := `  - job_name: nomad
    scrape_interval: 7s
    scheme: https
    metrics_path: /v1/metrics
    params: {format: [prometheus]}
    tls_config: {ca_file: /etc/healthcert/nomad-agent-ca.pem, server_name: localhost}
    static_configs:
      - targets:
`
	for _, n := range p.cluster.nodes() {
		job += fmt.Sprintf("          - %s:4646\n", n.IP)
	}
	return job
}

// jobIn returns the scrape job in a file that healthcert has made.
func jobIn(t *testing.T, path string) string {
	t.Helper()
	_, job, found := strings.Cut(rig.Read(t, path), "scrape_configs:\n")
	rig.Equal(t, found, true)
	return job
}

func (p *prometheus) write(t *testing.T, jobs ...string) {
	t.Helper()
	rig.Write(t, p.Path("/etc/prometheus.yml"), "scrape_configs:\n"+strings.Join(jobs, ""))
	rig.Must(t, os.Chmod(p.Path("/etc/prometheus.yml"), 0o644))
}

// replace adds new jobs that scrape a port, and removes the old jobs once the new targets are up.
func (p *prometheus) replace(t *testing.T, oldJobs, newJobs, port string) {
	t.Helper()
	p.write(t, oldJobs, newJobs)
	p.process.Signal(t, syscall.SIGHUP)
	p.awaitScrapes(t, port)
	p.write(t, newJobs)
	p.process.Signal(t, syscall.SIGHUP)
	rig.Eventually(t, "the old targets are gone", func() error {
		targets, err := p.targets()
		if err == nil && len(targets) != len(p.cluster.nodes()) {
			err = fmt.Errorf("the targets are %+v", targets)
		}
		return err
	})
}

// A target is an agent's port, with the outcome of its last scrape.
type target struct {
	ScrapeURL, Health, LastError string
	LastScrape                   time.Time
	// LastScrapeDuration is in seconds.
	LastScrapeDuration float64
}

func (p *prometheus) targets() ([]target, error) {
	body, err := rig.Client{Base: "http://127.0.0.1:9090", From: p.Host}.Get("/api/v1/targets")
	if err != nil {
		return nil, err
	}
	var reply struct {
		Data struct{ ActiveTargets []target }
	}
	err = json.Unmarshal([]byte(body), &reply)
	return reply.Data.ActiveTargets, err
}

// each returns a check that every agent has a target that passes a test.
func (p *prometheus) each(passes func(*node, target) bool) func() error {
	return func() error {
		targets, err := p.targets()
		if err != nil {
			return err
		}
		for _, n := range p.cluster.nodes() {
			fits := func(at target) bool { return strings.Contains(at.ScrapeURL, "/"+n.IP+":") && passes(n, at) }
			if !slices.ContainsFunc(targets, fits) {
				return fmt.Errorf("%s at %s has no such target among %+v", n.Name, n.IP, targets)
			}
		}
		return nil
	}
}

// awaitScrapes waits until each agent has been scraped anew at a port.
func (p *prometheus) awaitScrapes(t *testing.T, port string) {
	t.Helper()
	since := time.Now()
	p.process.Await(t, "every agent is scraped at "+port, p.each(func(_ *node, at target) bool {
		return at.Health == "up" && at.LastScrape.After(since) && strings.Contains(at.ScrapeURL, ":"+port+"/")
	}))
}

// scrapesAll checks that each agent's last scrape worked, unless it fell in that agent's own restart.
func (p *prometheus) scrapesAll() error {
	return p.each(func(n *node, at target) bool {
		end := at.LastScrape.Add(time.Duration(at.LastScrapeDuration * float64(time.Second)))
		return at.Health == "up" || n.restartedDuring(at.LastScrape, end)
	})()
}
