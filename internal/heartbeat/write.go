package heartbeat

import (
	"context"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/consul"
)

// A write is one change at the Consul agent.
type write interface {
	send(ctx context.Context, client *consul.Client) error
	// String completes the sentence "cannot …".
	String() string
}

type (
	registration   struct{ check consul.CheckDefinition }
	update         struct{ checkID, status, output string }
	removal        struct{ checkID string }
	serviceRemoval struct{ serviceID string }
)

func (w registration) send(ctx context.Context, c *consul.Client) error {
	return c.Register(ctx, &w.check)
}

func (w update) send(ctx context.Context, c *consul.Client) error {
	return c.Update(ctx, w.checkID, w.status, w.output)
}

func (w removal) send(ctx context.Context, c *consul.Client) error {
	return c.Deregister(ctx, w.checkID)
}

func (w serviceRemoval) send(ctx context.Context, c *consul.Client) error {
	return c.DeregisterService(ctx, w.serviceID)
}

func (w registration) String() string   { return "register " + w.check.ID }
func (w update) String() string         { return "set " + w.checkID + " to " + w.status }
func (w removal) String() string        { return "remove " + w.checkID }
func (w serviceRemoval) String() string { return "remove the service " + w.serviceID }

// sendAll makes the writes in order, and tells onSent how each went. It goes on after a write that Consul refuses.
//
// It writes nothing if Consul's servers refuse the token. A Consul client agent goes on taking a deleted token for
// 30 s, but the catalog does not follow. A verdict cleared in that time would stay critical in the catalog for good.
func sendAll(ctx context.Context, client *consul.Client, writes []write, onSent func(write, error)) error {
	if len(writes) == 0 {
		return nil
	}
	if err := client.ServersRefuseToken(ctx); err != nil {
		return err
	}
	var errs []error
	for _, w := range writes {
		err := w.send(ctx, client)
		onSent(w, err)
		if err == nil {
			continue
		}
		errs = append(errs, fmt.Errorf("cannot %s: %w", w, err))
		if consul.StatusOf(err) == 0 { // Consul does not answer, so each further write would only wait
			break
		}
	}
	return errors.Join(errs...)
}
