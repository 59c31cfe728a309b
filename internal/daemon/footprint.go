package daemon

import (
	"context"
	"os"
	"runtime"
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
	for ; ctx.Err() == nil; <-NextTick(interval) {
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if busy := allocated-atLastLook >= slack; !busy && allocated-atLastTrim >= slack {
			debug.FreeOSMemory()
			atLastTrim = allocated
		}
		atLastLook = allocated
	}
}

// UseOneCore keeps the program to one core, unless GOMAXPROCS is set. Go would wake a second
// thread to look for work whenever the first has some, which in a quiet program costs as much as the work.
func UseOneCore() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}
