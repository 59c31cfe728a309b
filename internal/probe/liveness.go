package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
)

// showsDeadServer reports whether a failure is one that a restart of the server may fix. Any other
// could come from the probe's own flags, files or host while the server is well. Every replica has
// the same settings, so a liveness check that failed for such a reason would restart them all.
func (a *attempt) showsDeadServer(err error) bool {
	_, isLookup := errors.AsType[*net.DNSError](err)
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isLookup:
		return false
	case isUnverified:
		return time.Now().After(unverified.UnverifiedCertificates[0].NotAfter)
	case network.IsTimeout(err), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.EHOSTUNREACH):
		return true
	case !network.IsGone(err):
		return false
	// In TLS 1.3 a refusal comes after the handshake, and the hang-up that follows it may reach us first.
	case a.certificateAsked:
		return false
	// A server may also hang up on the wrong protocol, or on a name that it does not serve.
	// So it counts as dead only if it does not answer in another protocol either.
	case !a.checker.Target.secure:
		return !a.checker.Target.answersTLS()
	case a.isConnected: // a gRPC server hangs up on a client that has not offered HTTP/2
		//nolint:gosec // we send it nothing of ours, and believe nothing that it says
		http2 := &tls.Config{ServerName: a.checker.Target.hostname(), NextProtos: []string{"h2"}, InsecureSkipVerify: true}
		return !a.checker.Target.answersHTTP(http2)
	}
	return !a.checker.Target.answersHTTP(nil)
}

// answersTLS reports whether the target answers a TLS handshake.
func (t Target) answersTLS() bool {
	ctx, cancel := context.WithTimeout(context.Background(), FallbackTimeout)
	defer cancel()
	config := &tls.Config{ServerName: t.hostname(), RootCAs: x509.NewCertPool(), NextProtos: []string{"h2", "http/1.1"}}
	conn, err := t.dial(ctx, config)
	if err == nil {
		_ = conn.Close()
	}
	_, showedCertificate := errors.AsType[*tls.CertificateVerificationError](err) // the config trusts no CA
	return showedCertificate || network.IsAlert(err)
}

// answersHTTP reports whether the target sends at least one byte in answer to a bare HTTP request.
// The request is sent in plaintext if config is nil.
func (t Target) answersHTTP(config *tls.Config) bool {
	ctx, cancel := context.WithTimeout(context.Background(), FallbackTimeout)
	defer cancel()
	conn, err := t.dial(ctx, config)
	if err != nil {
		return false
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline) // a failure of either call shows in the read
	_, _ = io.WriteString(conn, "OPTIONS * HTTP/1.0\r\n\r\n")
	n, _ := conn.Read(make([]byte, 1))
	return n > 0
}
