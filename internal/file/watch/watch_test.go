package watch_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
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
