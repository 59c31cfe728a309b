package renewer

import (
	"context"
	"sync"

	"github.com/healthcert/healthcert/renew"
)

// followCRLs keeps the store up to date until ctx ends. When a new entry revokes an identity of this
// node, it replaces that at once, since the gate refuses it at once. A slow CA or hook delays no fetch and no other identity.
func (ids *Identities) followCRLs(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	var wakers []chan struct{}
	for _, r := range ids.renewers {
		changed := make(chan struct{}, 1)
		wakers = append(wakers, changed)
		loops.Go(func() { replaceIfRevoked(ctx, r, changed) })
	}
	ids.crls.Run(ctx, func() {
		for _, changed := range wakers {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
}

func replaceIfRevoked(ctx context.Context, r *renew.Renewer, changed <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		if r.Status().State == renew.Invalid {
			_, _ = r.Once(ctx) // after a failure, the identity's own loop tries again and logs why
		}
	}
}
