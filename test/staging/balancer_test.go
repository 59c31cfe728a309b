package staging_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A balancer is an HAProxy before the Nomad servers.
type balancer struct {
	*rig.Sandbox
	cluster *cluster
	stats   rig.StatsSocket
	// reloading is held during a reload, in which the old process closes its connections to the stats socket.
	reloading sync.Mutex
}

func startBalancer(t *testing.T, host *rig.Sandbox, c *cluster) *balancer {
	t.Helper()
	b := &balancer{Sandbox: host, cluster: c, stats: rig.StatsSocket(host.Path("/stats"))}
	b.write(t, b.directBackend())
	process := b.Sh(t, "exec "+rig.Peer(t, "haproxy")+" -W -db -f /etc/haproxy.cfg").Start(t)
	b.Adopt(t, "haproxy", process)
	process.Await(t, "HAProxy's checks pass", b.allPass("4646"))
	return b
}

// directBackend checks Nomad's own health route over HTTPS.
func (b *balancer) directBackend() string {
	text := fmt.Sprintf(`backend nomad
  mode tcp
  option httpchk GET /v1/agent/health
  timeout check 9s
  default-server check port 4646 check-ssl verify required ca-file %s
`, b.cluster.ca.CertFile)
	for _, n := range b.cluster.servers {
		text += fmt.Sprintf("  server %s %s:4646\n", n.Name, n.IP)
	}
	return text
}

func (b *balancer) write(t *testing.T, backend string) {
	t.Helper()
	rig.Write(t, b.Path("/etc/haproxy.cfg"), fmt.Sprintf(`global
  maxconn 100
  stats socket %s level admin
defaults
  timeout connect 5s
  timeout client 1m
  timeout server 1m
frontend nomad
  mode tcp
  bind :4646
  default_backend nomad
%s`, b.stats, backend))
}

// use reloads HAProxy with a backend that checks a port, and waits until those checks pass.
func (b *balancer) use(t *testing.T, backend, port string) {
	t.Helper()
	b.write(t, backend)
	func() {
		b.reloading.Lock()
		defer b.reloading.Unlock()
		b.Sh(t, "systemctl reload haproxy").Must(t)
		rig.Eventually(t, "HAProxy has reloaded", b.checksPort(port))
	}()
	rig.Eventually(t, "HAProxy's checks pass", b.allPass(port))
}

func (b *balancer) checksPort(port string) func() error {
	return func() error {
		const portColumn = 21 // srv_check_port
		state, err := b.stats.Ask("show servers state")
		if err != nil {
			return err
		}
		for line := range strings.Lines(state) {
			if fields := strings.Fields(line); len(fields) > portColumn && fields[portColumn] == port {
				return nil
			}
		}
		return fmt.Errorf("no server has the check port %s:\n%s", port, state)
	}
}

func (b *balancer) allPass(port string) func() error {
	checks := []func() error{b.checksPort(port)}
	for _, n := range b.cluster.servers {
		checks = append(checks, b.stats.Shows(n.Name, "status=UP", "check_code=200"))
	}
	return rig.All(checks...)
}

// hasAServer checks that HAProxy has a server to send requests to.
func (b *balancer) hasAServer() error {
	b.reloading.Lock()
	defer b.reloading.Unlock()
	servers, err := b.stats.Servers()
	isUp := func(s rig.ServerStats) bool { return strings.HasPrefix(s["status"], "UP") }
	if err == nil && !slices.ContainsFunc(servers, isUp) {
		err = fmt.Errorf("all %d servers are down", len(servers))
	}
	return err
}

// passesThrough makes a request of Nomad through HAProxy, with a client certificate.
func (b *balancer) passesThrough(cert rig.Cert) error {
	caller := rig.Client{Base: "https://" + b.IP + ":4646", From: b.cluster.operator.Host}
	caller.TLS = rig.TLSConfig(b.cluster.ca.Pool(), cert)
	caller.TLS.ServerName = "server.global.nomad"
	return caller.Answers("/v1/jobs", jobName)()
}
