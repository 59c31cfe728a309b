// Package grpcguard is package guard for gRPC: a confined identity may call
// grpc.health.v1.Health and no other service. It is a package of its own so
// that HTTP servers need not link gRPC. Package [guard] says who gets in, and what
// changes for ordinary clients.
//
// The identity may call Check, List and Watch. Any other call gets PermissionDenied, whether it is
// unary, a stream, reflection or unknown. Once the identity has expired or been revoked,
// its calls get Unauthenticated, and an open Watch ends with that code.
//
// To probe such a server:
//
//	healthprobe check --identity DIR --server-name NAME grpcs://HOST:PORT
package grpcguard

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/guard/internal/selfgate"
)

// NewServer is grpc.NewServer with TLS from base, which still verifies
// ordinary clients. The identities in c may also connect, and call the health service.
// It makes the server itself, so that the credentials cannot be used without
// the check of each call. Register a health service on it as usual.
//
// The check comes before every interceptor, and before a message is read. It
// is a grpc.InTapHandle, and a server can have only one, so another in options
// causes a panic. Any grpc.Creds in options is replaced.
//
// Run the server with Serve. Its ServeHTTP method bypasses both the credentials and the check.
func NewServer(c guard.Config, base *tls.Config, options ...grpc.ServerOption) (*grpc.Server, error) {
	gate, err := selfgate.New(selfgate.Config(c))
	if err != nil {
		return nil, err
	}
	g := guarded{credentials.NewTLS(gate.AllowConfined(base)), gate}
	own := []grpc.ServerOption{
		grpc.Creds(g),
		grpc.InTapHandle(g.admitCall),
		grpc.ChainStreamInterceptor(g.recheckStream),
	}
	return grpc.NewServer(slices.Concat(options, own)...), nil
}

// guarded is the server's TLS credentials, and holds the checks of each call.
type guarded struct {
	credentials.TransportCredentials
	gate *selfgate.Gate
}

func (g guarded) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, auth, err := g.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	info := auth.(credentials.TLSInfo) // from NewTLS
	info.State, err = g.gate.WithVerifiedChains(info.State)
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, info, nil
}

func (g guarded) Clone() credentials.TransportCredentials {
	return guarded{g.TransportCredentials.Clone(), g.gate}
}

// confinedChainKey is the context key for a confined caller's certificates.
type confinedChainKey struct{}

func (g guarded) admitCall(ctx context.Context, call *tap.Info) (context.Context, error) {
	caller, _ := peer.FromContext(ctx)
	if caller == nil {
		return ctx, status.Error(codes.Unauthenticated, "guard: the caller is unknown")
	}
	chain := caller.AuthInfo.(credentials.TLSInfo).State.PeerCertificates // from ServerHandshake
	if !selfgate.IsConfined(chain) {
		return ctx, nil
	}
	switch call.FullMethodName {
	case "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/List", "/grpc.health.v1.Health/Watch":
		return context.WithValue(ctx, confinedChainKey{}, chain), g.admit(chain)
	}
	return ctx, status.Error(codes.PermissionDenied, "a confined identity may call only grpc.health.v1.Health")
}

func (g guarded) admit(chain []*x509.Certificate) error {
	if err := g.gate.Admit(chain); err != nil {
		return status.Error(codes.Unauthenticated, err.Error())
	}
	return nil
}

// recheckStream ends a Watch when its identity expires or is revoked.
func (g guarded) recheckStream(
	server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	chain, confined := stream.Context().Value(confinedChainKey{}).([]*x509.Certificate)
	if !confined {
		return handler(server, stream)
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	go func() { cancel(g.awaitRefusal(ctx, chain)) }()
	err := handler(server, recheckedStream{stream, ctx})
	if cause := context.Cause(ctx); status.Code(cause) == codes.Unauthenticated {
		return cause
	}
	return err
}

// awaitRefusal returns the reason once the chain is no longer admitted, or nil once ctx has ended.
func (g guarded) awaitRefusal(ctx context.Context, chain []*x509.Certificate) error {
	ticks := time.Tick(selfgate.RecheckInterval)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		if err := g.admit(chain); err != nil {
			return err
		}
	}
}

type recheckedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s recheckedStream) Context() context.Context { return s.ctx }

// SendMsg stops a handler that does not watch its context.
func (s recheckedStream) SendMsg(message any) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}
