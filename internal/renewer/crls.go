package renewer

import (
	"context"
	"sync"

	"github.com/healthcert/healthcert/renew"
)

// followCRLs keeps the stored CRLs up to date until ctx ends. When a new one revokes an identity of this
// node, it replaces that at once, since the gate refuses it at once. A slow CA or hook delays no fetch.
func (ids *Identities) followCRLs(ctx context.Context) {
	changed := make(chan struct{}, 1)
	var fetching sync.WaitGroup
	defer fetching.Wait()
	fetching.Go(func() {
		ids.crls.Run(ctx, func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		for _, r := range ids.renewers {
			if r.Status().State == renew.Invalid {
				_, _ = r.Once(ctx) // after a failure, the identity's own loop tries again and logs why
			}
		}
	}
}
