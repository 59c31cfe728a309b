package fleet_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// The heartbeats date their reports often, so that a lost token shows within the test.
const reportEvery, silentAfter = "4s", "40s"

// A cluster is three servers and some clients. Each has its own Consul agent, token and delegate, and all have a CRL.
type cluster struct {
	consul     *rig.Consul
	ca         rig.Cert
	crl        string
	nomadToken string
	nodes      map[string]*host
}

type host struct {
	member
	renewer *rig.Process
	token   string
}

func startCluster(t *testing.T, clients ...string) *cluster {
	t.Helper()
	c := &cluster{consul: rig.StartConsul(t, rig.ConsulOptions{ACL: true}), ca: rig.NomadCA(t), nodes: map[string]*host{}}
	c.nomadToken, c.crl = c.consul.NomadToken(t), filepath.Join(rig.Dir(t), "fleet.crl")
	rig.Program(t, "healthcert", "revoke", "--ca-cert", c.ca.CertFile, "--ca-key", c.ca.KeyFile, "--crl", c.crl, "--new").Must(t)

	options := func(name string) rig.NomadOptions {
		return rig.NomadOptions{Name: name, CA: c.ca, Consul: c.consul.StartClient(t, rig.ClientOptions{Name: name}), ConsulToken: c.nomadToken}
	}
	var agents []*rig.Nomad
	var serfs []string
	for _, name := range []string{"server-1", "server-2", "server-3"} {
		o := options(name)
		o.Expect = 3
		server := rig.NewNomad(t, o)
		agents, serfs = append(agents, server), append(serfs, rig.Loopback(server.Serf))
	}
	for _, server := range agents {
		rig.Write(t, filepath.Join(server.ConfigDir, "join.json"), rig.Fields{"server": rig.Fields{"server_join": rig.Fields{"retry_join": serfs, "retry_interval": "1s"}}}.JSON(t))
		// A server that left at SIGTERM would shrink the quorum, and production servers do not.
		rig.Edit(t, filepath.Join(server.ConfigDir, "nomad.hcl"), "leave_on_terminate   = true", "")
	}
	for _, name := range clients {
		o := options(name)
		o.Join = agents[0]
		agents = append(agents, rig.NewNomad(t, o))
	}
	for _, agent := range agents {
		agent.Start(t)
	}
	for _, agent := range agents {
		c.setUp(t, agent)
	}
	return c
}

func (c *cluster) setUp(t *testing.T, agent *rig.Nomad) {
	t.Helper()
	h := &host{member: member{Node: rig.NewNode(t, agent)}, token: c.consul.NomadToken(t)}
	tokenFile := rig.Write(t, filepath.Join(h.Dir, "token"), h.token)
	steps := h.Bootstrap(t, "--checker", "consul", "--ca-key", c.ca.KeyFile, "--consul-token-file", tokenFile, "--crl", c.crl).Must(t)
	h.StartGate(t)
	h.renewer = h.Healthcert(t, "renew").Start(t)
	h.heartbeat = rig.StartPrinted(t, steps, "heartbeat", "--report-every", reportEvery)
	c.nodes[agent.Name] = h
}

// giveCertificate puts a client's certificate of a year on disk, of which some time is left.
func (c *cluster) giveCertificate(t *testing.T, name string, left time.Duration) (end time.Time) {
	t.Helper()
	agent := c.nodes[name].Nomad
	cert := c.ca.Agent(t, "client.global.nomad", func(template *x509.Certificate) {
		template.NotAfter = time.Now().Add(left)
		template.NotBefore = template.NotAfter.Add(-year)
	})
	rig.Write(t, agent.CertFile, rig.Read(t, cert.CertFile))
	rig.Write(t, agent.KeyFile, rig.Read(t, cert.KeyFile))
	return cert.Leaf().NotAfter
}

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// loadCertificate is giveCertificate with the reload, and waits until fleet shows the new end.
func (c *cluster) loadCertificate(t *testing.T, name string, left time.Duration) {
	t.Helper()
	end := c.giveCertificate(t, name, left).UTC().Format(time.RFC3339)
	c.nodes[name].Nomad.Signal(t, syscall.SIGHUP)
	rig.Eventually(t, "fleet shows the loaded certificate", func() error {
		if got := survey(t, c.consul.Address, name).Nodes[0].AgentExpires; got != end {
			return fmt.Errorf("it ends at %s, want %s", got, end)
		}
		return nil
	})
}

// An outcome is what fleet and Prometheus must say of one node.
type outcome struct{ state, cause, alert, why, fix string }

// shows returns a check that each node has its outcome and no other cause, and that all others are ok.
func (c *cluster) shows(t *testing.T, want map[string]outcome) func() error {
	return func() error {
		rows := survey(t, c.consul.Address, "--silent-after", silentAfter).Nodes
		if len(rows) != len(c.nodes) {
			return fmt.Errorf("there are %d rows: %v", len(rows), rows)
		}
		for _, got := range rows {
			o, isFaulty := want[got.Node]
			if !isFaulty {
				o.state = "ok"
			}
			if got.State != o.state || !strings.Contains(got.Why, o.why) || (got.Why != "") != isFaulty {
				return fmt.Errorf("%s is %s: %q, want %s: %q", got.Node, got.State, got.Why, o.state, o.why)
			}
		}
		return nil
	}
}

// A prometheus has one target, the exporter, and the shipped rules.
type prometheus struct{ rig.Client }

func startPrometheus(t *testing.T, c *cluster) prometheus {
	t.Helper()
	page, listen := rig.OpenPage(t, "monitoring.md", c.ca), rig.Addr(t)
	page.Replacements = []string{"127.0.0.1:4655", rig.Addr(t), "scrape_interval: 15s", "scrape_interval: 3s"}
	page.Command(t, "Watch the whole fleet", "healthcert fleet", "exec healthcert fleet --silent-after "+silentAfter).
		With("CONSUL_HTTP_ADDR=" + c.consul.Address).Start(t)
	rules := rig.Read(t, filepath.Join(rig.Root(), "deploy/prometheus/alerts.yml"))
	// The rules are evaluated more often, so that they see a restart. Their "for" stays as it is.
	rig.Edit(t, rig.Write(t, filepath.Join(page.Dir, "alerts.yml"), rules), "interval: 15s", "interval: 1s")
	config := rig.Write(t, filepath.Join(page.Dir, "prometheus.yml"), page.Block(t, "Watch the whole fleet", "yaml"))
	process := rig.Command(rig.Peer(t, "prometheus"), "--config.file", config, "--web.listen-address", listen, "--storage.tsdb.path", rig.Dir(t)).Start(t)
	p := prometheus{rig.Client{Base: "http://" + listen}}
	process.Await(t, "Prometheus has every node", p.finds(`healthcert_fleet_node{state="ok"}`, slices.Collect(maps.Keys(c.nodes))...))
	return p
}

// series returns "NODE CAUSE ALERT" for each series that a query gives, as far as it has those labels.
func (p prometheus) series(query string) (found []string, err error) {
	body, err := p.Get("/api/v1/query?query=" + url.QueryEscape(query))
	if err != nil {
		return nil, err
	}
	var reply struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}
	err = json.Unmarshal([]byte(body), &reply)
	for _, r := range reply.Data.Result {
		found = append(found, strings.TrimSpace(r.Metric["node"]+" "+r.Metric["cause"]+" "+r.Metric["alertname"]))
	}
	slices.Sort(found)
	return found, err
}

// finds returns a check that a query gives exactly these series.
func (p prometheus) finds(query string, want ...string) func() error {
	return func() error {
		got, err := p.series(query)
		if err == nil && !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			err = fmt.Errorf("%s gives %q, want %q", query, got, want)
		}
		return err
	}
}

func TestFleetAndPrometheusTellEachFaultApart(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "sound", "expired", "expiring", "unloaded", "no-gate", "no-renewer", "no-token", "no-crl", "original", "clone")
	rig.Eventually(t, "all are ok", c.shows(t, nil))
	p := startPrometheus(t, c)

	restartEachAgent(t, c, p)

	want := breakEachNode(t, c)
	rig.Eventually(t, "each node has its own reason", c.shows(t, want))
	var alerts []string
	for name, o := range want {
		alerts = append(alerts, name+" "+o.cause+" "+o.alert)
		fleet(t, c.consul.Address, "", name, "--silent-after", silentAfter).Exits(t, 1, name+": "+o.state, o.why, "fix: ", o.fix)
	}
	followThePage(t, c)
	const longestFor = 2 * time.Minute
	rig.Within(t, longestFor+rig.Patience, "each fault has its alert", p.finds(`ALERTS{alertstate="firing"}`, alerts...))
	rig.Must(t, c.shows(t, want)()) // Consul has dropped the killed agent's services by now

	c.nodes["unloaded"].Nomad.Signal(t, syscall.SIGHUP)
	c.nodes["no-renewer"].Healthcert(t, "renew").Start(t)
	c.nodes["no-gate"].StartGate(t)
	rig.Write(t, filepath.Join(c.nodes["no-token"].Dir, "token"), c.consul.NomadToken(t))
	want["no-token"] = want["server-1"]
	for _, name := range []string{"unloaded", "no-renewer", "no-gate"} {
		delete(want, name)
	}
	rig.Eventually(t, "each cure works", c.shows(t, want))
}

// restartEachAgent restarts the servers and a client in turn, which must fire no alert.
func restartEachAgent(t *testing.T, c *cluster, p prometheus) {
	t.Helper()
	for _, name := range []string{"server-1", "server-2", "server-3", "sound"} {
		agent := c.nodes[name].Nomad
		agent.Stop(t)
		rig.Eventually(t, "Prometheus sees the restart", p.finds(`ALERTS{alertname="NomadAgentUnhealthy",node="`+name+`"}`, name+" agent-down NomadAgentUnhealthy"))
		agent.Start(t)
		rig.Eventually(t, "all are ok again", c.shows(t, nil))
	}
	rig.Eventually(t, "no alert is pending", p.finds("ALERTS"))
	rig.Must(t, p.finds(`max_over_time(ALERTS{alertstate="firing"}[1h])`)())
}

func breakEachNode(t *testing.T, c *cluster) map[string]outcome {
	t.Helper()
	c.consul.DeleteToken(t, c.nodes["no-token"].token)
	c.nodes["no-gate"].Gate.Kill()
	c.nodes["no-renewer"].renewer.Kill()
	config := c.nodes["no-crl"].Config
	rig.Write(t, config, regexp.MustCompile(`(?s)\nrevocation \{.*?\n\}`).ReplaceAllString(rig.Read(t, config), ""))

	// A clone of a machine has all of its files, and so its name and its key.
	original := c.nodes["original"]
	c.nodes["clone"].Bootstrap(t, "--node", "original", "--delegate", filepath.Join(original.StateDir, "delegate")).Must(t)
	c.nodes["clone"].Gate.Signal(t, syscall.SIGHUP)

	c.giveCertificate(t, "expiring", 10*day)
	c.nodes["expiring"].Nomad.Signal(t, syscall.SIGHUP)
	c.giveCertificate(t, "expired", 10*time.Second)
	c.nodes["expired"].Nomad.Signal(t, syscall.SIGHUP)
	c.loadCertificate(t, "unloaded", 10*day)
	c.giveCertificate(t, "unloaded", year)

	c.nodes["server-1"].Nomad.Kill()
	c.nodes["server-2"].Nomad.Signal(t, syscall.SIGSTOP)
	c.nodes["no-token"].Nomad.Kill() // the catalog goes on showing its checks as passing

	const unhealthy, expiring, unwatched, warning = "NomadAgentUnhealthy", "NomadCertificateExpiring", "HealthcertNodeUnwatched", "HealthcertNodeWarning"
	return map[string]outcome{
		"server-1":   {"unhealthy", "agent-down", unhealthy, "Nomad is not running", "systemctl status nomad"},
		"server-2":   {"unhealthy", "agent-frozen", unhealthy, "Nomad is frozen", "systemctl restart nomad"},
		"server-3":   {"unhealthy", "no-leader", "NomadHasNoLeader", "No cluster leader", "majority"},
		"expired":    {"unhealthy", "agent-expired", unhealthy, "the agent's certificate expired", "renew it"},
		"expiring":   {"warning", "agent-expiring", expiring, "the agent's certificate expires in 9 days", "renew it"},
		"unloaded":   {"warning", "not-reloaded", expiring, "renewed on disk, but not loaded", "systemctl reload nomad"},
		"no-gate":    {"unwatched", "gate-down", unwatched, "the gate is down", "systemctl restart healthgate"},
		"no-renewer": {"warning", "renewer-down", warning, "the renewer has stopped", "enable --now healthcert"},
		"no-token":   {"unwatched", "report-overdue", unwatched, "may have lost its token", "new token"},
		"no-crl":     {"warning", "crl-missing", warning, "it has no CRL", "--crl"},
		"original":   {"warning", "cloned", warning, "the same key as clone", "a key of its own"},
		"clone":      {"warning", "cloned", warning, "the same key as original", "a key of its own"},
	}
}

func followThePage(t *testing.T, c *cluster) {
	t.Helper()
	page := rig.OpenPage(t, "troubleshooting.md", c.ca)
	page.Replacements = []string{"client-4", "no-gate"}
	page.Env = append(page.Env, "CONSUL_HTTP_ADDR="+c.consul.Address, "CONSUL_HTTP_TOKEN="+c.consul.Token(t, page.Block(t, "See every node", "hcl")))

	table := page.Command(t, "See every node", "fleet", "fleet --silent-after "+silentAfter).
		Exits(t, 1, "1 of 13 nodes are ok, with 4 unhealthy, 2 unwatched, 6 warning.").Stdout
	t.Log("\n" + table)
	heading := func(table string) string { return strings.Join(strings.Fields(strings.Split(table, "\n")[0]), " ") }
	rig.Equal(t, heading(table), heading(page.Block(t, "See every node", "")))
	var states []string
	for _, line := range strings.Split(table, "\n")[1 : 1+len(c.nodes)] {
		states = append(states, strings.Fields(line)[1])
	}
	rig.Equal(t, strings.Join(slices.Compact(states), " "), "unhealthy unwatched warning ok")

	whole := page.Command(t, "See what to do").Exits(t, 1, page.Block(t, "See what to do", "")).Stdout
	t.Log("\n" + whole)
	page.Command(t, "See what to do", "no-gate", "sound").Exits(t, 0, "sound: ok", "verify_https_client  on", "expires in 364 days")
}
