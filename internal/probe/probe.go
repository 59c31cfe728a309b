package probe

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/network"
)

const (
	// DefaultTimeout is a second longer than the gate waits for the agent.
	DefaultTimeout = 7 * time.Second
	// FallbackTimeout bounds each extra connection that follows a failed check. It comes on top of the timeout.
	FallbackTimeout = time.Second
)

// A Checker says what to check and how.
type Checker struct {
	Target      Target
	Credentials Credentials
	// ServerName replaces the name that the target's certificate must have. It
	// is sent as SNI, and as the host of the request.
	ServerName string
	SkipVerify bool
	// Header and the lines of HeaderFile go with each request.
	Header     http.Header
	HeaderFile string
	// Service is the gRPC service to ask about. The empty one is the whole server.
	Service string
	// Expect says which answers of an http or https target are healthy.
	Expect  Expectation
	Timeout time.Duration
	// Liveness counts any answer as healthy, and asks an agent in a way that does not involve its leader.
	Liveness bool
	// Fallback is the agent's own address, tried when the outcome is Unknown.
	Fallback string

	// The fields below make a check behave as grpc_health_probe does.

	// ConnectTimeout, if set, bounds connecting, and Timeout then starts afresh.
	ConnectTimeout time.Duration
	Gzip           bool
	// PresentExpired leaves it to the server to refuse an expired certificate.
	PresentExpired bool
	// AllowNoALPN speaks HTTP/2 to a server that chose no protocol in the TLS handshake.
	AllowNoALPN bool
}

// Check asks once.
func (c *Checker) Check() Result {
	s := NewSession(*c, nil)
	defer s.Close()
	return s.Check()
}

var errGateCredentials = errors.New("a gate needs --identity DIR, or --ca-file, --cert-file and --key-file")

func (c *Checker) lacksGateCredentials() bool {
	return c.Target.IsGate() && (c.Credentials.CAFile == "" || c.Credentials.CertFile == "")
}

// Validate refuses settings that cannot work or would be ignored. Its errors
// name healthprobe's flags.
func (c *Checker) Validate() error {
	isGate := c.Target.IsGate()
	hasTLSFlags := c.Credentials != Credentials{} || c.ServerName != "" || c.SkipVerify
	switch {
	case c.Timeout <= 0:
		return errors.New("--timeout must be above zero")
	case (c.Credentials.CertFile == "") != (c.Credentials.KeyFile == ""):
		return errors.New("--cert-file and --key-file go together")
	case c.lacksGateCredentials():
		return errGateCredentials
	case c.Fallback != "" && !network.IsRemote(c.Fallback):
		return fmt.Errorf("--fallback %q is not HOST:PORT", c.Fallback)
	case strings.ContainsFunc(c.ServerName, isBlankOrControl):
		return fmt.Errorf("--server-name %q is not a host name", c.ServerName)
	case c.Service != "" && c.Target.scheme != grpcScheme:
		return errors.New("--service is for grpcs:// and grpc:// targets")
	case isGate && c.SkipVerify:
		return errors.New("a gate is always verified; leave out --insecure-skip-verify")
	case isGate && (len(c.Header) > 0 || c.HeaderFile != ""):
		return errors.New("a gate passes on no header; leave out --header and --header-file")
	case !c.Target.secure && hasTLSFlags:
		return errors.New("the target is plaintext, so the TLS flags would do nothing; " +
			"use https:// or grpcs://, or leave them out")
	}
	return c.validateExpectation()
}

func (c *Checker) validateExpectation() error {
	switch {
	case !c.Expect.isSet():
		return nil
	case c.Target.scheme != httpScheme:
		return errors.New("--expect-status and --expect-body are for https:// and http:// targets; leave them out")
	case c.Liveness:
		return errors.New("--liveness takes any answer, so it would ignore --expect-status and --expect-body; " +
			"give one or the other, or give a relay --liveness-path")
	}
	return nil
}
