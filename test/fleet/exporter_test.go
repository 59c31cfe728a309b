package fleet_test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func startExporter(t *testing.T, address, token string, flags ...string) (*rig.Process, rig.Client) {
	t.Helper()
	listen := rig.Addr(t)
	process := fleet(t, address, token, append(flags, "--listen", listen)...).Start(t)
	process.Await(t, "it serves", rig.Listening(listen))
	return process, rig.Client{Base: "http://" + listen}
}

func scrape(t *testing.T, exporter rig.Client) string {
	t.Helper()
	page, err := exporter.Get("/metrics")
	rig.Must(t, err)
	rig.Cmd{Args: []string{rig.Peer(t, "promtool"), "check", "metrics"}, Stdin: page}.Must(t)
	return page
}

func TestTheExporterServesNothingStale(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	process, exporter := startExporter(t, consul.Address, "")
	isBlind := func(exporter rig.Client) {
		t.Helper()
		page := scrape(t, exporter)
		rig.Contains(t, page, "\nhealthcert_fleet_up 0\n")
		rig.Lacks(t, page, "node=")
	}
	isBlind(exporter)
	process.Await(t, "the log says why", process.Logged("shows no Nomad agent"))

	const hostile = "a\"} 1\nhealthcert_fleet_up 0\n\\"
	rig.Must(t, catalog{consul}.addClient(hostile, map[string]string{"verify_https_client": "off", "expires": "2030-01-01T00:00:00Z", "agent_life": "x/y\n"}))
	const node = `{node="a\"} 1\nhealthcert_fleet_up 0\n\\"`
	sees := exporter.Answers("/metrics", "\nhealthcert_fleet_up 1\n")
	rig.Must(t, sees())
	page := scrape(t, exporter)
	rig.Contains(t, page,
		"\nhealthcert_fleet_node"+node+`,state="warning"} 1`, "\nhealthcert_fleet_cause"+node+`,state="warning",cause="client-certificates-off"} 1`,
		"\nhealthcert_fleet_verify_https_client"+node+"} 0", "\nhealthcert_fleet_identity_expiry_timestamp_seconds"+node+"} 1893456000")
	rig.Lacks(t, page, "\nhealthcert_fleet_up 0", "\nhealthcert_fleet_agent_expiry")

	_, halfBlind := startExporter(t, consul.Address, consul.Token(t, `node_prefix "" { policy = "read" } service "healthcert" { policy = "read" }`))
	rig.Contains(t, scrape(t, halfBlind), "\nhealthcert_fleet_up 0\n")

	consul.Signal(t, syscall.SIGSTOP)
	impatient := exporter
	impatient.Header = http.Header{"X-Prometheus-Scrape-Timeout-Seconds": {"0.5"}}
	isBlind(impatient)
	process.Await(t, "the log says why", process.Logged("does not answer in time"))
	consul.Signal(t, syscall.SIGCONT)
	rig.Eventually(t, "it sees the fleet again", sees)
	consul.Kill()
	isBlind(exporter)
	isBlind(exporter)
	rig.Equal(t, process.Stop(t), 0)
	rig.Equal(t, strings.Count(process.Log(), "connection refused"), 1)

	fleet(t, consul.Address, "", "--json").Exits(t, 1, `"ok": false`, `"nodes": []`, "connection refused")
	fleet(t, "ftp://x", "", "--listen", rig.Addr(t)).Exits(t, 1, "is not HOST:PORT")
}

func TestAnotherDatacenter(t *testing.T) {
	t.Parallel()
	wan := func(datacenter string, port int, join string) string {
		return fmt.Sprintf("datacenter = %q\nports { serf_wan = %d }\nretry_join_wan = [%s]\nretry_interval_wan = \"1s\"\n", datacenter, port, join)
	}
	port := rig.Port(t)
	here := rig.StartConsul(t, rig.ConsulOptions{Extra: wan("dc1", port, "")})
	there := rig.StartConsul(t, rig.ConsulOptions{Extra: wan("dc2", rig.Port(t), fmt.Sprintf("%q", rig.Loopback(port)))})
	rig.Must(t, catalog{here}.addClient("near", nil))
	rig.Must(t, catalog{there}.addClient("far", nil))
	rig.Eventually(t, "the datacenters know each other", here.API().Answers("/v1/catalog/nodes?dc=dc2", "far"))

	rig.Equal(t, survey(t, here.Address).states(), "near=ok")
	rig.Equal(t, survey(t, here.Address, "--datacenter", "dc2").states(), "far=ok")
	fleet(t, here.Address, "", "far", "--datacenter", "dc2").Exits(t, 0, "far: ok")
	fleet(t, here.Address, "", "far").Exits(t, 1, `no Nomad agent on a node named "far"`)
	rig.Lacks(t, fleet(t, here.Address, "", "--datacenter", "dc3").Exits(t, 1, "No path to datacenter", "consul catalog datacenters").Stderr, "leader")
	_, exporter := startExporter(t, here.Address, "", "--datacenter", "dc2")
	rig.Contains(t, scrape(t, exporter), `healthcert_fleet_node{node="far",state="ok"} 1`)
}
