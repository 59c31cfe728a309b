package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

// These retries last long enough for a cluster to change its leader. The
// caller's own backoff handles longer outages.
const (
	attempts   = 4
	firstPause = 500 * time.Millisecond
)

var (
	errDenied  = errors.New("denied")
	errRefused = errors.New("refused")
)

type fields map[string]string

type request struct {
	path  string
	token string
	body  fields
	// ifDenied and ifRefused are the advice in the error for status 403, and for any other 4xx.
	ifDenied, ifRefused string
}

// A reply has the parts of Vault's answers that are used here.
type reply struct {
	Errors []string `json:"errors"`
	Auth   struct {
		ClientToken string `json:"client_token"`
	} `json:"auth"`
	Data struct {
		Certificate  string   `json:"certificate"`
		IssuingCA    string   `json:"issuing_ca"`
		CAChain      []string `json:"ca_chain"`
		CreationPath string   `json:"creation_path"`
		SecretID     string   `json:"secret_id"`
	} `json:"data"`
}

// A transientError is one that may go away once the cluster has a new leader.
type transientError struct{ error }

// send makes a request, and retries it after a transientError. Each attempt starts
// from the configured address, whereas the Vault client's own retries would keep
// going to a dead leader that a standby had redirected it to.
func (s *session) send(ctx context.Context, r request) (reply, error) {
	s.secrets = append(s.secrets, r.token)
	s.client.SetToken(r.token)
	for attempt := 0; ; attempt++ {
		answer, err := s.attempt(ctx, r)
		if err == nil {
			return answer, nil
		}
		if _, transient := errors.AsType[transientError](err); transient && attempt+1 < attempts {
			s.transport.CloseIdleConnections() // so that a load balancer chooses again
			select {
			case <-time.After(firstPause << attempt):
				continue
			case <-ctx.Done():
			}
		}
		return reply{}, fmt.Errorf("%s: %w", r.path, err)
	}
}

func (s *session) attempt(ctx context.Context, r request) (reply, error) {
	put := s.client.NewRequest(http.MethodPut, "/v1/"+r.path)
	if err := put.SetJSONBody(r.body); err != nil {
		return reply{}, err
	}
	//nolint:staticcheck // Of its successors, Write hides Retry-After, and WriteRaw drops the body at a redirect.
	response, err := s.client.RawRequestWithContext(ctx, put)
	if response != nil {
		defer response.Body.Close()
	}
	if _, answered := errors.AsType[*api.ResponseError](err); err == nil || answered {
		return s.read(r, response.Response)
	}
	if response != nil && response.StatusCode/100 == 3 {
		return reply{}, fmt.Errorf("a redirect was not followed: %s; check api_addr on each Vault server", s.secrets.Quote(err.Error()))
	}
	err = s.secrets.NoReply(err)
	if errors.Is(err, cahttp.ErrUnreachable) {
		err = transientError{err}
	}
	return reply{}, err
}

func (s *session) read(r request, response *http.Response) (answer reply, err error) {
	status := response.StatusCode
	switch {
	case status == http.StatusNoContent:
		return answer, nil
	case status == http.StatusTooManyRequests:
		return answer, cahttp.RateLimited(response)
	case status/100 == 3:
		return answer, transientError{errors.New("redirected twice, so no server is the active one; check the cluster, and api_addr on each server")}
	}
	body, err := io.ReadAll(response.Body)
	if err != nil || json.Unmarshal(body, &answer) != nil {
		if err = cahttp.NotJSON(response); status >= http.StatusInternalServerError {
			err = transientError{err} // a load balancer with no backend
		}
		return answer, err
	}
	message := cmp.Or(s.secrets.Quote(strings.Join(answer.Errors, "; ")), http.StatusText(status))
	switch {
	case status == http.StatusOK:
		return answer, nil
	case status == http.StatusServiceUnavailable && strings.Contains(message, "sealed"):
		return answer, errors.New("sealed; nothing can be issued until an operator unseals it")
	case status == http.StatusForbidden:
		return answer, fmt.Errorf("%w: %s; %s", errDenied, message, r.ifDenied)
	case status == http.StatusNotFound:
		return answer, fmt.Errorf("not found: %s; check mount and namespace", message)
	case status >= http.StatusInternalServerError || status == http.StatusPreconditionFailed: // 412 comes from a standby that is behind its leader
		return answer, transientError{fmt.Errorf("failed with status %d: %s; see Vault's log", status, message)}
	}
	return answer, fmt.Errorf("%w: %s; %s", errRefused, message, r.ifRefused)
}
