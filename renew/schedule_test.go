package renew

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/test/rig"
)

func TestDueAtSpreadsOverItsWindow(t *testing.T) {
	start, perPercent := time.Unix(1e9, 0), map[time.Duration]int{}
	for i := range 2000 {
		perPercent[dueAt(start, start.Add(100*time.Hour), fmt.Append(nil, i)).Sub(start).Truncate(time.Hour)]++
	}
	rig.Equal(t, len(perPercent), 20)
	for hour := 40 * time.Hour; hour < 60*time.Hour; hour += time.Hour {
		if n := perPercent[hour]; n < 60 || n > 140 {
			t.Errorf("%d of 2000 certificates are due in the hour from %s", n, hour)
		}
	}
	rig.Equal(t, dueAt(start, start, nil), start.Add(time.Second))
}

func TestBackoffLimits(t *testing.T) {
	start, down := time.Unix(1e9, 0), errors.New("down")
	longest := func(err error, lifetime time.Duration) time.Duration {
		b := backoff{failures: 1000}
		b.fail(start, err, lifetime, start.Add(lifetime), 0)
		return b.next(start, start).Sub(start)
	}
	rig.Equal(t, longest(down, week), 5*time.Minute)
	rig.Equal(t, longest(down, time.Minute), 3*time.Second)
	rig.Equal(t, longest(down, 0), 200*time.Millisecond)
	rig.Equal(t, longest(&issuer.RetryAfterError{Err: down, After: week}, week), 65*time.Minute)
	rig.Equal(t, longest(&issuer.RetryAfterError{Err: down, After: week}, 20*time.Minute), 11*time.Minute)

	var b backoff
	b.fail(start, down, week, time.Time{}, 0)
	rig.Equal(t, b.ready(start), false)
	rig.Equal(t, b.ready(start.Add(-week)), true) // the clock was set back
}
