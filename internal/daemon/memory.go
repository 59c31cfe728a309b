package daemon

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// TrimMemory gives memory back to the system whenever the program has little to do, until
// ctx ends. Go collects only once its heap reaches 4 MiB, which is a fifth of an idle gate.
func TrimMemory(ctx context.Context, interval time.Duration) {
	const slack = 256 << 10 // the garbage of a few TLS handshakes
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atLastLook, atLastTrim uint64
	for ; ctx.Err() == nil; time.Sleep(interval) {
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if busy := allocated-atLastLook >= slack; !busy && allocated-atLastTrim >= slack {
			debug.FreeOSMemory()
			atLastTrim = allocated
		}
		atLastLook = allocated
	}
}
