package checkers_test

import (
	"net/http"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestBlackbox(t *testing.T) {
	t.Parallel()
	exporter, listen := rig.Peer(t, "prometheus-blackbox-exporter"), rig.Addr(t)
	s := newCheckedNode(t, rig.StartNomad(t, rig.NomadOptions{}), "", "--checker", "blackbox")
	target := "https://" + s.GateAddress + "/v1/agent/health?type=server"
	rig.Contains(t, rig.Read(t, s.file("blackbox.yml")), target)
	process := rig.Command(exporter, "--config.file", s.file("blackbox.yml"), "--web.listen-address", listen).Start(t)
	probe := func(parts ...string) func() error {
		return rig.Client{Base: "http://" + listen}.Answers("/probe?module=nomad_server&target="+url.QueryEscape(target), parts...)
	}
	healthy := probe("\nprobe_success 1")
	process.Await(t, "the agent is healthy", healthy)

	key := rig.Read(t, filepath.Join(s.Identity, "key.pem"))
	s.rotate(t, "consul", 3, healthy)
	rig.Equal(t, rig.Read(t, filepath.Join(s.Identity, "key.pem")) == key, true)
	s.killAndRestart(t, healthy, probe("\nprobe_success 0", "\nprobe_http_status_code 502"))

	rig.Lacks(t, s.Healthcert(t, "config", "blackbox").Exits(t, 0).Stderr, "reuse_key")
	rig.Edit(t, s.Config, "= true", "= false")
	s.Healthcert(t, "config", "blackbox").Exits(t, 0, "Set reuse_key = true")
	s.Healthcert(t, "config", "prometheus").Exits(t, 2, `role = "metrics"`)
}

func TestPrometheus(t *testing.T) {
	t.Parallel()
	prometheus, listen := rig.Peer(t, "prometheus"), rig.Addr(t)
	s := newCheckedNode(t, rig.StartNomad(t, rig.NomadOptions{ACL: true}), "", "--checker", "prometheus")
	rig.Command(rig.Peer(t, "promtool"), "check", "config", s.file("prometheus.yml")).Must(t)
	rig.Edit(t, s.file("prometheus.yml"), "scrape_interval: 15s\n    scrape_timeout: 7s", "scrape_interval: 3s\n    scrape_timeout: 3s")
	process := rig.Command(prometheus, "--config.file", s.file("prometheus.yml"), "--web.listen-address", listen, "--storage.tsdb.path", rig.Dir(t)).Start(t)
	holds := func(query string) func() error {
		return rig.Client{Base: "http://" + listen}.Answers("/api/v1/query?query="+url.QueryEscape(query), `"job":"nomad-servers"`)
	}
	process.Await(t, "Prometheus has Nomad's metrics", rig.All(holds("up == 1"), holds("nomad_runtime_num_goroutines > 0")))
	s.rotate(t, "prometheus", 1, holds("up == 1"))

	const health, metrics = "/v1/agent/health", "/v1/metrics?format=prometheus"
	for label, want := range map[string]map[string]int{
		"consul":     {health: http.StatusOK, metrics: http.StatusForbidden},
		"prometheus": {health: http.StatusForbidden, metrics: http.StatusOK},
	} {
		client := rig.Client{Base: "https://" + s.GateAddress, TLS: rig.TLSConfig(s.Nomad.CA.Pool(), rig.LoadIdentity(t, filepath.Join(s.StateDir, label)))}
		for path, status := range want {
			response, err := client.Do(http.MethodGet, path, "")
			rig.Must(t, err)
			rig.Equal(t, response.Status, status)
		}
	}
}
