package probe

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/healthcert/healthcert/internal/network/httpclient"
)

// A link is an open connection to the target: a gate, an HTTP server or a gRPC server.
type link interface {
	// ask makes one check. An error means that the connection failed, and the
	// result then describes the failure.
	ask(ctx context.Context) (result Result, reusable bool, err error)
	Close()
}

// clientOn returns an HTTP client that uses conn and never dials another, so
// that the session decides when to connect again.
func clientOn(conn net.Conn) httpclient.Client {
	var used atomic.Bool
	return httpclient.New(func(context.Context) (net.Conn, error) {
		if used.Swap(true) {
			return nil, net.ErrClosed
		}
		return conn, nil
	})
}
