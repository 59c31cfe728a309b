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

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

var (
	errDenied  = errors.New("denied")
	errRefused = errors.New("refused")
)

// fields is the JSON body of a request.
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
	Errors []string        `json:"errors"`
	Auth   *api.SecretAuth `json:"auth"`
	Data   struct {
		Certificate  string   `json:"certificate"`
		IssuingCA    string   `json:"issuing_ca"`
		CAChain      []string `json:"ca_chain"`
		CreationPath string   `json:"creation_path"`
		SecretID     string   `json:"secret_id"`
	} `json:"data"`
}

// send makes a request once.
func (s *session) send(ctx context.Context, r request) (reply, error) {
	s.secrets = append(s.secrets, r.token)
	answer, err := s.put(ctx, r)
	if err != nil {
		return reply{}, fmt.Errorf("%s: %w", r.path, err)
	}
	return answer, nil
}

func (s *session) put(ctx context.Context, r request) (reply, error) {
	put := s.client.NewRequest(http.MethodPut, "/v1/"+r.path)
	put.ClientToken = r.token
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
	if response != nil && cahttp.IsRedirect(response.Response) {
		return reply{}, fmt.Errorf("a redirect was not followed: %s; check api_addr on each Vault server",
			s.secrets.Quote(err.Error()))
	}
	return reply{}, s.noReply(err)
}

// noReply explains why a request got no response, and marks a lost connection as worth a retry.
func (s *session) noReply(err error) error {
	if refusal := s.clientCert.explainRefusal(err); refusal != nil {
		return network.ServerError{Err: refusal}
	}
	err = s.secrets.NoReply(err)
	if errors.Is(err, cahttp.ErrUnreachable) {
		return transient(err)
	}
	return err
}

func (s *session) read(r request, response *http.Response) (answer reply, err error) {
	status := response.StatusCode
	switch {
	case status == http.StatusNoContent:
		return answer, nil
	case status == http.StatusTooManyRequests:
		return answer, cahttp.RateLimited(response)
	case cahttp.IsRedirect(response):
		return answer, transient(errors.New("redirected twice, so no server is the active one; " +
			"check the cluster, and api_addr on each server"))
	}
	body, err := io.ReadAll(response.Body)
	if err != nil || json.Unmarshal(body, &answer) != nil {
		err = cahttp.NotJSON(response)
		if status >= http.StatusInternalServerError {
			err = transient(err) // a load balancer with no backend
		}
		return answer, err
	}
	if status == http.StatusOK {
		return answer, nil
	}
	return answer, s.explainStatus(r, status, answer.Errors)
}

// explainStatus returns the error for a reply that has a failing status, with Vault's own messages.
func (s *session) explainStatus(r request, status int, messages []string) error {
	message := cmp.Or(s.secrets.Quote(strings.Join(messages, "; ")), http.StatusText(status))
	switch {
	case status == http.StatusServiceUnavailable && strings.Contains(message, "sealed"):
		return transient(errors.New("sealed; nothing can be issued until an operator unseals it"))
	case status == http.StatusForbidden:
		return fmt.Errorf("%w: %s; %s", errDenied, message, r.ifDenied)
	case status == http.StatusNotFound:
		return fmt.Errorf("not found: %s; check mount and namespace", message)
	case status >= http.StatusInternalServerError || status == http.StatusPreconditionFailed:
		// Status 412 comes from a standby that is behind its leader.
		return transient(fmt.Errorf("failed with status %d: %s; see Vault's log", status, message))
	}
	return fmt.Errorf("%w: %s; %s", errRefused, message, r.ifRefused)
}
