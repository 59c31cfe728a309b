package trust

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/test/rig"
)

// crashStates returns a copy of the output after each step that writing the job's roots takes.
func crashStates(t *testing.T, job Job) (states []string) {
	s, _ := job.collect(nil, readOptions{now: time.Now()})
	files, err := render(s.trustedRoots())
	rig.Must(t, err)
	dir, err := atomicdir.Lock(t.Context(), job.Out, 0o755)
	rig.Must(t, err)
	defer dir.Unlock()
	dir.AfterStep = func() { states = append(states, copyOf(t, job.Out)) }
	rig.Must(t, dir.ReplaceAs(generationID(files), files))
	return states
}

func copyOf(t *testing.T, dir string) string {
	copied := t.TempDir()
	rig.Must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// After the crash, the sources may be the new ones or have been put back.
func TestTheNextRunRepairsACrashAtAnyStep(t *testing.T) {
	t.Parallel()
	a, b, c := newCA(t), newCA(t), newCA(t)
	before, after := save(t, a.pem()+b.pem()), save(t, b.pem()+c.pem())
	used := t.TempDir()
	build(t, Job{Out: used, From: []string{before}})
	for _, out := range []string{t.TempDir(), used} {
		for _, state := range crashStates(t, Job{Out: out, From: []string{after}}) {
			for source, roots := range map[string][]ca{before: {a, b}, after: {b, c}} {
				job := Job{Out: copyOf(t, state), From: []string{source}}
				build(t, job)
				rig.Must(t, checkTrustsExactly(job.Out, roots...))
				assertOnlyLiveLinks(t, job.Out)
				rig.Equal(t, build(t, job).Changed, false)
			}
		}
	}
}

func assertOnlyLiveLinks(t *testing.T, out string) {
	t.Helper()
	entries, err := os.ReadDir(out)
	rig.Must(t, err)
	for _, entry := range entries {
		_, err := os.Stat(filepath.Join(out, entry.Name()))
		rig.Must(t, err)
		if entry.Type() == fs.ModeSymlink && entry.Name() != atomicdir.Current && !atomicdir.Linked(out, entry.Name()) {
			t.Errorf("the link %s is left over", entry.Name())
		}
	}
}
