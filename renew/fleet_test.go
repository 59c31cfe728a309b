package renew

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A fleet simulates many nodes, using the real dueAt and backoff. Nodes do
// not affect each other, so each is simulated from start to end in turn.
type fleet struct {
	nodes            int
	span             time.Duration
	downFrom, downTo time.Duration

	perSecond []int32 // requests at the CA
	margin    time.Duration
	expired   int
}

func (f *fleet) simulate() *fleet {
	epoch, random, down := time.Unix(1e9, 0), rand.New(rand.NewPCG(1, 2)), errors.New("down")
	f.perSecond, f.margin = make([]int32, f.span/time.Second), week
	for range f.nodes {
		var retry backoff
		var expires time.Time
		due := epoch.Add(time.Duration(random.Int64N(int64(time.Minute))))
		for at := due; at.Sub(epoch) < f.span; at = retry.next(at, due) {
			elapsed := at.Sub(epoch)
			f.perSecond[elapsed/time.Second]++
			if f.downFrom <= elapsed && elapsed < f.downTo {
				retry.fail(at, down, week, expires, random.Float64())
				continue
			}
			if !expires.IsZero() {
				if f.margin = min(f.margin, expires.Sub(at)); at.After(expires) {
					f.expired++
				}
			}
			expires, retry = at.Add(week), backoff{}
			due = dueAt(at, expires, binary.BigEndian.AppendUint64(nil, random.Uint64()))
		}
	}
	return f
}

// peak returns the most requests in one second, and the highest mean over a minute.
func (f *fleet) peak(from, to time.Duration) (second int32, minute float64) {
	var sum int32
	window := f.perSecond[from/time.Second : to/time.Second]
	for i, n := range window {
		if sum += n; i >= 60 {
			sum -= window[i-60]
		}
		second, minute = max(second, n), max(minute, float64(sum)/60)
	}
	return second, minute
}

func TestAFleetSurvivesATwoDayCAOutage(t *testing.T) {
	const nodes, span, outage = 10_000, 4 * week, 48 * time.Hour
	report := func(what string, f *fleet, from, to time.Duration) float64 {
		second, minute := f.peak(from, to)
		t.Logf("%-14s peak %3d requests in a second, %5.1f a second over a minute", what, second, minute)
		return minute
	}
	calm := (&fleet{nodes: nodes, span: span}).simulate()
	report("boot", calm, 0, time.Hour)
	if report("steady state", calm, time.Hour, span) > 1 {
		t.Error("renewals come in a wave")
	}

	// The worst moment for load is just before the first renewal, so that the whole fleet queues up.
	queued := (&fleet{nodes: nodes, span: span, downFrom: week * 4 / 10, downTo: week*4/10 + outage}).simulate()
	report("during outage", queued, queued.downFrom, queued.downTo)
	if report("on recovery", queued, queued.downTo, span) > 60 {
		t.Error("the fleet stampedes")
	}
	// The worst moment for expiry is just before the last.
	late := (&fleet{nodes: nodes, span: span, downFrom: week*6/10 - time.Minute, downTo: week*6/10 - time.Minute + outage}).simulate()
	t.Logf("least time left on any certificate: %s", min(queued.margin, late.margin).Round(time.Minute))
	rig.Equal(t, calm.expired+queued.expired+late.expired, 0)

	// The control: the simulation does see an expiry when there is one.
	if (&fleet{nodes: 10, span: span, downFrom: week * 4 / 10, downTo: week + time.Hour}).simulate().expired == 0 {
		t.Error("no certificate expired in an outage longer than its life")
	}
}
