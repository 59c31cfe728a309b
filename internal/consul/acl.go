package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"
)

// A Permission is one right under Consul's ACLs, such as {"service", "nomad", "write"}.
type Permission struct{ Resource, Segment, Access string }

// Allows reports whether the token has all of the permissions, and changes nothing. It uses the
// route of Consul's web interface, which Consul does not promise to keep.
func (c *Client) Allows(ctx context.Context, permissions ...Permission) (bool, error) {
	body, err := json.Marshal(permissions)
	if err != nil {
		return false, err
	}
	url := c.config.Scheme + "://" + c.config.Address + c.config.PathPrefix + "/v1/internal/acl/authorize"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	response, err := c.config.HttpClient.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return false, api.StatusError{Code: response.StatusCode, Body: http.StatusText(response.StatusCode)}
	}
	type answer struct{ Allow bool }
	var answers []answer
	err = json.NewDecoder(response.Body).Decode(&answers)
	return len(answers) == len(permissions) && !slices.Contains(answers, answer{Allow: false}), err
}

// ServersRefuseToken returns the refusal, if Consul's servers refuse the client's token. The
// agent's own answers do not show that, since it remembers a deleted token for a while.
func (c *Client) ServersRefuseToken(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, serversTimeout)
	defer cancel()
	options := query(ctx)
	options.AllowStale = true
	// Any read from the catalog would do. This one has next to nothing to list.
	_, _, err := c.api.Health().Node(CheckPrefix+"no-node", options)
	if StatusOf(err) == http.StatusForbidden {
		return fmt.Errorf("Consul's servers refuse the token: %w", err)
	}
	return nil
}
