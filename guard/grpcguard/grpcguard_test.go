package grpcguard_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/guard/grpcguard"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	check = "/grpc.health.v1.Health/Check"
	watch = "/grpc.health.v1.Health/Watch"
)

type fixture struct {
	ca      rig.Cert
	name    policy.Name
	config  guard.Config
	address string
	// seen has a line for each call that reached the application's own interceptors.
	seen rig.Buffer
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{ca: rig.NewCA(t), name: rig.Name(t, "orders", policy.Health)}
	s.config = guard.Config{CAFile: s.ca.CertFile, Allow: []policy.Name{s.name}, DenyFile: filepath.Join(t.TempDir(), "denied")}
	record := func(ctx context.Context, method string) {
		caller, _ := peer.FromContext(ctx)
		_, _ = s.seen.Write([]byte(caller.AuthInfo.(credentials.TLSInfo).State.VerifiedChains[0][0].Subject.CommonName + " " + method + "\n"))
	}
	base := &tls.Config{Certificates: []tls.Certificate{*s.ca.Agent(t, "server").TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: s.ca.Pool()}
	server, err := grpcguard.NewServer(s.config, base,
		grpc.Creds(insecure.NewCredentials()), // the guard must replace these
		// grpc-go runs these two ahead of all chained interceptors.
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			record(ctx, info.FullMethod)
			return next(ctx, request)
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			record(stream.Context(), info.FullMethod)
			return next(server, stream)
		}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(&healthpb.HealthCheckResponse{}) }),
	)
	rig.Must(t, err)
	healthpb.RegisterHealthServer(server, health.NewServer())
	// The application's own service, unary and streaming, borrows the health service's messages.
	orders := healthpb.Health_ServiceDesc
	orders.ServiceName = "shop.Orders"
	server.RegisterService(&orders, health.NewServer())
	reflection.Register(server)

	ln, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	s.address = ln.Addr().String()
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(server.Stop)
	return s
}

func (s *fixture) dial(t *testing.T, cert rig.Cert) *grpc.ClientConn {
	conn, err := grpc.NewClient(s.address, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(rig.TLSConfig(s.ca.Pool(), cert))))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// call sends an empty message to a method of any kind, and waits for the first answer.
func call(ctx context.Context, conn *grpc.ClientConn, method string) (grpc.ClientStream, error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(&healthpb.HealthCheckRequest{}) // RecvMsg has the status
	return stream, stream.RecvMsg(&healthpb.HealthCheckResponse{})
}

func code(t *testing.T, conn *grpc.ClientConn, method string) codes.Code {
	_, err := call(t.Context(), conn, method)
	return status.Code(err)
}

func TestAnIdentityReachesOnlyTheHealthService(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	identity, ordinary := s.dial(t, s.ca.Identity(t, s.name)), s.dial(t, s.ca.Agent(t, "client"))
	for _, method := range []string{
		"/shop.Orders/Check", "/shop.Orders/Watch", "/unknown.Service/Method",
		"/grpc.health.v1.Health/Other", "/grpc.health.v1.Health/Check/../../shop.Orders/Check",
	} {
		rig.Equal(t, code(t, identity, method), codes.PermissionDenied)
		rig.Equal(t, code(t, ordinary, method), codes.OK)
	}
	const reflect = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
	rig.Equal(t, code(t, identity, reflect), codes.PermissionDenied)
	rig.Equal(t, code(t, ordinary, reflect), codes.InvalidArgument) // the call got through, and the service rejected its empty message
	rig.Contains(t, s.seen.String(), "client /shop.Orders/Watch", "client "+reflect)
	rig.Lacks(t, s.seen.String(), policy.CommonName)

	for _, method := range []string{check, watch, "/grpc.health.v1.Health/List"} {
		rig.Equal(t, code(t, identity, method), codes.OK)
		rig.Equal(t, code(t, ordinary, method), codes.OK)
		rig.Contains(t, s.seen.String(), policy.CommonName+" "+method)
	}
}

func TestOtherCertificatesFailTheHandshake(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	stranger := rig.NewCA(t)
	for _, cert := range []rig.Cert{{}, stranger.Agent(t, "client"), stranger.Identity(t, s.name), s.ca.Identity(t, rig.Name(t, "other", policy.Health))} {
		rig.Equal(t, code(t, s.dial(t, cert), check), codes.Unavailable)
	}
	rig.Equal(t, s.seen.String(), "")

	identity := s.ca.Delegate(t, "orders").Identity(t, s.name)
	rig.Command(rig.Peer(t, "grpc-health-probe"), "-addr", s.address, "-connect-timeout=60s", "-rpc-timeout=60s",
		"-tls", "-tls-ca-cert", s.ca.CertFile, "-tls-client-cert", identity.CertFile, "-tls-client-key", identity.KeyFile).Exits(t, 0, "SERVING")

	_, err := grpcguard.NewServer(guard.Config{}, nil)
	rig.Fails(t, err, "CAFile is required")
}

func TestAnOpenWatchEndsWhenItsIdentityIsNoLongerValid(t *testing.T) {
	t.Parallel()
	for cause, lifetime := range map[string]time.Duration{"revoked": time.Hour, "expired": 8 * time.Second} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := newFixture(t)
			ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
			defer cancel()
			identity := s.ca.Identity(t, s.name, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(lifetime) })
			conn := s.dial(t, identity)
			stream, err := call(ctx, conn, watch)
			rig.Must(t, err)
			if cause == "revoked" {
				rig.Write(t, s.config.DenyFile, string(revocation.SerialOf(identity.Leaf())))
			}
			rig.Fails(t, stream.RecvMsg(&healthpb.HealthCheckResponse{}), "Unauthenticated", cause)
			rig.Equal(t, code(t, conn, check), codes.Unauthenticated)
			rig.Equal(t, code(t, s.dial(t, s.ca.Identity(t, s.name)), check), codes.OK)
		})
	}
}
