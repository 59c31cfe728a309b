package cahttp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/issuer"
)

// maxQuote limits how many bytes of a server's text go into an error.
const maxQuote = 300

// ErrUnreachable means that a connection was refused or lost, so an immediate retry may succeed.
var ErrUnreachable = errors.New("unreachable")

// Secrets are the credentials that a client has sent. A server or a proxy may repeat them in an error.
type Secrets []string

// Quote makes a server's text safe to log: one short, printable line with the secrets removed.
func (s Secrets) Quote(text string) string {
	for _, secret := range s {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	isSeparator := func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }
	words := strings.FieldsFunc(strings.ToValidUTF8(text, " "), isSeparator)
	text = strings.Join(words, " ")
	if len(text) > maxQuote {
		text = strings.ToValidUTF8(text[:maxQuote], "") + "..."
	}
	return text
}

// NoReply explains why a request brought no usable response. Unless the caller gave up, that is a network.ServerError.
func (s Secrets) NoReply(err error) error {
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	return network.ServerError{Err: s.explainNoReply(err)}
}

func (s Secrets) explainNoReply(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, errOversized):
		return fmt.Errorf("%w; check that the address is the CA's", errOversized)
	case network.IsTimeout(err):
		return fmt.Errorf("no complete answer in time (the limit is %s); "+
			"check the server's health and the network path to it", Timeout)
	case untrusted:
		return fmt.Errorf("the server is not trusted: %s; the issuer's ca_file must hold "+
			"the CA of the server's own certificate, and that must name the host", s.Quote(err.Error()))
	case notTLS || errors.Is(err, http.ErrSchemeMismatch):
		return errors.New("the server does not speak TLS; check the address and its scheme")
	}
	return fmt.Errorf("%w: %s; check the address, and that the server is up", ErrUnreachable, s.Quote(err.Error()))
}

// NotJSON returns the error for a reply that cannot be decoded. It does not quote the
// reply, because a proxy's error page may repeat the request with its credentials.
func NotJSON(response *http.Response) error {
	return fmt.Errorf("the reply (status %d) is not the JSON expected; "+
		"check that the address is the CA's, and any proxy in between", response.StatusCode)
}

// RateLimited returns the error for status 429, with the wait that Retry-After asks for.
func RateLimited(response *http.Response) error {
	header := response.Header.Get("Retry-After")
	var after time.Duration
	const maxBits = 31 // more seconds could overflow a Duration
	if seconds, err := strconv.ParseUint(header, 10, maxBits); err == nil {
		after = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(header); err == nil {
		after = max(time.Until(at), 0).Round(time.Second)
	}
	when := "later"
	if after > 0 {
		when = "in " + after.String()
	}
	err := fmt.Errorf("rate-limited; try again %s, or raise the server's quota", when)
	return &issuer.RetryAfterError{Err: err, After: after}
}
