package gate

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/test/rig"
)

func TestALargeAnswerDisplacesOnlyOneThatHadItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &callers{held: map[*byte]*heldAnswer{}}
		var evicted atomic.Uint64
		waitFor := func(size int) time.Duration {
			start := time.Now()
			c.makeRoom(size, &evicted)
			return time.Since(start)
		}
		hold := func(a answer) (release func()) {
			conn, _ := net.Pipe()
			return c.hold(a, conn)
		}
		shared := answer{body: make([]byte, maxHeld/2)}
		hold(shared)
		hold(shared)
		time.Sleep(fairTime / 2)
		rig.Equal(t, waitFor(maxHeld/2), 0)
		release := hold(answer{body: make([]byte, maxHeld/2)})
		rig.Equal(t, waitFor(smallAnswer), 0)
		rig.Equal(t, waitFor(smallAnswer+1), fairTime/2)
		rig.Equal(t, evicted.Load(), 2)
		release()
		rig.Equal(t, waitFor(maxBody), 0)
		rig.Equal(t, len(c.held), 0)
	})
}

func TestCallersWhoHangUpDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c callers
		var aborted atomic.Int64
		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		answered := make(chan singleflight.Result)
		for range maxConns + 10 {
			go func() {
				defer func() {
					if recover() != nil {
						aborted.Add(1)
					}
				}()
				c.await(new(http.Request).WithContext(gone), answered)
			}()
			synctest.Wait()
		}
		rig.Equal(t, aborted.Load(), 10)
		for range maxConns {
			answered <- singleflight.Result{Val: answer{}}
		}
	})
}
