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
	var atLastCheck, atLastTrim uint64
	for ctx.Err() == nil {
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		isBusy := allocated-atLastCheck >= slack
		hasGarbage := allocated-atLastTrim >= slack
		if hasGarbage && !isBusy {
			debug.FreeOSMemory()
			atLastTrim = allocated
		}
		atLastCheck = allocated
		<-NextTick(interval)
	}
}

// UseOneCore keeps the program to one core, unless GOMAXPROCS is set. Go would wake a second
// thread to look for work whenever the first has some, which in a quiet program costs as much as the work.
func UseOneCore() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}
