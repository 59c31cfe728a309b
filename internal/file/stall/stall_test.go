package stall_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAHungCallCostsOneWaitAndFewThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, calls := make(chan struct{}), make(chan bool, 1e5)
		call := func(key string) (took time.Duration, err error) {
			start := time.Now()
			_, err = stall.Call(key, time.Second, func() (bool, error) {
				if key == "hung" {
					calls <- true
					<-release
				}
				return true, nil
			})
			return time.Since(start), err
		}
		for _, want := range []time.Duration{time.Second, 0} {
			took, err := call("hung")
			rig.Equal(t, errors.Is(err, stall.ErrNoAnswer), true)
			rig.Equal(t, took, want)
		}
		_, err := call("other")
		rig.Must(t, err)

		for range 365 * 24 {
			time.Sleep(time.Hour)
			_, _ = call("hung")
		}
		if n := len(calls); n < 10 || n > 25 {
			t.Errorf("%d tries in a year", n)
		}
		close(release)
		synctest.Wait()
		_, err = call("hung")
		rig.Must(t, err)
	})
}
