package trust

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAFileThatIsBeingWrittenKeepsItsRoots(t *testing.T) {
	t.Parallel()
	a, b, c, next := newCA(t), newCA(t), newCA(t), newCA(t)
	dir := tree(t, map[string]string{"from/a": a.pem(), "from/b": b.pem(), "optional": c.pem()})
	job := Job{Out: t.TempDir(), From: []string{filepath.Join(dir, "from")}, Optional: []string{filepath.Join(dir, "optional")}}
	earlier, start := recent{grace: 10 * time.Second}, time.Now()
	rootsAt := func(second time.Duration, want ...ca) {
		t.Helper()
		s, err := job.collect(start.Add(second * time.Second))
		rig.Must(t, err)
		earlier.bridge(s)
		_, err = publish(t.Context(), job.Out, s.sorted())
		rig.Must(t, err)
		rig.Must(t, checkTrustsExactly(job.Out, want...))
	}
	rootsAt(0, a, b, c)
	rig.Write(t, job.Optional[0], "")
	rig.Must(t, os.Remove(filepath.Join(dir, "from/b")))
	rootsAt(1, a, b, c)
	rig.Write(t, job.Optional[0], next.pem())
	rootsAt(3, a, b, next) // new content counts at once
	rig.Write(t, job.Optional[0], "\n")
	rootsAt(10, a, b, next)
	rootsAt(11, a, next)
	rootsAt(19, a, next)
	rootsAt(20, a)
	rig.Equal(t, earlier.isBridging(), false)
}

func TestTheGraceEndsWithNoFurtherChange(t *testing.T) {
	t.Parallel()
	a, b := newCA(t), newCA(t)
	dir := tree(t, map[string]string{"a": a.pem(), "b": b.pem()})
	job := Job{Out: t.TempDir(), From: []string{dir}}
	// Files that were written just now are read again in any case.
	age := func(paths ...string) {
		for _, path := range paths {
			rig.Must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
		}
	}
	build(t, job)
	age(filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(job.Out, bundleNames[0]), filepath.Join(job.Out, javaStore))
	var log rig.Buffer
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- job.Watch(ctx, Pace{Interval: 10 * time.Millisecond, Grace: 200 * time.Millisecond}, slog.New(slog.NewTextHandler(&log, nil)))
	}()
	defer func() { stop(); rig.Must(t, <-done) }()
	rig.Eventually(t, "the first build", log.Has("roots=2"))
	rig.Must(t, os.Remove(filepath.Join(dir, "b")))
	rig.Eventually(t, "the root is dropped", log.Has("roots=1"))
	rig.Contains(t, log.String(), "is empty or gone")
}
