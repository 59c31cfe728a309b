package probe_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

// serveRaw handles each connection with a function, and then closes it.
func serveRaw(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	ln, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return ln.Addr().String()
}

func readSome(conn net.Conn) []byte {
	data := make([]byte, 16<<10)
	n, _ := conn.Read(data)
	return data[:max(n, 1)]
}

func liveness(t *testing.T, target string) probe.Result {
	t.Helper()
	check := checker(t, target, probe.Credentials{})
	check.Liveness, check.SkipVerify = true, true
	return check.Check()
}

func TestLivenessDoesNotBlameAServerThatTheProbeCannotTalkTo(t *testing.T) {
	t.Parallel()
	cert := rig.NewCA(t).Agent(t, "api.example.com")
	oldTLS := showing(cert)
	oldTLS.MinVersion, oldTLS.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	garbled := *cert.TLS()
	garbled.Certificate = [][]byte{[]byte("not DER")}
	hugeHeader := func(w http.ResponseWriter, _ *http.Request) { w.Header()["A"] = make([]string, 20000) }
	otherProtocol := func(conn net.Conn) {
		readSome(conn)
		_, _ = io.WriteString(conn, "-ERR unknown command\r\n")
	}
	dropsHandshakes := func(conn net.Conn) {
		const handshakeRecord = 0x16
		if readSome(conn)[0] != handshakeRecord {
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n")
		}
	}
	grpcPort, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	grpcServer := grpc.NewServer(grpc.Creds(credentials.NewTLS(showing(cert))))
	go func() { _ = grpcServer.Serve(grpcPort) }()
	t.Cleanup(grpcServer.Stop)
	for name, target := range map[string]string{
		"HTTPS to a gRPC server":          "https://" + grpcPort.Addr().String(),
		"an old version of TLS":           "https://" + serve(t, oldTLS, ok),
		"a certificate that Go refuses":   "https://" + serve(t, &tls.Config{Certificates: []tls.Certificate{garbled}}, ok),
		"a header over the probe's limit": "http://" + serve(t, nil, hugeHeader),
		"another protocol":                "http://" + serveRaw(t, otherProtocol),
		"a plaintext port that hangs up":  "https://" + serveRaw(t, dropsHandshakes),
		"no ALPN":                         "grpcs://" + serve(t, showing(cert), ok),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expect(t, liveness(t, target), probe.Unknown)
		})
	}
}

// A forwarder with nothing behind it accepts and hangs up. The error depends on a race, so each is tried often.
func TestLivenessBlamesAServerThatOnlyHangsUp(t *testing.T) {
	t.Parallel()
	config := showing(rig.NewCA(t).Agent(t, "api.example.com"))
	config.NextProtos = []string{"h2"}
	atOnce := serveRaw(t, func(net.Conn) {})
	afterReading := serveRaw(t, func(conn net.Conn) { readSome(conn) })
	afterHandshake := serveRaw(t, func(conn net.Conn) { _ = tls.Server(conn, config).Handshake() })
	targets := []string{"https://" + afterHandshake, "grpcs://" + afterHandshake}
	for _, scheme := range []string{"http://", "https://", "grpc://", "grpcs://"} {
		targets = append(targets, scheme+atOnce, scheme+afterReading)
	}
	for _, target := range targets {
		for range 30 {
			expect(t, liveness(t, target), probe.Unhealthy)
		}
	}
}
