package probe

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe/grpchealth"
)

// failure says in plain words why a server gave no answer.
func (a *attempt) failure(err error) Result {
	c := a.checker
	at := c.Target.address
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	var cause string
	switch {
	case isLookup:
		cause = fmt.Sprintf("cannot resolve %s: %s", lookup.Name, lookup.Err)
	case network.IsTimeout(err):
		cause = at + " did not answer within " + c.Timeout.String()
		if c.ConnectTimeout > 0 {
			cause = at + " did not answer in time"
		}
	case errors.Is(err, syscall.ECONNREFUSED):
		cause = at + " refuses connections"
	case isUnverified:
		cause = a.explainCertificate(unverified)
	case isPlaintext(err):
		cause = "plaintext port: " + at + " does not speak TLS; use http:// or grpc://, or its TLS port"
	case network.IsAlert(err):
		cause = a.explainAlert(err)
	case !c.Target.secure && mayExpectTLS(err):
		cause = fmt.Sprintf("%s gave no usable answer (%.200v); if it expects TLS, use https:// or grpcs://", at, err)
	case network.IsGone(err) && a.certificateAsked:
		cause = fmt.Sprintf("%s asked for a client certificate, and later hung up without an answer (%v)", at, err)
	default:
		cause = fmt.Sprintf("%s gave no usable answer: %.200v", at, err)
	}
	if c.Liveness && !a.showsDeadServer(err) {
		return Resultf(Unknown, "%s", cause)
	}
	return Resultf(Unhealthy, "%s", cause)
}

// mayExpectTLS reports whether a plaintext request failed in a way that it would at a TLS port.
func mayExpectTLS(err error) bool {
	const quotedAlert = `"\x15\x03` // the start of a TLS alert, as net/http quotes a malformed response
	return network.IsGone(err) || errors.Is(err, grpchealth.ErrNotHTTP2) || strings.Contains(err.Error(), quotedAlert)
}

// isPlaintext reports whether a TLS handshake failed because the server does not speak TLS.
func isPlaintext(err error) bool {
	record, ok := errors.AsType[tls.RecordHeaderError](err)
	return ok && record.Conn != nil // set only if the first record was not TLS
}

func (a *attempt) explainCertificate(e *tls.CertificateVerificationError) string {
	at, leaf := a.checker.Target.address, e.UnverifiedCertificates[0]
	if _, ok := errors.AsType[x509.HostnameError](e.Err); ok {
		return fmt.Sprintf("wrong name: the certificate of %s is for %.400s, and not for %s; "+
			"name the right one with --server-name", at, namesOf(leaf), a.serverName())
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](e.Err); ok && invalid.Reason == x509.Expired {
		cert, whose := invalid.Cert, "the certificate of "+at
		if !cert.Equal(leaf) {
			whose = fmt.Sprintf("the CA certificate %.100q above %s", cert.Subject, at)
		}
		if time.Now().Before(cert.NotBefore) {
			start := cert.NotBefore.UTC().Format(time.RFC3339)
			return fmt.Sprintf("not yet valid: %s starts at %s; check both clocks", whose, start)
		}
		return fmt.Sprintf("expired: %s ended at %s; renew it", whose, cert.NotAfter.UTC().Format(time.RFC3339))
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](e.Err); ok {
		top := e.UnverifiedCertificates[len(e.UnverifiedCertificates)-1]
		return fmt.Sprintf("unknown CA: the certificate of %s comes from %.200q, which is not in %s; "+
			"name its CA with --ca-file", at, top.Issuer, a.checker.Credentials.caSource())
	}
	return fmt.Sprintf("the certificate of %s is not acceptable: %v", at, e.Err)
}

func namesOf(cert *x509.Certificate) string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return cmp.Or(strings.Join(names, ", "), "no DNS name or IP address")
}

func (a *attempt) explainAlert(err error) string {
	at, certFile := a.checker.Target.address, a.checker.Credentials.certSource()
	// crypto/tls exports no type for an alert that it received.
	alert := strings.TrimPrefix(err.Error(), "remote error: tls: ")
	// A server that has no certificate for the requested name sends one of these alerts.
	noCertificate := slices.Contains([]string{"unrecognized name", "internal error", "handshake failure"}, alert)
	switch {
	case a.certificateAsked && certFile == "":
		return fmt.Sprintf("client certificate required: %s asked for one (%s); "+
			"give --identity, or --cert-file and --key-file", at, alert)
	case a.certificateAsked:
		return fmt.Sprintf("client certificate refused: %s does not accept %s (%s); its log says why",
			at, certFile, alert)
	case noCertificate && net.ParseIP(a.serverName()) != nil:
		return fmt.Sprintf("server needs SNI: %s ended a handshake that named no host (%s); "+
			"give its name with --server-name", at, alert)
	case noCertificate:
		return fmt.Sprintf("%s ended the handshake (%s), as servers do that have no certificate for %s; "+
			"check --server-name", at, alert, a.serverName())
	}
	return fmt.Sprintf("%s ended the handshake: %s", at, alert)
}
