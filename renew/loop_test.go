package renew

import (
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/test/rig"
)

// withFakeClock runs a test on a clock that moves only while everything sleeps.
func withFakeClock(t *testing.T, ttl time.Duration, test func(*testing.T, *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.Profile.TTL = ttl
		test(t, f)
	})
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestTheLoopRenewsWhenStatusSays(t *testing.T) {
	withFakeClock(t, 5*time.Minute, func(t *testing.T, f *fixture) {
		f.run()
		sleep(0)
		for renewals := 1; renewals < 5; renewals++ {
			sleep(time.Until(f.Status().NextRenewal) - time.Millisecond)
			rig.Equal(t, f.ca.count(), renewals)
			sleep(time.Millisecond)
			rig.Equal(t, f.ca.count(), renewals+1)
		}
	})
}

func TestTheScheduleFollowsWhatWasGranted(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.ca.tweak = func(c *x509.Certificate) { c.NotBefore, c.NotAfter = now().Add(-time.Hour), now().Add(10*time.Minute) }
		f.run()
		sleep(time.Hour)
		rig.Equal(t, f.Status().State, Valid)
		if calls := f.ca.count(); calls < 10 || calls > 16 {
			t.Errorf("%d calls in an hour, for certificates of ten minutes", calls)
		}
	})
}

func TestAnExpiringDelegateMovesRenewalUpAndLogsAWarning(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.once(true)
		rig.Equal(t, len(f.Status().Warnings), 0)

		short, err := delegate.New(f.root.Pair, delegate.Request{Scope: delegate.NodeScope(f.Profile.Name), TTL: 10 * time.Minute}, now())
		rig.Must(t, err)
		f.ca.signer, f.ca.id = rig.Cert{Pair: short}, "short"
		f.run()
		sleep(0)
		s := f.Status()
		rig.Equal(t, s.Expires, short.Leaf().NotAfter)
		rig.Equal(t, s.NextRenewal.Before(now().Add(6*time.Minute)), true)

		sleep(10*time.Minute - time.Second)
		rig.Equal(t, strings.Count(f.logs.String(), `the CA \"healthcert delegate\" expires at`), 1)
		sleep(20 * time.Minute)
		rig.Equal(t, f.Status().State, Expired)
		if calls := f.ca.count(); calls > 40 {
			t.Errorf("%d calls: the loop spins", calls)
		}
	})
}

func TestANodeThatWasOffPastExpiryEnrolsAgain(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.ReuseKey = true
		f.once(true)
		key := rig.Read(t, f.path("key.pem"))
		sleep(2 * week)
		rig.Equal(t, f.Status().State, Expired)
		f.once(true)
		rig.Equal(t, rig.Read(t, f.path("key.pem")) == key, false)
	})
}

func TestTheLoopRepairsWithinAMinuteEvenWhileTheHookFails(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.OnRenew = []string{"/no/such/hook"}
		f.run()
		sleep(20 * time.Minute)
		rig.Equal(t, f.ca.count(), 1)
		if failures := f.Status().Failures; failures < 8 || failures > 20 {
			t.Errorf("the hook failed %d times in 20 minutes", failures)
		}
		rig.Must(t, os.Remove(f.path("key.pem")))
		sleep(time.Minute)
		rig.Equal(t, f.Status().State, Valid)
	})
}

func TestAnIssuerThatKeepsChangingDoesNotMakeTheLoopSpin(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.ca.tweak = func(*x509.Certificate) { f.ca.id += "+" }
		f.run()
		sleep(time.Minute - time.Second)
		rig.Equal(t, f.ca.count(), 6)
	})
}

func TestTheLoopBacksOffAndRecovers(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.ca.err = errors.New("sealed")
		f.run()
		sleep(time.Hour)
		calls := f.ca.calls
		for i := 1; i < len(calls); i++ {
			full := min(time.Second<<min(i-1, 20), 5*time.Minute)
			if wait := calls[i].Sub(calls[i-1]); wait < full/2 || wait > full {
				t.Errorf("wait %d was %s, want %s to %s", i, wait, full/2, full)
			}
		}
		rig.Equal(t, f.Status().Failures, uint64(len(calls)))
		rig.Equal(t, f.Status().LastError, "sealed")
		f.ca.set(func() { f.ca.err = nil })
		sleep(5 * time.Minute)
		rig.Equal(t, f.Status().State, Valid)
		rig.Equal(t, f.Status().LastError, "")
	})
}

func TestTheLoopHonoursRetryAfter(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.ca.err = &issuer.RetryAfterError{Err: errors.New("rate limited"), After: 10 * time.Minute}
		f.run()
		sleep(10 * time.Minute)
		rig.Equal(t, f.ca.count(), 1)
		sleep(time.Second)
		rig.Equal(t, f.ca.count(), 2)
	})
}

// A suspend advances the wall clock but not timers. The test imitates one by
// making the stored certificate old while the loop sleeps.
func TestTheLoopRenewsAfterASuspend(t *testing.T) {
	withFakeClock(t, week, func(t *testing.T, f *fixture) {
		f.run()
		sleep(time.Minute)
		rig.Edit(t, f.path("current/meta.json"), `"received":"2000-`, `"received":"1999-`)
		f.ca.set(func() { f.ca.calls = nil })
		sleep(time.Minute)
		rig.Equal(t, f.ca.count(), 1)
	})
}
