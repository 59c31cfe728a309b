//go:build bench

package bench_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/devca"
	"github.com/healthcert/healthcert/test/rig"
)

// A front is a server before the agent, with a client that it admits.
type front struct {
	name, address string
	tls           *tls.Config
}

// startNginx sets nginx up to do the gate's job, with a worker per core and no
// access log. It refuses the confined identity, so its client has clientAuth, on
// a chain as long. pool is what its upstream block says about the agent's connections.
func startNginx(b *testing.B, name string, nomad *rig.Nomad, pool string) front {
	dir, address := rig.Dir(b), rig.Addr(b)
	config := rig.Write(b, filepath.Join(dir, "nginx.conf"), fmt.Sprintf(`
daemon off;
worker_processes auto;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  keepalive_requests 100000000;
  upstream agent { server %[1]s; %[6]s }
  server {
    listen %[2]s ssl;
    ssl_protocols TLSv1.2 TLSv1.3;
    ssl_certificate %[3]s; ssl_certificate_key %[4]s;
    ssl_client_certificate %[5]s; ssl_verify_client on; ssl_verify_depth 2;
    location / { return 403; }
    location = /v1/agent/health {
      limit_except GET { deny all; }
      proxy_pass https://agent;
      proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_ssl_protocols TLSv1.2 TLSv1.3;
      proxy_ssl_certificate %[3]s; proxy_ssl_certificate_key %[4]s;
      proxy_ssl_trusted_certificate %[5]s; proxy_ssl_verify on; proxy_ssl_name server.global.nomad;
    }
  }
}
`, nomad.Address(), address, nomad.CertFile, nomad.KeyFile, nomad.CAFile, pool))
	nginx := rig.Command(rig.Peer(b, "nginx"), "-p", dir, "-e", "stderr", "-c", config).Start(b)
	nginx.Await(b, "nginx listens", rig.Listening(address))
	client := nomad.CA.Sign(b, devca.RootTemplate()).Agent(b, "checker")
	return front{name, address, rig.TLSConfig(nomad.CA.Pool(), client)}
}

func gateOf(b *testing.B, n *rig.Node) front {
	return front{"healthgate", n.GateAddress, rig.TLSConfig(n.Nomad.CA.Pool(), rig.LoadIdentity(b, n.Identity))}
}

func (f front) load(b *testing.B, keepAlive bool) contender {
	request := rig.RawRequest(http.MethodGet, "/v1/agent/health", "bench")
	return rate(b, f.name, func() (func() error, func()) {
		var conn *rig.RawConn
		sighup := func() {
			if conn != nil {
				_ = conn.Close()
				conn = nil
			}
		}
		return func() (err error) {
			if conn == nil {
				if conn, err = rig.DialRaw(network.TCP(f.address), f.tls); err != nil {
					return err
				}
			}
			reply, err := conn.Do(request)
			if err == nil && reply.Status != http.StatusOK {
				err = fmt.Errorf("status %d", reply.Status)
			}
			if !keepAlive {
				sighup()
			}
			return err
		}, sighup
	})
}

func BenchmarkGate(b *testing.B) {
	n := rig.StartNode(b, rig.NomadOptions{})
	gate, unpooled := gateOf(b, n), startNginx(b, "nginx-unpooled", n.Nomad, "")
	nginx := startNginx(b, "nginx", n.Nomad, "keepalive 16; keepalive_requests 100000000;")
	for name, keepAlive := range map[string]bool{"new": false, "kept-alive": true} {
		b.Run(name, func(b *testing.B) {
			compare(b, "checks/s", 7, gate.load(b, keepAlive), nginx.load(b, keepAlive), unpooled.load(b, keepAlive))
		})
	}
}

// An idle gate is one that has done some hours' checks and waits for the next.
func BenchmarkGateMemory(b *testing.B) {
	n := rig.StartNode(b, rig.NomadOptions{})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(n.Gate.ResidentMiB(b), "started-MiB")
	for range 2000 {
		n.Probe(b).Must(b)
	}
	time.Sleep(3 * time.Second)
	b.ReportMetric(n.Gate.ResidentMiB(b), "idle-MiB")
}

func BenchmarkGateCrowded(b *testing.B) {
	n := rig.StartNode(b, rig.NomadOptions{})
	rig.Crowd(b, n.GateAddress, gateOf(b, n).tls, 2000)
	compare(b, "ms", 100, process(b, "check", always(n.Probe(b))))
	b.ReportMetric(n.Gate.PeakMiB(b), "peak-MiB")
}
