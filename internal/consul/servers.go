package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// serversTimeout bounds a question that is only asked on the side.
const serversTimeout = 2 * time.Second

// ErrNoLeader is why a Consul agent that runs may answer late, or with an error.
var ErrNoLeader = errors.New("Consul has no leader")

// Explain returns the error of a request, wrapped in ErrNoLeader if that is its cause.
func (c *Client) Explain(ctx context.Context, err error) error {
	if !IsSlow(err) && StatusOf(err) != http.StatusInternalServerError {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, serversTimeout)
	defer cancel()
	// A server with no leader names none. A client agent that reaches no server answers 500.
	leader, leaderErr := c.api.Status().LeaderWithQueryOptions(query(ctx))
	if leaderErr == nil && leader == "" || StatusOf(leaderErr) == http.StatusInternalServerError {
		return fmt.Errorf("%w: %w", ErrNoLeader, err)
	}
	return err
}

// ServersRefuseToken returns the refusal, if Consul's servers refuse the client's token. The
// agent's own answers do not show that, since it remembers a deleted token for a while.
func (c *Client) ServersRefuseToken(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, serversTimeout)
	defer cancel()
	options := query(ctx)
	options.AllowStale = true
	// Any read from the catalog would do. This one has next to nothing to list.
	if _, _, err := c.api.Health().Node(CheckPrefix+"no-node", options); StatusOf(err) == http.StatusForbidden {
		return fmt.Errorf("Consul's servers refuse the token: %w", err)
	}
	return nil
}
