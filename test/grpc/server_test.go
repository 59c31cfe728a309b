// Package grpc_test runs healthprobe against a real grpc-go server, and beside
// the real grpc-health-probe.
package grpc_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/healthcert/healthcert/test/rig"
)

// A server has the services "up", "down", "unsure", "slow" and "private".
type server struct {
	*health.Server
	grpc    *grpc.Server
	address string
}

func (s server) Check(ctx context.Context, r *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	switch r.GetService() {
	case "slow":
		<-ctx.Done()
		return nil, status.FromContextError(ctx.Err()).Err()
	case "private":
		if !slices.Equal(md.Get("authorization"), []string{"Bearer a:b"}) {
			return nil, status.Error(codes.Unauthenticated, "100% no token")
		}
	case "binary":
		if !slices.Equal(md.Get("x-bin"), []string{"é!"}) || md.Get("user-agent")[0][:4] != "mine" {
			return nil, status.Error(codes.InvalidArgument, "wrong headers")
		}
	default:
		return s.Server.Check(ctx, r)
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}

func listen(t testing.TB, s *grpc.Server, network, address string) {
	t.Helper()
	ln, err := net.Listen(network, address)
	rig.Must(t, err)
	go func() { _ = s.Serve(ln) }()
	t.Cleanup(s.Stop)
}

func serveAt(t testing.TB, network, address string, options ...grpc.ServerOption) server {
	t.Helper()
	s := server{health.NewServer(), grpc.NewServer(options...), address}
	s.SetServingStatus("up", healthpb.HealthCheckResponse_SERVING)
	s.SetServingStatus("down", healthpb.HealthCheckResponse_NOT_SERVING)
	s.SetServingStatus("unsure", healthpb.HealthCheckResponse_UNKNOWN)
	healthpb.RegisterHealthServer(s.grpc, s)
	listen(t, s.grpc, network, address)
	return s
}

func serve(t testing.TB, options ...grpc.ServerOption) server {
	t.Helper()
	return serveAt(t, "tcp", rig.Addr(t), options...)
}

// withTLS demands a client certificate from clientCA, unless that is nil.
func withTLS(cert rig.Cert, clientCA *x509.CertPool, maxVersion uint16) grpc.ServerOption {
	config := &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}, ClientCAs: clientCA, MaxVersion: maxVersion}
	if clientCA != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return grpc.Creds(credentials.NewTLS(config))
}

func expired(c *x509.Certificate) {
	c.NotBefore, c.NotAfter = time.Now().Add(-2*time.Hour), time.Now().Add(-time.Hour)
}

// linkNamed returns the path of a link to healthprobe with the given name.
func linkNamed(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(rig.Dir(t), name)
	rig.Must(t, os.Symlink(rig.Binary(t, "healthprobe"), path))
	return path
}
