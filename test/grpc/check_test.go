package grpc_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/healthcert/healthcert/test/rig"
)

// Each case runs three ways: the real grpc-health-probe, healthprobe through a
// link with the same flags, and "healthprobe check" with its own.
func TestEveryMode(t *testing.T) {
	t.Parallel()
	ca, otherCA := rig.NewCA(t), rig.NewCA(t)
	cert, client, stranger, old := ca.Agent(t, "api.example.com"), ca.Agent(t, "client"), otherCA.Agent(t, "client"), ca.Agent(t, "old", expired)
	plain, secure := serve(t).address, serve(t, withTLS(cert, nil, 0)).address
	mutual, mutual12 := serve(t, withTLS(cert, ca.Pool(), 0)).address, serve(t, withTLS(cert, ca.Pool(), tls.VersionTLS12)).address
	stale, dead, bare := serve(t, withTLS(old, nil, 0)).address, rig.Addr(t), rig.Addr(t)
	listen(t, grpc.NewServer(), "tcp", bare)
	// Use the deprecated options, because registering gzip would enable it on every
	// server.
	gzip := serve(t, grpc.RPCCompressor(grpc.NewGZIPCompressor()), grpc.RPCDecompressor(grpc.NewGZIPDecompressor())).address //nolint:staticcheck // see above
	socket := serveAt(t, "unix", filepath.Join(rig.Dir(t), "grpc.sock")).address
	http1, https1 := httptest.NewServer(http.NotFoundHandler()), httptest.NewTLSServer(http.NotFoundHandler())
	t.Cleanup(http1.Close)
	t.Cleanup(https1.Close)
	silent, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	_, plainPort, _ := net.SplitHostPort(plain)

	trust := "-tls -tls-ca-cert=" + ca.CertFile
	as := func(c rig.Cert) string {
		return fmt.Sprintf("%s -tls-client-cert=%s -tls-client-key=%s", trust, c.CertFile, c.KeyFile)
	}
	const notForCheck = -1
	original, ours := rig.Peer(t, "grpc-health-probe"), linkNamed(t, "grpc_health_probe")
	for _, c := range []struct {
		name, address, flags string
		theirs, check        int
		line                 string
	}{
		{"the whole server", plain, "", 0, 0, "healthy: the server at " + plain + " is SERVING"},
		{"a service", plain, "-service=up", 0, 0, `service "up"`},
		{"not serving", plain, "-service=down", 4, 2, "is NOT_SERVING"},
		{"status unknown", plain, "-service=unsure", 4, 2, "is UNKNOWN"},
		{"unknown service", plain, "-service=nowhere", 3, 2, `does not know the service "nowhere"`},
		{"no health service", bare, "", 3, 2, "does not implement grpc.health.v1.Health"},
		{"slow call", plain, "-service=slow -rpc-timeout=300ms", 3, 2, "did not answer within 300ms"},
		{"dead", dead, "", 2, 2, "refuses connections"},
		{"silent", silent.Addr().String(), "-rpc-timeout=300ms", 2, 2, "did not answer within"},
		{"no header", plain, "-service=private", 3, 2, `UNAUTHENTICATED "100% no token"`},
		{"a header", plain, "-service=private -rpc-header=Authorization:_Bearer_a:b", 0, 0, "SERVING"},
		{"HTTP/1", http1.Listener.Addr().String(), "", 2, 2, "does not speak HTTP/2"},
		{"HTTP/1 in TLS", https1.Listener.Addr().String(), "-tls -tls-no-verify", 2, 2, "unhealthy"},

		{"TLS", secure, trust, 0, 0, "SERVING"},
		{"TLS by name", secure, trust + " -tls-server-name=api.example.com", 0, 0, "SERVING"},
		{"TLS unverified", secure, "-tls -tls-no-verify", 0, 0, "SERVING"},
		{"unknown CA", secure, "-tls", 2, 2, "unknown CA"},
		{"wrong name", secure, trust + " -tls-server-name=www.example.com", 2, 2, "wrong name: the certificate of " + secure + " is for api.example.com"},
		{"expired server", stale, trust, 2, 2, "expired"},
		{"plaintext port", plain, trust, 2, 2, "plaintext port"},
		{"TLS port", secure, "", 2, 2, "if it expects TLS"},
		{"mutual TLS", mutual, as(client), 0, 0, "SERVING"},
		{"mutual TLS, not serving", mutual, as(client) + " -service=down", 4, 2, "NOT_SERVING"},
		{"mutual TLS 1.2", mutual12, as(client), 0, 0, "SERVING"},
		{"no client certificate", mutual, trust, 2, 2, "client certificate required"},
		{"a stranger", mutual, as(stranger), 2, 2, "client certificate refused"},
		{"a stranger in TLS 1.2", mutual12, as(stranger), 2, 2, "client certificate refused"},
		{"expired client", mutual, as(old), 2, 1, "cannot tell: " + old.CertFile},
		{"missing CA file", secure, "-tls -tls-ca-cert=/missing", 1, 1, "cannot read /missing"},
		{"another's key", mutual, trust + " -tls-client-cert=" + client.CertFile + " -tls-client-key=" + stranger.KeyFile, 1, 1, "does not match"},
		{"no key", mutual, trust + " -tls-client-cert=" + client.CertFile, 1, 1, "go together"},
		{"CA without TLS", plain, "-tls-ca-cert=" + ca.CertFile, 1, 1, "plaintext"},
		{"CA unverified", secure, trust + " -tls-no-verify", 1, 1, "would ignore"},
		{"no time", plain, "-rpc-timeout=0", 1, 1, "above zero"},
		{"bad header", plain, "-rpc-header=x", 1, 1, "Name: value"},
		{"unknown flag", plain, "-bogus", 1, 1, "bogus"},

		{"gzip", gzip, "-gzip -service=up", 0, notForCheck, ""},
		{"gzip unsupported", plain, "-gzip -service=up", 3, notForCheck, ""},
		{"binary header and user agent", plain, "-v -service=binary -rpc-header=x-bin:é! -user-agent=mine", 0, notForCheck, ""},
		{"another user agent", plain, "-service=binary -rpc-header=x-bin:é!", 3, notForCheck, ""},
		{"port alone", ":" + plainPort, "", 0, notForCheck, ""},
		{"dns scheme", "dns:///" + plain, "", 0, notForCheck, ""},
		{"unix socket", "unix://" + socket, "", 0, notForCheck, ""},
		{"no address", "", "", 1, notForCheck, ""},
		{"version", "", "-version", 0, notForCheck, ""},
		{"help", "", "-h", 1, notForCheck, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			flags := strings.Fields(c.flags)
			for i, flag := range flags {
				if strings.HasPrefix(flag, "-rpc-header") {
					flags[i] = strings.ReplaceAll(flag, "_", " ")
				}
			}
			// Both dial until the timeout, so it is short where no connection is expected.
			patience := []string{"-addr=" + c.address, "-rpc-timeout=30s", "-connect-timeout=30s"}
			if c.theirs == 2 {
				patience[2] = "-connect-timeout=400ms"
			}
			rig.Command(slices.Concat([]string{original}, patience, flags)...).Exits(t, c.theirs)
			rig.Command(slices.Concat([]string{ours}, patience, flags)...).Exits(t, c.theirs)
			if c.check != notForCheck {
				r := rig.Program(t, "healthprobe", toCheckFlags(c.address, flags)...).Exits(t, c.check, c.line)
				rig.Equal(t, strings.Count(r.Output(), "\n"), 1)
			}
			isFileFault := slices.Contains([]string{"expired client", "missing CA file", "another's key"}, c.name)
			if isFileFault || c.check == 2 {
				restarts := map[string]int{"slow call": 2, "dead": 2, "silent": 2, "expired server": 2}
				rig.Program(t, "healthprobe", append(toCheckFlags(c.address, flags), "--liveness")...).Exits(t, restarts[c.name])
			}
		})
	}
}

// toCheckFlags translates grpc-health-probe's flags to those of "healthprobe check".
func toCheckFlags(address string, flags []string) []string {
	names := strings.NewReplacer("-tls-ca-cert", "--ca-file", "-tls-client-cert", "--cert-file", "-tls-client-key", "--key-file",
		"-tls-server-name", "--server-name", "-tls-no-verify", "--insecure-skip-verify", "-rpc-timeout", "--timeout", "-rpc-header", "--header")
	args := []string{"check", "grpc://" + address}
	for _, flag := range flags {
		if flag == "-tls" {
			args[1] = "grpcs://" + address
		} else {
			args = append(args, names.Replace(flag))
		}
	}
	return args
}

func TestLinkNamesTheFlagsThatItDoesNotSupport(t *testing.T) {
	t.Parallel()
	address, ours := serve(t).address, linkNamed(t, "grpc-health-probe")
	rig.Command(ours, "-addr", address, "-connect-timeout=30s", "-rpc-timeout=30s").Exits(t, 0, "status: SERVING")
	for _, flag := range []string{"-alts", "-spiffe"} {
		rig.Command(ours, "-addr", address, flag).Exits(t, 1, flag+" is not supported")
	}
}

// The listener does the handshake and announces no protocol, as an old proxy does.
func TestLinkFollowsTheOriginalsVariableForALPN(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	config := &tls.Config{Certificates: []tls.Certificate{*ca.Agent(t, "api.example.com").TLS()}}
	ln, err := tls.Listen("tcp", rig.Addr(t), config)
	rig.Must(t, err)
	server := serve(t).grpc
	go func() { _ = server.Serve(ln) }()
	for value, code := range map[string]int{"false": 0, "FALSE": 0, "": 2, "true": 2, "0": 2} {
		t.Run(value, func(t *testing.T) {
			t.Parallel()
			timeout := map[int]string{0: "30s", 2: "400ms"}[code]
			for _, program := range []string{rig.Peer(t, "grpc-health-probe"), linkNamed(t, "grpc_health_probe")} {
				rig.Command(program, "-addr", ln.Addr().String(), "-tls", "-tls-ca-cert", ca.CertFile,
					"-connect-timeout", timeout, "-rpc-timeout=30s").With("GRPC_ENFORCE_ALPN_ENABLED="+value).Exits(t, code)
			}
		})
	}
}

func TestLinkWaitsForALateServer(t *testing.T) {
	t.Parallel()
	address := rig.Addr(t)
	probe := rig.Command(linkNamed(t, "grpc_health_probe"), "-v", "-addr", address, "-connect-timeout=90s", "-rpc-timeout=30s").Start(t)
	probe.Await(t, "the first dial fails", probe.Logged("dialling again"))
	serveAt(t, "tcp", address)
	rig.Equal(t, probe.Wait(t), 0)
}
