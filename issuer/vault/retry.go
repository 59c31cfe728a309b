package vault

import (
	"context"
	"errors"
	"time"

	"github.com/healthcert/healthcert/internal/network"
)

// These retries last long enough for a cluster to change its leader. The
// caller's own backoff handles longer outages.
const (
	rounds     = 4
	firstPause = 500 * time.Millisecond
)

// A transientError may go away once the cluster has a new leader, or a load balancer chooses another server.
type transientError struct{ network.ServerError }

func (e transientError) Unwrap() error { return e.ServerError }

func transient(err error) error { return transientError{network.ServerError{Err: err}} }

// retry runs attempt against each server of the configured name until one works, and starts another round after
// a transientError. The Vault client's own retries would keep going to a dead leader that a standby had redirected it to.
func (s *session) retry(ctx context.Context, attempt func() error) error {
	for round := 0; ; round++ {
		err := s.servers.Try(ctx, attempt)
		if _, ok := errors.AsType[transientError](err); !ok || round+1 == rounds {
			return err
		}
		select {
		case <-time.After(firstPause << round):
		case <-ctx.Done():
			return err
		}
	}
}

// sendWithRetries is send for a request that is no part of a login, which is retried as a whole.
func (s *session) sendWithRetries(ctx context.Context, r request) (answer reply, err error) {
	err = s.retry(ctx, func() error {
		answer, err = s.send(ctx, r)
		return err
	})
	return answer, err
}
