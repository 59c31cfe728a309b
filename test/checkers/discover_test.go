package checkers_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// prometheusWithConsul is a build that has consul_sd_configs, which Debian's lacks.
const prometheusWithConsul = "../conda/prometheus/bin/prometheus"

// filledSlots returns "BACKEND ADDRESS RESULT" for each of HAProxy's filled slots.
func filledSlots(stats rig.StatsSocket) (found []string, err error) {
	servers, err := stats.Servers()
	for _, s := range servers {
		if strings.HasPrefix(s["svname"], "agent-") && s["addr"] != "" && !strings.HasPrefix(s["status"], "MAINT") {
			found = append(found, strings.Join([]string{s["pxname"], s["addr"], s["status"], s["check_status"]}, " "))
		}
	}
	return found, err
}

func hasSlots(stats rig.StatsSocket, want ...string) func() error {
	return func() error {
		got, err := filledSlots(stats)
		if missing := slices.DeleteFunc(slices.Clone(want), func(server string) bool { return slices.Contains(got, server) }); err == nil && len(missing) > 0 {
			err = fmt.Errorf("%q is not in %q", missing, got)
		}
		return err
	}
}

// hostWithNoAgent sets up a checker's host.
func hostWithNoAgent(t *testing.T, ca rig.Cert, name string, flags ...string) *rig.Node {
	t.Helper()
	host := rig.NewNode(t, nil)
	host.Healthcert(t, append([]string{"bootstrap", "--agent-ca", ca.CertFile, "--ca-key", ca.KeyFile, "--node", name, "--state-dir", host.StateDir}, flags...)...).Must(t)
	return host
}

// resolvingWith returns a command whose resolver is Consul's DNS. A resolver must be on port 53,
// so the test forwards that port of a loopback address, and gives the command its own resolv.conf.
func resolvingWith(t *testing.T, consul *rig.Consul, args ...string) rig.Cmd {
	t.Helper()
	port := rig.Port(t) // it makes the address this test's own
	ip := fmt.Sprintf("127.53.%d.%d", port/256, port%256)
	listener, err := net.ListenPacket("udp", ip+":53")
	rig.Must(t, err)
	upstream, err := net.Dial("udp", consul.DNSAddress())
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = listener.Close(), upstream.Close() })
	go func() {
		for packet := make([]byte, 65535); ; { // the resolver asks again for whatever is lost here
			size, asker, err := listener.ReadFrom(packet)
			if err != nil {
				return
			}
			_, _ = upstream.Write(packet[:size])
			size, _ = upstream.Read(packet)
			_, _ = listener.WriteTo(packet[:size], asker)
		}
	}()
	conf := rig.Write(t, filepath.Join(rig.Dir(t), "resolv.conf"), "nameserver "+ip+"\n")
	return rig.Command(append([]string{rig.Peer(t, "unshare"), "--mount", "sh", "-ec", `mount --bind "$0" /etc/resolv.conf; exec "$@"`, conf}, args...)...)
}

func TestDiscovery(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	consul, ca, port := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: true}), rig.NomadCA(t), strconv.Itoa(rig.Port(t))
	// Each agent has a loopback address of its own, so that all gates can have the same port.
	join := func(ip string, o rig.NomadOptions) (agent *rig.Nomad, address string) {
		o.CA, o.Consul, o.ConsulToken, o.Extra = ca, consul, consul.NomadToken(t), fmt.Sprintf("addresses {\nhttp = \"127.0.0.1 %s\"\n}\n", ip)
		agent = rig.NewNomad(t, o)
		rig.Edit(t, filepath.Join(agent.ConfigDir, "nomad.hcl"), `http = "127.0.0.1"`, fmt.Sprintf("http = %q", ip))
		agent.Start(t)
		n := rig.NewNode(t, agent)
		n.GateAddress = ip + ":" + port
		n.Bootstrap(t, "--node-ca", "--checker", "http", "--allow", "health=lb-1", "--allow", "metrics=monitor-1").Must(t)
		n.StartGate(t)
		return agent, fmt.Sprint(ip, ":", agent.HTTP)
	}
	// This one is among the clients too, with a server's certificate.
	server, serverAddress := join("127.0.0.2", rig.NomadOptions{AlsoClient: true})

	run := rig.Dir(t)
	stats := rig.StatsSocket(filepath.Join(run, "stats"))
	lb := hostWithNoAgent(t, ca, "lb-1")
	config := fmt.Sprintf("global\n  stats socket %s\n  maxconn 100\nfrontend in\n  timeout client 1m\n  bind %s\n", stats, rig.Addr(t))
	for _, mode := range []string{"server", "client"} {
		config += lb.Healthcert(t, "config", "haproxy", "--discover", "--agent-type", mode, "--gate-port", port, "--consul-dns", consul.DNSAddress()).
			Exits(t, 0, "--gate-listen 0.0.0.0:"+port+" --allow health=lb-1").Stdout
	}
	haproxy := rig.Command(rig.Peer(t, "haproxy"), "-db", "-f", rig.Write(t, filepath.Join(run, "haproxy.cfg"), config)).Start(t)

	monitor := hostWithNoAgent(t, ca, "monitor-1", "--checker", "prometheus", "--gate", "127.0.0.2:"+port)
	job := func(mode, name, token string) string {
		text := monitor.Healthcert(t, "config", "prometheus", "--discover", "--agent-type", mode, "--consul-token-file", rig.Write(t, filepath.Join(run, name+` "token" #1`), token+"\n")).
			With("CONSUL_HTTP_ADDR=https://"+consul.Address, "CONSUL_CACERT="+consul.CA.CertFile, "CONSUL_CLIENT_CERT="+consul.Cert.CertFile,
				"CONSUL_CLIENT_KEY="+consul.Cert.KeyFile, "CONSUL_HTTP_TOKEN="+consul.RootToken).Must(t)
		rig.Lacks(t, text, consul.RootToken, token)
		return strings.NewReplacer("scrape_configs:\n", "", "nomad-"+mode+"s", name, ": 15s", ": 2s", ": 7s", ": 2s", "tags: [http]", "tags: [http]\n        refresh_interval: 1s").Replace(text)
	}
	reader := consul.Token(t, `agent "consul-1" { policy = "read" } node_prefix "" { policy = "read" } service_prefix "nomad" { policy = "read" }`)
	config, listen := "scrape_configs:\n"+job("server", "servers", reader)+job("client", "clients", reader)+job("server", "strangers", rand.Text()), rig.Addr(t)
	prometheus := rig.Command(rig.Peer(t, prometheusWithConsul), "--config.file", rig.Write(t, filepath.Join(run, "prometheus.yml"), config),
		"--web.listen-address", listen, "--storage.tsdb.path", rig.Dir(t)).Start(t)
	api := rig.Client{Base: "http://" + listen}
	scrapes := func(job, ip string) func() error {
		return api.Answers("/api/v1/query?query="+url.QueryEscape(fmt.Sprintf(`nomad_runtime_num_goroutines{job=%q,instance="%s:%s"}`, job, ip, port)), `"value"`)
	}

	haproxy.Await(t, "HAProxy checks the server, and wants a client's name of a client",
		hasSlots(stats, "nomad-servers "+serverAddress+" UP L7OK", "nomad-clients "+serverAddress+" DOWN L6RSP"))
	prometheus.Await(t, "so does Prometheus", rig.All(scrapes("servers", "127.0.0.2"), api.Answers("/api/v1/targets", "not client.global.nomad"), prometheus.Logged("ACL not found")))

	byDNS := strings.NewReplacer(": 15s", ": 2s", ": 7s", ": 2s", "consul\"]", "consul\"]\n        refresh_interval: 1s").
		Replace(monitor.Healthcert(t, "config", "prometheus", "--discover", "--use-dns", "--agent-type", "client").Exits(t, 0, "resolver").Stdout)
	debian := rig.Client{Base: "http://" + rig.Addr(t)}
	resolvingWith(t, consul, rig.Peer(t, "prometheus"), "--config.file", rig.Write(t, filepath.Join(run, "dns.yml"), byDNS),
		"--web.listen-address", strings.TrimPrefix(debian.Base, "http://"), "--storage.tsdb.path", rig.Dir(t)).Start(t)

	client, clientAddress := join("127.0.0.3", rig.NomadOptions{Name: "node-2", Join: server})
	rig.Eventually(t, "all find the new client", rig.All(hasSlots(stats, "nomad-clients "+clientAddress+" UP L7OK"), scrapes("clients", "127.0.0.3"),
		debian.Answers("/api/v1/query?query=nomad_runtime_num_goroutines", `"7f000003.addr.dc1.consul:`+port)))
	rig.Fails(t, scrapes("clients", "127.0.0.2")())

	// More clients than a UDP answer holds. Their ports are closed.
	const crowd = 300
	for i := range crowd {
		_, err := consul.API().OK(http.MethodPut, "/v1/catalog/register", fmt.Sprintf(
			`{"Node": "client-%[1]d", "Address": "127.0.0.4", "Service": {"ID": "_nomad-task-%[1]d", "Service": "nomad-client", "Tags": ["http"], "Address": "127.0.%[2]d.%[3]d", "Port": %[4]s}}`,
			i, 1+i/200, 1+i%200, port))
		rig.Must(t, err)
	}
	rig.Eventually(t, "HAProxy has them all", func() error {
		servers, err := filledSlots(stats)
		if err == nil && len(servers) != crowd+3 {
			err = fmt.Errorf("it has %d", len(servers))
		}
		return err
	})

	consul.Kill()
	client.Kill()
	rig.Eventually(t, "HAProxy goes on checking without Consul", hasSlots(stats, "nomad-servers "+serverAddress+" UP L7OK", "nomad-clients "+clientAddress+" DOWN L7STS"))
}

func TestConfigOnAHostWithNoAgent(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	lb := hostWithNoAgent(t, ca, "lb-1", "--gate", "127.0.0.2:5000", "--gate", "127.0.0.3:5000")
	haproxy := func(flags ...string) rig.Cmd {
		return lb.Healthcert(t, append([]string{"config", "haproxy"}, flags...)...)
	}
	rig.Equal(t, haproxy().Must(t), rig.Read(t, filepath.Join(lb.Dir, "haproxy.cfg")))
	lb.Healthcert(t, "config", "blackbox").Exits(t, 0, "https://127.0.0.2:5000/", "https://127.0.0.3:5000/")
	rig.Lacks(t, haproxy("--gate", "127.0.0.4:5000").Exits(t, 0, "127.0.0.4").Stdout, "127.0.0.2")

	rig.Lacks(t, haproxy("--discover").Exits(t, 0, "_nomad._http.service.consul port 5000 ", "tcp@127.0.0.1:8600").Stdout, "127.0.0.2")
	haproxy("--discover", "--consul-service", "batch").Exits(t, 0, "_batch._http")
	haproxy("--discover", "--consul-service", "a\n  server b").Exits(t, 1, "cannot be looked up")
	haproxy("--discover", "--gate", "127.0.0.4:5000").Exits(t, 2, "cannot be given together")
	haproxy("--discover", "--gate-port", "65536").Exits(t, 2, "not a port")
	haproxy("--discover", "--consul-dns", "consul").Exits(t, 2, "not HOST:PORT")
	haproxy("--gate-port", "5000").Exits(t, 2, "needs --discover")
	lb.Healthcert(t, "config", "blackbox", "--discover").Exits(t, 2, "means nothing for blackbox")

	monitor := hostWithNoAgent(t, ca, "monitor-1")
	monitor.Healthcert(t, "bootstrap", "--checker", "prometheus").Must(t)
	pageOn(t, "load-balancers.md", monitor, ca, "/etc/prometheus/consul-token", rig.Write(t, filepath.Join(monitor.Dir, "token"), rand.Text())).
		Command(t, "Find the gates in Consul").Exits(t, 0, "_nomad-client._http.service.consul", "consul_sd_configs")
	prometheus := monitor.Healthcert(t, "config", "prometheus", "--discover")
	prometheus.Exits(t, 0, `server: "127.0.0.1:8500"`, "${1}:4649", "--consul-token-file")
	prometheus.With("CONSUL_HTTP_ADDR=unix:///run/consul.sock").Exits(t, 1, "only over TCP")
}
