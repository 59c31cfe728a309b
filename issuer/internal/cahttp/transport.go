// Package cahttp is what the clients of remote CAs share: a transport that
// bounds every reply in time and size, and errors that carry no secret.
package cahttp

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// Timeout bounds one request, from the dial to the last byte of its reply.
	Timeout = 10 * time.Second
	// MaxReply is some hundred times a reply with a chain in it.
	MaxReply readfile.Limit = 1 << 20

	maxHeader = 64 << 10
	// dialTimeout is short of Timeout, so that a name's dead address leaves time for its next.
	dialTimeout = 8 * time.Second
)

var errOversized = fmt.Errorf("the reply is over the limit of %s", MaxReply)

// NewTransport trusts the roots in caFile, or the system's for "".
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
		DialContext:            (&net.Dialer{Timeout: dialTimeout}).DialContext,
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
	case ctx.Err() != nil: // a server may answer our hanging up by ending its reply cleanly
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case readfile.Limit(len(body)) > MaxReply:
		return nil, errOversized
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
