package watch_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/test/rig"
)

func TestFollow(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	var files watch.Files
	follow := func(outcome error, want string) {
		t.Helper()
		loaded := false
		news, err := files.Follow(func() error { loaded = true; return outcome }, path)
		rig.Equal(t, fmt.Sprint("loaded ", loaded, ", news ", news, ", ", err), want)
	}
	// Each version has the same size and an old time, as a restored backup has.
	replace := func() { rig.Must(t, os.Chtimes(rig.Write(t, path, "x"), time.Time{}, time.Unix(1e9, 0))) }

	follow(nil, "loaded true, news false, <nil>")
	follow(nil, "loaded false, news false, <nil>")
	for range 2 {
		replace()
		follow(nil, "loaded true, news false, <nil>")
		follow(nil, "loaded false, news false, <nil>")
	}

	watch.Forget(&files)
	follow(errors.New("broken"), "loaded true, news true, broken")
	follow(errors.New("broken"), "loaded true, news false, broken")
	follow(errors.New("worse"), "loaded true, news true, worse")
	follow(nil, "loaded true, news true, <nil>")
	follow(nil, "loaded false, news false, <nil>")

	// A file that has just been written may be written again within one tick of its clock.
	for range 2 {
		rig.Must(t, os.Chtimes(path, time.Time{}, time.Now().Truncate(time.Second).Add(time.Second)))
		follow(nil, "loaded true, news false, <nil>")
	}
}

func noPaths() []string { return nil }

func TestAValueKeepsTheLastGoodContentAndReportsEachFaultOnce(t *testing.T) {
	for partial, whileBroken := range map[bool]int{false: 1, true: 3} {
		var fault error
		var reports []error
		v := &watch.Value[int]{
			Paths:   noPaths,
			Read:    func(last int) (int, error) { return last + 1, fault },
			Partial: partial,
			Report:  func(err error) { reports = append(reports, err) },
		}
		refresh := func(want int) {
			t.Helper()
			v.Invalidate()
			got, err := v.Refresh(rig.Patience)
			rig.Equal(t, err, fault)
			rig.Equal(t, got, want)
		}
		refresh(1)
		unchanged, err := v.Refresh(rig.Patience)
		rig.Must(t, err)
		rig.Equal(t, unchanged, 1)

		fault = errors.New("broken")
		v.Invalidate()
		_, _ = v.Refresh(rig.Patience)
		refresh(whileBroken)
		fault = nil
		refresh(whileBroken + 1)
		rig.Equal(t, fmt.Sprint(reports), "[broken <nil>]")
	}
}

func TestAValueThatHangsCostsOneWaitAndOneLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		v := &watch.Value[int]{Paths: noPaths, Read: func(last int) (int, error) {
			<-release
			return last + 1, nil
		}}
		start := time.Now()
		for range 3 {
			_, err := v.Refresh(time.Second)
			rig.Equal(t, err, watch.ErrStillLoading)
		}
		rig.Equal(t, time.Since(start), time.Second)
		close(release)
		synctest.Wait()
		rig.Equal(t, v.Get(), 1)
	})
}

func TestLoadsDoNotPileUpBehindOneThatHangs(t *testing.T) {
	release := make(chan struct{})
	v := &watch.Value[int]{Paths: noPaths, Read: func(int) (int, error) {
		<-release
		return 0, nil
	}}
	before := runtime.NumGoroutine()
	for range 100 {
		_, _ = v.Refresh(0)
	}
	if started := runtime.NumGoroutine() - before; started > 10 {
		t.Fatalf("%d goroutines wait for one file", started)
	}
	close(release)
}

func TestACostlyFailureIsNotRepeatedAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	replace := func() { rig.Must(t, os.Chtimes(rig.Write(t, path, "x"), time.Time{}, time.Unix(1e9, 0))) }
	for failure, want := range map[error]int{errors.New("broken"): 2, stall.ErrNoAnswer: 4} {
		var files watch.Files
		loads := 0
		for range 2 {
			replace()
			for range 2 {
				_, err := files.Follow(func() error { loads++; time.Sleep(100 * time.Millisecond); return failure }, path)
				rig.Equal(t, err, failure)
			}
		}
		rig.Equal(t, loads, want)
	}
}
