package stepca

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/smallstep/certificates/ca"
	"github.com/smallstep/certificates/errs"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

const (
	apiPrefix        = "/1.0"
	signPath         = apiPrefix + "/sign"
	revokePath       = apiPrefix + "/revoke"
	provisionersPath = apiPrefix + "/provisioners"
)

// A session holds the client and the secrets of one call to Sign or Revoke.
type session struct {
	Issuer
	client    *ca.Client
	transport *transport
	secrets   cahttp.Secrets
}

// call opens a session, loads the provisioner's credential, and runs work with both.
func (i Issuer) call(ctx context.Context, work func(*session, credential) error) error {
	if err := network.CheckServerURL(i.URL, "https"); err != nil {
		return fmt.Errorf("step-ca's url is wrong: %w", err)
	}
	i.URL = strings.TrimRight(i.URL, "/")
	if err := i.runSession(ctx, work); err != nil {
		return fmt.Errorf("step-ca at %s: %w", i.URL, err)
	}
	return nil
}

// runSession tries each server behind the URL until work succeeds or fails for a reason that is not the server's.
func (i Issuer) runSession(ctx context.Context, work func(*session, credential) error) error {
	base, err := url.Parse(i.URL + apiPrefix)
	if err != nil {
		return err
	}
	connections, err := cahttp.NewTransport(i.CAFile)
	if err != nil {
		return err
	}
	defer connections.CloseIdleConnections()
	s := &session{Issuer: i, transport: &transport{base: base, next: cahttp.Bounded(connections)}}
	// The empty certificate replaces any identity that NewClient finds in $STEPPATH.
	s.client, err = ca.NewClient(i.URL, ca.WithTransport(s.transport), ca.WithCertificate(tls.Certificate{}))
	if err != nil {
		return err
	}
	return network.NewFailover(connections).Try(ctx, func() error {
		c, err := s.credential(ctx)
		if err != nil {
			return err
		}
		return work(s, c)
	})
}

// explain replaces an error of the ca client, which may quote a token, with one
// that names the cause and the next step. fix is that step if step-ca refused the request.
func (s *session) explain(err error, fix string) error {
	response := s.transport.lastResponse
	if response == nil {
		return s.secrets.NoReply(cmp.Or(s.transport.lastErr, err))
	}
	err = s.explainReply(response, err, fix)
	if response.StatusCode >= http.StatusInternalServerError {
		return network.ServerError{Err: err}
	}
	return err
}

func (s *session) explainReply(response *http.Response, err error, fix string) error {
	status := response.StatusCode
	if status == http.StatusTooManyRequests {
		return cahttp.RateLimited(response)
	}
	failure, decoded := errors.AsType[*errs.Error](err)
	if !decoded || status < http.StatusBadRequest {
		return cahttp.NotJSON(response)
	}
	message := strings.TrimSuffix(cmp.Or(s.secrets.Quote(failure.Message()), http.StatusText(status)), ".")
	switch {
	case status == http.StatusUnauthorized:
		return fmt.Errorf("denied: %s; check that the provisioner %q exists and accepts this credential, "+
			"that the url's host is one of step-ca's dnsNames, and both clocks", message, s.Provisioner)
	case status < http.StatusInternalServerError:
		return fmt.Errorf("refused: %s; %s", message, fix)
	}
	return fmt.Errorf("failed with status %d: %s; see step-ca's log", status, message)
}
