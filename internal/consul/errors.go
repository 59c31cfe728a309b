package consul

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/network"
)

// StatusOf returns the HTTP status with which Consul refused a request, or 0 for any other error.
func StatusOf(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// IsDown reports whether a request failed because nothing accepts connections at Consul's address.
func IsDown(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// IsSlow reports whether Consul took the connection, but did not answer the request in time.
func IsSlow(err error) bool { return network.IsTimeout(err) && !IsDown(err) }

// IsUnknownToken reports whether Consul refused a request because it has no such token.
func IsUnknownToken(err error) bool {
	return StatusOf(err) == http.StatusForbidden && strings.Contains(err.Error(), "ACL not found")
}

// serversTimeout bounds the extra requests that Explain and ServersRefuseToken make of Consul's servers.
const serversTimeout = 2 * time.Second

// ErrNoLeader explains why a running Consul agent answers late, or with an error.
var ErrNoLeader = errors.New("Consul has no leader")

// Explain returns the error of a request, wrapped in ErrNoLeader if that is its cause.
func (c *Client) Explain(ctx context.Context, err error) error {
	if !IsSlow(err) && StatusOf(err) != http.StatusInternalServerError {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, serversTimeout)
	defer cancel()
	leader, leaderErr := c.api.Status().LeaderWithQueryOptions(query(ctx))
	hasNoLeader := leaderErr == nil && leader == ""
	reachesNoServer := StatusOf(leaderErr) == http.StatusInternalServerError
	if hasNoLeader || reachesNoServer {
		return fmt.Errorf("%w: %w", ErrNoLeader, err)
	}
	return err
}
