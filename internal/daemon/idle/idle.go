// Package idle gives memory back to the system while a service has little to do.
// Go collects only once its heap reaches 4 MiB and returns pages slowly, so a
// program that answers a few checks a minute would hold several times what it uses.
package idle

import (
	"runtime/debug"
	"runtime/metrics"
)

// slack is the garbage of a few TLS handshakes.
const slack = 256 << 10

// A Trimmer is ready for use.
type Trimmer struct{ lastLook, lastTrim uint64 }

// Trim frees the garbage that has gathered, unless the program is busy and would
// only ask for the pages again. Call it at a steady pace.
func (t *Trimmer) Trim() {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	allocated := sample[0].Value.Uint64()
	if allocated-t.lastLook < slack && allocated-t.lastTrim >= slack {
		debug.FreeOSMemory()
		t.lastTrim = allocated
	}
	t.lastLook = allocated
}
