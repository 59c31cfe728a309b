package network

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
)

// Dial connects to the address, with TLS unless config is nil.
func Dial(ctx context.Context, address Address, config *tls.Config) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, address.Network, address.Addr)
	if err != nil || config == nil {
		return conn, err
	}
	return Handshake(ctx, conn, config)
}

// Handshake starts TLS on a connection, which it closes on failure. Unlike
// tls.Dial, it sends no server name that the config does not have.
func Handshake(ctx context.Context, conn net.Conn, config *tls.Config) (net.Conn, error) {
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

// IsGone reports whether nothing listens at the address, or the peer hung up without an answer.
func IsGone(err error) bool {
	causes := []error{
		io.EOF, io.ErrUnexpectedEOF,
		syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, syscall.EHOSTUNREACH,
	}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// IsAlert reports whether the peer sent a TLS alert, which is how a server refuses a client certificate.
func IsAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// IsTimeout reports whether the peer stayed silent until the deadline.
func IsTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
