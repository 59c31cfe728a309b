//go:build bench

package bench_test

import (
	"crypto/tls"
	"net"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/healthcert/healthcert/test/rig"
)

func BenchmarkProbe(b *testing.B) {
	n, floor := rig.StartNode(b, rig.NomadOptions{}), filepath.Join(b.TempDir(), "floor")
	rig.Command("go", "build", "-o", floor, "./testdata/floor").With("CGO_ENABLED=0").Must(b)
	file := func(name string) string { return filepath.Join(n.Identity, name) }
	compare(b, "ms", 500,
		runTime(b, "healthprobe", always(n.Probe(b))),
		runTime(b, "floor", always(rig.Command(floor, n.Identity, n.GateAddress))),
		runTime(b, "curl", always(rig.Command(rig.Peer(b, "curl"), "--silent", "--fail",
			"--cacert", file("ca.pem"), "--cert", file("cert.pem"), "--key", file("key.pem"), "https://"+n.GateAddress+"/v1/agent/health"))),
	)
}

func BenchmarkProbeGRPC(b *testing.B) {
	ca, address := rig.NewCA(b), rig.Addr(b)
	client := ca.Agent(b, "client")
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*ca.Agent(b, "server").TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool(),
	})))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	ln, err := net.Listen("tcp", address)
	rig.Must(b, err)
	go func() { _ = server.Serve(ln) }()
	defer server.Stop()
	compare(b, "ms", 500,
		runTime(b, "healthprobe", always(rig.Program(b, "healthprobe", "check",
			"--ca-file", ca.CertFile, "--cert-file", client.CertFile, "--key-file", client.KeyFile, "grpcs://"+address))),
		runTime(b, "grpc-health-probe", always(rig.Command(rig.Peer(b, "grpc-health-probe"), "-addr", address,
			"-tls", "-tls-ca-cert", ca.CertFile, "-tls-client-cert", client.CertFile, "-tls-client-key", client.KeyFile))),
	)
}
