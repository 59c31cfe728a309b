package fleet_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/test/rig"
)

// A catalog registers nodes that do not exist in a real Consul.
type catalog struct{ *rig.Consul }

type service struct {
	ID, Service string
	Tags        []string
	Port        int
	Meta        map[string]string
}

// add registers a service whose checks pass.
func (c catalog) add(node string, s service, checkIDs ...string) error {
	checks := []rig.Fields{{"CheckID": "serfHealth", "Name": "Serf Health Status", "Status": "passing", "Output": "Agent alive and reachable"}}
	for _, id := range checkIDs {
		checks = append(checks, rig.Fields{
			"CheckID": id, "ServiceID": s.ID, "Name": "Nomad client health", "Status": "passing",
			"Notes": "Attached by healthprobe for " + node + " at 2026-01-01T00:00:00Z", "Output": "healthy: the agent answers 200",
		})
	}
	body, err := json.Marshal(rig.Fields{"Node": node, "Address": "127.0.0.1", "Service": s, "Checks": checks})
	if err == nil {
		_, err = c.API().OK(http.MethodPut, "/v1/catalog/register", string(body))
	}
	return err
}

// addClient registers a checked client that runs one job.
func (c catalog) addClient(node string, meta map[string]string) error {
	beat, tags := "healthcert-heartbeat-"+node, []string{"http"}
	return errors.Join(
		c.add(node, service{ID: "_nomad-client-x", Service: "nomad-client", Tags: tags, Port: 4646}, "healthcert-tcp-client-x", "healthcert-verdict-client-x"),
		c.add(node, service{ID: "_nomad-task-1", Service: "web", Tags: tags, Port: 80}, "_nomad-check-1"),
		c.add(node, service{ID: beat, Service: "healthcert", Meta: meta}, beat))
}

// soundReport returns all that a heartbeat says on a sound node with a CRL.
func soundReport(node int) heartbeat.Report {
	now := time.Now()
	life := validity.Period{From: now, Until: now.Add(year)}
	r := heartbeat.Report{Date: now, Version: "1.2.0", Settings: "0123456789abcdef"}
	r.Identity, r.Delegate, r.Agent, r.CAs, r.AgentCAs = life, life, life, []validity.Period{life}, []validity.Period{life}
	r.DelegateSerial, r.OwnKey, r.VerifyHTTPSClient = fmt.Sprintf("%040x", node), revocation.KeyID(fmt.Sprintf("%064x", node)), nomad.On
	r.CRLNumber, r.CRLs = "7", map[revocation.KeyID]revocation.Arrivals{revocation.KeyID(strings.Repeat("a", 64)): revocation.ParseArrivals("6@1700000000,7@1700001000")}
	return r
}

func (c catalog) addClients(t testing.TB, count int) {
	t.Helper()
	var writes errgroup.Group
	writes.SetLimit(32)
	for i := range count {
		writes.Go(func() error {
			return c.addClient(fmt.Sprintf("node-%04d", i), soundReport(i).Meta())
		})
	}
	rig.Must(t, writes.Wait())
}

// proxy passes requests on to Consul, and shows each response to see first.
func proxy(t *testing.T, consul *rig.Consul, see func(*http.Response)) (address string) {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: consul.Address})
	forward.ModifyResponse = func(r *http.Response) error { see(r); return nil }
	server := httptest.NewServer(forward)
	t.Cleanup(server.Close)
	return server.URL
}

func TestACatalogWithNoACLs(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	c := catalog{consul}

	fleet(t, rig.Addr(t), "").Exits(t, 1, "cannot read the catalog", "CONSUL_HTTP_ADDR")
	rig.Must(t, c.add("jobs", service{ID: "_nomad-task-1", Service: "nomad", Tags: []string{"http"}}))
	rig.Must(t, c.add("jobs", service{ID: "web", Service: "web", Tags: []string{"http"}}))
	rig.Must(t, c.add("jobs", service{ID: "trial-healthcert-jobs", Service: "healthcert"}))
	rig.Lacks(t, fleet(t, consul.Address, "", "--json").Exits(t, 1, `"ok": false`, `"nodes": []`, "shows no Nomad agent").Stderr, "warning:")

	var requests atomic.Int64
	counting := proxy(t, consul, func(*http.Response) { requests.Add(1) })
	requestsFor := func(nodes int) int64 {
		c.addClients(t, nodes)
		requests.Store(0)
		r := survey(t, counting)
		rig.Equal(t, r.OK && len(r.Nodes) == nodes, true)
		return requests.Load()
	}
	forOne := requestsFor(1)
	if forOne > 6 { // a current Consul filters the jobs' service names out, which saves one
		t.Errorf("one node takes %d requests", forOne)
	}
	rig.Equal(t, requestsFor(100), forOne)

	// Whatever a node says, it has one row, and its checks decide its state.
	claims := map[string]string{"version": "1\nnode-x  ok\x1b[2J\u009b\u202e", "expires": "1970-01-01T00:00:00Z", "crl_number": strings.Repeat("9", 512), "state": "unhealthy"}
	rig.Must(t, c.addClient("a\tliar", claims))
	table := fleet(t, consul.Address, "").Exits(t, 0, `"a\tliar"`, `"1\nnode-x  ok\x1b[2J...`, "101 of 101 nodes are ok.").Stdout
	rig.Equal(t, strings.Count(table, "\n"), 1+101+2)
	rig.Lacks(t, table+fleet(t, consul.Address, "", "--json").Must(t), "\x1b", "\u009b", "\u202e", "\t")
	rig.Equal(t, survey(t, consul.Address).Nodes[0], row{Node: "a\tliar", State: "ok", Version: claims["version"], Expires: claims["expires"], CRLNumber: claims["crl_number"]})

	for i, name := range []string{"a//b", "a/../b", ".", "a?b#c%zz", "a\x01b", "é b", "nomad/", strings.Repeat("x", 100_000)} {
		rig.Must(t, c.add("jobs", service{ID: fmt.Sprint("_nomad-task-odd-", i), Service: name, Tags: []string{"http"}}))
	}
	fleet(t, consul.Address, "").Exits(t, 0, "101 of 101 nodes are ok.")

	rig.Must(t, c.add("by-hand", service{ID: "nomad-client", Service: "nomad-client"}))
	rig.Contains(t, survey(t, consul.Address).states(), "by-hand=unchecked")
}

func TestATokenThatSeesTooLittle(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	catalog{consul}.addClients(t, 2)
	with := func(rules ...string) rig.Cmd {
		return fleet(t, consul.Address, consul.Token(t, strings.Join(rules, ` { policy = "read" } `)+` { policy = "read" }`))
	}
	const nodes, services, advice = `node_prefix ""`, `service_prefix ""`, `node_prefix "" { policy = "read" }`

	rig.Equal(t, with(nodes, services).Exits(t, 0, "node-0000", "node-0001").Stderr, "")
	with(nodes, `service "healthcert"`, `service_prefix "nomad"`).Exits(t, 0, "node-0001", "other service names may be missing")
	rig.Lacks(t, with(`node "node-0000"`, services).Exits(t, 1, "node-0000  ok", "may be incomplete", advice).Stdout, "node-0001")
	with(services).Exits(t, 1, "may be incomplete")
	with(nodes, `service_prefix "nomad"`).Exits(t, 1, "may be incomplete")
	with(nodes, `service "healthcert"`, `service "nomad"`).Exits(t, 1, "may be incomplete")
	fleet(t, consul.Address, "5e1f0f3a-0000-4000-8000-000000000000").Exits(t, 1, "ACL not found", "CONSUL_HTTP_TOKEN")
}

func TestACurrentConsulSaysThatARuleHidesOneNode(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, Current: true})
	catalog{consul}.addClients(t, 2)
	const everything = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" } `
	fleet(t, consul.Address, consul.Token(t, everything)).Exits(t, 0, "node-0000", "node-0001")

	allButOne := consul.Token(t, everything+`node "node-0001" { policy = "deny" }`)
	rig.Lacks(t, fleet(t, consul.Address, allButOne).Exits(t, 1, "node-0000", "may be incomplete").Stdout, "node-0001")
}
