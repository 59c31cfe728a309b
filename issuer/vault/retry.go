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

// retry runs attempt against each server of the configured name until one works. After a
// transientError it pauses and starts another round. The Vault client's own retries are
// not used, because they keep going to a dead leader once a standby has redirected them there.
func (s *session) retry(ctx context.Context, attempt func() error) error {
	pause := firstPause
	for round := 1; ; round++ {
		err := s.servers.Try(ctx, attempt)
		_, isTransient := errors.AsType[transientError](err)
		if !isTransient || round == rounds {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
		pause *= 2
	}
}

// sendWithRetries sends a request under retry. A login does not use it, since a login is retried as a whole.
func (s *session) sendWithRetries(ctx context.Context, r request) (answer reply, err error) {
	err = s.retry(ctx, func() error {
		answer, err = s.send(ctx, r)
		return err
	})
	return answer, err
}
