// Package cahttp holds what the Vault and step-ca issuers share: a transport that
// limits the time and size of every reply, and errors that contain no secret.
package cahttp

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// Timeout bounds one request, from the dial to the last byte of its reply.
	Timeout = 10 * time.Second
	// MaxReply limits a reply's body. One with a certificate chain is a few KiB.
	MaxReply readfile.Limit = 1 << 20

	maxHeader = 64 << 10
)

var errOversized = fmt.Errorf("the reply is over the limit of %s", MaxReply)

// NewTransport returns a transport that trusts the roots in caFile, or the system's if caFile is empty.
func NewTransport(caFile string) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		roots, err := pemfile.ReadRoots(caFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = roots.Pool()
	}
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    Timeout,
		MaxResponseHeaderBytes: maxHeader,
	}, nil
}

// Bounded returns a RoundTripper that reads each reply to its end before it
// returns, and fails if that takes longer than Timeout or more than MaxReply bytes.
func Bounded(next http.RoundTripper) http.RoundTripper { return bounded{next} }

type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(request.Context(), Timeout)
	defer cancel()
	response, err := b.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, int64(MaxReply)+1))
	switch {
	case ctx.Err() != nil: // checked first: when we hang up, a server may end its partial reply without an error
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case readfile.Limit(len(body)) > MaxReply:
		return nil, errOversized
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// IsRedirect reports whether a response has a 3xx status.
func IsRedirect(response *http.Response) bool {
	return response.StatusCode >= http.StatusMultipleChoices && response.StatusCode < http.StatusBadRequest
}
