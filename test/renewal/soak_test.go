//go:build soak

package renewal_test

import (
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestSoak(t *testing.T) {
	n, renewer := startFastRenewal(t)
	l := startLoad(t, n, 0)
	type usage struct {
		mib   float64
		files int
	}
	// Take the minimum of a few samples, to leave out what a renewal or a check has open
	// at that moment.
	measure := func(p *rig.Process) usage {
		u := usage{p.ResidentMiB(t), p.OpenFiles(t)}
		for range 20 {
			time.Sleep(10 * time.Millisecond)
			u.files = min(u.files, p.OpenFiles(t))
		}
		return u
	}
	var settled [2]usage
	for rotations := 50; rotations <= 200; rotations += 50 {
		awaitIssued(t, renewer, rotations+1)
		now := [2]usage{measure(renewer), measure(n.Gate)}
		t.Logf("%3d rotations, %6d checks: renewer %.1f MiB and %d files, gate %.1f MiB and %d files, %d generations",
			rotations, l.checks.Load(), now[0].mib, now[0].files, now[1].mib, now[1].files, generations(t, n.Identity))
		if rotations == 100 {
			settled = now
		}
		for i := range now {
			if rotations > 100 && (now[i].mib > settled[i].mib+2 || now[i].files > settled[i].files+2) {
				t.Errorf("use has grown from %v to %v", settled[i], now[i])
			}
		}
		rig.Equal(t, generations(t, n.Identity), 2)
	}
}
