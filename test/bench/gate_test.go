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
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

// A proxy is healthgate or nginx in front of the agent, with a client that it admits.
type proxy struct {
	name, address string
	tls           *tls.Config
}

// startNginx sets nginx up to do the gate's job, with a worker per core and no access log.
// nginx refuses a healthcert identity, so its client gets a clientAuth certificate with a
// chain of the same length. pool is the setting in its upstream block for reusing
// connections to the agent.
func startNginx(b *testing.B, name string, nomad *rig.Nomad, pool string) proxy {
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
	client := nomad.CA.Sign(b, pemfile.RootTemplate()).Agent(b, "checker")
	return proxy{name, address, rig.TLSConfig(nomad.CA.Pool(), client)}
}

func gateOf(b *testing.B, n *rig.Node) proxy {
	return proxy{"healthgate", n.GateAddress, rig.TLSConfig(n.Nomad.CA.Pool(), rig.LoadIdentity(b, n.Identity))}
}

func (p proxy) load(b *testing.B, keepAlive bool) contender {
	request := rig.RawRequest(http.MethodGet, "/v1/agent/health", "bench")
	return rate(b, p.name, func() (func() error, func()) {
		var conn *rig.RawConn
		hangUp := func() {
			if conn != nil {
				_ = conn.Close()
				conn = nil
			}
		}
		return func() (err error) {
			if conn == nil {
				if conn, err = rig.DialRaw(network.TCP(p.address), p.tls); err != nil {
					return err
				}
			}
			reply, err := conn.Do(request)
			if err == nil && reply.Status != http.StatusOK {
				err = fmt.Errorf("status %d", reply.Status)
			}
			if !keepAlive {
				hangUp()
			}
			return err
		}, hangUp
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

// BenchmarkGateMemory measures a gate that has served some hours' worth of checks and is
// now idle.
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
	compare(b, "ms", 100, runTime(b, "check", always(n.Probe(b))))
	b.ReportMetric(n.Gate.PeakMiB(b), "peak-MiB")
}
