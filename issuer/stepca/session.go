package stepca

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/healthcert/healthcert/internal/network/serverurl"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

const (
	signPath         = "/1.0/sign"
	revokePath       = "/1.0/revoke"
	provisionersPath = "/1.0/provisioners"
)

// A session is the connection and the secrets of one call.
type session struct {
	Issuer
	client  *http.Client
	secrets cahttp.Secrets
}

// call runs work with a connection and the provisioner's credential.
func (i Issuer) call(ctx context.Context, work func(*session, credential) error) (err error) {
	if err := serverurl.Check(i.URL, "https"); err != nil {
		return fmt.Errorf("step-ca's url is wrong: %w", err)
	}
	i.URL = strings.TrimRight(i.URL, "/")
	defer func() {
		if err != nil {
			err = fmt.Errorf("step-ca at %s: %w", i.URL, err)
		}
	}()
	transport, err := cahttp.NewTransport(i.CAFile)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	s := &session{Issuer: i, client: cahttp.NewClient(transport)}
	c, err := s.credential(ctx)
	if err != nil {
		return err
	}
	return work(s, c)
}

// post sends JSON and reads JSON. The fix is what to do if step-ca refuses.
func (s *session) post(ctx context.Context, path string, request, reply any, fix string) error {
	body, err := json.Marshal(request)
	if err == nil {
		err = s.exchange(ctx, http.MethodPost, path, body, reply, fix)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (s *session) exchange(ctx context.Context, method, path string, body []byte, reply any, fix string) error {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return s.secrets.NoReply(err)
	}
	defer response.Body.Close()
	var failure struct {
		Message string `json:"message"`
	}
	status := response.StatusCode
	if status == http.StatusTooManyRequests {
		return cahttp.RateLimited(response)
	} else if status/100 != 2 {
		reply = &failure
	}
	if body, err := io.ReadAll(response.Body); err != nil || json.Unmarshal(body, reply) != nil {
		return cahttp.NotJSON(response)
	}
	words := strings.TrimSuffix(cmp.Or(s.secrets.Quote(failure.Message), http.StatusText(status)), ".")
	switch {
	case status/100 == 2:
		return nil
	case status == http.StatusUnauthorized:
		return fmt.Errorf("denied: %s; check that the provisioner %q exists and accepts this credential, that the url's host is one of step-ca's dnsNames, and both clocks", words, s.Provisioner)
	case status/100 == 4:
		return fmt.Errorf("refused: %s; %s", words, fix)
	}
	return fmt.Errorf("failed with status %d: %s; see step-ca's log", status, words)
}
