// Package protocol is what the gate and its callers agree on: how an agent's
// certificate is recognised, and how the gate labels its answers.
//
// These are the gate's answers:
//
//	status         Healthgate-Result  when
//	the agent's    agent              the agent answered; the body is the agent's too
//	502            agent-down         the agent refused the connection, or showed an expired certificate
//	504            agent-timeout      the agent was silent for agent.timeout
//	503            gate-error         TLS toward the agent failed; the agent hung up, as it does at its
//	                                  connection limit; or the gate was paused or has a fault of its own
//	403            refused            another path, or a certificate that has lapsed since the handshake
//	405            refused            a method other than GET and HEAD
//	400            refused            another query
//	400, 431, 501  no header          a request that net/http cannot parse, or whose header is too large
package protocol

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// ResultHeader carries a Result on the gate's answers.
const ResultHeader = "Healthgate-Result"

// AgentHeader carries the address at which the gate asked the agent, as IP:PORT.
const AgentHeader = "Healthgate-Agent"

// AgentFileHeader carries the end of the certificate in the agent's file, in RFC 3339. Nomad may have loaded another.
// The heartbeat compares the two to notice a renewed certificate that Nomad has not loaded.
const AgentFileHeader = "Healthgate-Agent-File-Ends"

// A Result says who an answer from the gate comes from.
type Result string

// The results.
const (
	FromAgent    Result = "agent" // the status and the body are the agent's own
	AgentDown    Result = "agent-down"
	AgentTimeout Result = "agent-timeout"
	GateError    Result = "gate-error" // a fault of the gate's, which says nothing about the agent
	Refused      Result = "refused"
)

// ResultOf returns the label on an answer, or "" if it has none.
func ResultOf(header http.Header) Result { return Result(header.Get(ResultHeader)) }

// VerifyAgent accepts a chain, leaf first, if it is a server certificate for one of names.
func VerifyAgent(chain []*x509.Certificate, roots *x509.CertPool, names []string) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: pemfile.Pool(chain[1:]...)}
	if _, err := chain[0].Verify(options); err != nil {
		// crypto/x509's error for an expiry quotes the time, so it would be logged again at every reload.
		return cmp.Or(policy.Verified{Chain: chain}.ValidAt(time.Now()), err)
	}
	return CheckAgentName(chain[0], names)
}

// CheckAgentName accepts a certificate that has one of names, whoever signed it.
func CheckAgentName(leaf *x509.Certificate, names []string) error {
	if !slices.ContainsFunc(names, func(name string) bool { return leaf.VerifyHostname(name) == nil }) {
		return fmt.Errorf("the certificate is for %q, and not for any of %q", leaf.DNSNames, names)
	}
	return nil
}

// ErrExpired is wrapped by CheckNotExpired's error.
var ErrExpired = errors.New("its certificate has expired")

// CheckNotExpired refuses a server whose own certificate has expired.
func CheckNotExpired(state tls.ConnectionState) error {
	if end := state.PeerCertificates[0].NotAfter; time.Now().After(end) {
		return fmt.Errorf("%w, at %s", ErrExpired, end.UTC().Format(time.RFC3339))
	}
	return nil
}

// AgentTLS returns the config for a connection to an agent, or to a gate, which
// has the agent's certificate. The zero Pair presents no certificate.
func AgentTLS(pair pemfile.Pair, roots *x509.CertPool, names []string) *tls.Config {
	config := &tls.Config{
		// crypto/tls can check only one name and an agent has either of two, so VerifyConnection does it all.
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := cmp.Or(CheckNotExpired(state), VerifyAgent(state.PeerCertificates, roots, names)); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
	if pair.Key != nil {
		config.GetClientCertificate = pair.Present()
	}
	return config
}
