package grpc_test

import (
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestEveryFormOfAddress(t *testing.T) {
	t.Parallel()
	ca, dir, abstract := rig.NewCA(t), rig.Dir(t), rand.Text()
	secure := withTLS(ca.Agent(t, "api.test"), nil, 0) // so that the name in each form is verified too
	_, port, _ := net.SplitHostPort(serve(t, secure).address)
	serveAt(t, "unix", filepath.Join(dir, "a b.sock"), secure)
	serveAt(t, "unix", "@"+abstract, secure)
	names := strings.NewReplacer("PORT", port, "DIR", dir, "ABSTRACT", abstract, "RESOLVER", rig.StartDNS(t, [4]byte{127, 0, 0, 1}))
	programs := []string{rig.Peer(t, "grpc-health-probe"), linkNamed(t, "grpc_health_probe")}
	for code, addresses := range map[int][]string{
		0: {
			"localhost:PORT", ":PORT", "dns:localhost:PORT", "dns:127.0.0.1:PORT", "dns::PORT", "DNS:localhost:PORT", "dns:/localhost:PORT",
			"dns:///localhost:PORT", "dns:///:PORT", "dns:///localhost:PORT?a=b", "dns://RESOLVER/api.test:PORT",
			"passthrough:localhost:PORT", "passthrough:///localhost:PORT", "passthrough://ignored/localhost:PORT",
			"unix:a b.sock", "unix:DIR/a b.sock", "unix://DIR/a%20b.sock", "unix-abstract:ABSTRACT",
		},
		2: {"localhost", "127.0.0.1:99999", "dns://127.0.0.1:PORT", "dns://RESOLVER/other.test:PORT", "unix://hostDIR/a b.sock", "unix:", "grpc://127.0.0.1:PORT"},
	} {
		for _, address := range addresses {
			t.Run(address, func(t *testing.T) {
				t.Parallel()
				patience := map[int]string{0: "30s", 2: "200ms"}[code]
				for _, program := range programs {
					rig.Command(program, "-addr="+names.Replace(address), "-tls", "-tls-ca-cert="+ca.CertFile, "-rpc-timeout=30s", fmt.Sprint("-connect-timeout=", patience)).
						With("no_proxy=*", "NO_PROXY=*").In(dir).Exits(t, code)
				}
			})
		}
	}
}
