package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe/grpchealth"
)

// mayBeOurSettings reports whether a failure could come from the probe's own flags or files while the server is
// well. Every replica has the same settings, so a liveness check that failed for this would restart them all.
func (a *attempt) mayBeOurSettings(err error) bool {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return true
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return !showsExpired(unverified.UnverifiedCertificates[0])
	}
	if network.IsTimeout(err) || errors.Is(err, syscall.ECONNREFUSED) {
		return false
	}
	// In TLS 1.3 a refusal comes after the handshake, and the hang-up that follows it may reach us first.
	return a.certificateAsked || network.IsAlert(err) || isPlaintext(err) || errors.Is(err, grpchealth.ErrNotHTTP2) ||
		!a.checker.Target.secure && a.checker.Target.speaksTLS()
}

// showsExpired reports whether the server's own certificate has ended, which a restart may mend.
func showsExpired(leaf *x509.Certificate) bool { return time.Now().After(leaf.NotAfter) }

// speaksTLS reports whether the target answers a TLS handshake.
func (t Target) speaksTLS() bool {
	ctx, cancel := context.WithTimeout(context.Background(), FallbackTimeout)
	defer cancel()
	conn, err := t.dial(ctx, &tls.Config{ServerName: t.hostname(), RootCAs: x509.NewCertPool(), NextProtos: []string{"h2", "http/1.1"}})
	if err == nil {
		_ = conn.Close()
	}
	_, showedCertificate := errors.AsType[*tls.CertificateVerificationError](err) // we trust none
	return showedCertificate || network.IsAlert(err)
}
