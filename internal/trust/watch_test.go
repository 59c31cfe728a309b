package trust

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/test/rig"
)

// A steppedWatch makes the builds of Watch one by one, on a clock that the test sets.
type steppedWatch struct {
	watcher
	t     *testing.T
	began time.Time
	log   rig.Buffer
}

func startStepped(t *testing.T, job Job) *steppedWatch {
	t.Helper()
	w := &steppedWatch{t: t, began: time.Now()}
	w.watcher = watcher{job: job, log: slog.New(slog.NewTextHandler(&w.log, nil)), memory: memory{grace: 10 * time.Second}}
	rig.Must(t, w.start(t.Context()))
	return w
}

// trustsAt builds at the given second, and checks every form of the output.
func (w *steppedWatch) trustsAt(second time.Duration, want ...ca) {
	w.t.Helper()
	fault := w.rebuild(w.t.Context(), w.began.Add(second*time.Second))
	if err := checkTrustsExactly(w.job.Out, want...); err != nil {
		w.t.Fatalf("at second %d: %v; the build said: %v", second, err, fault)
	}
}

func TestAFileThatIsBeingWrittenKeepsItsRoots(t *testing.T) {
	t.Parallel()
	a, b, c, next := newCA(t), newCA(t), newCA(t), newCA(t)
	dir := tree(t, map[string]string{"from/a": a.pem(), "from/b": b.pem(), "optional": c.pem()})
	job := Job{Out: t.TempDir(), From: []string{filepath.Join(dir, "from")}, Optional: []string{filepath.Join(dir, "optional")}}
	w := startStepped(t, job)
	rig.Write(t, job.Optional[0], "")
	rig.Must(t, os.Remove(filepath.Join(dir, "from/b")))
	w.trustsAt(1, a, b, c)
	rig.Write(t, job.Optional[0], next.pem())
	w.trustsAt(3, a, b, next) // new content counts at once
	rig.Write(t, job.Optional[0], "\n")
	w.trustsAt(10, a, b, next)
	w.trustsAt(11, a, next)
	w.trustsAt(19, a, next)
	w.trustsAt(20, a)
	rig.Equal(t, w.memory.isWaiting(), false)
}

// Each way to remove a root is tried with each fault elsewhere. The root "kept" is the control.
func TestARemovedRootGoesWhateverElseIsWrong(t *testing.T) {
	t.Parallel()
	removed, kept := newCA(t), newCA(t)
	write := func(name, text string) func(string) error {
		return func(dir string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644) }
	}
	remove := func(name string) func(string) error {
		return func(dir string) error { return os.RemoveAll(filepath.Join(dir, name)) }
	}
	removals := map[string]func(dir string) error{
		"the file":              remove("private/ca.pem"),
		"its directory":         remove("private"),
		"a link's target":       remove("target"),
		"emptied":               write("target", ""),
		"only its comment":      write("target", "# our root\n"),
		"from a damaged bundle": write("target", kept.pem()+newCA(t).pem()[:200]),
		"a file for its directory": func(dir string) error {
			return errors.Join(remove("private")(dir), write("private", "")(dir))
		},
	}
	faults := map[string]func(dir string) error{
		"none":                func(string) error { return nil },
		"a new damaged file":  write("other/new.pem", kept.pem()[:200]),
		"the other's damaged": write("other/kept.pem", kept.pem()[:200]),
		"a private key":       write("other/kept.pem", kept.pem()+block("PRIVATE KEY", kept)),
		"no password file":    remove("password"),
	}
	for how, removeRoot := range removals {
		for what, fault := range faults {
			t.Run(how+", "+what, func(t *testing.T) {
				t.Parallel()
				dir := tree(t, map[string]string{
					"target": removed.pem(), "private/ca.pem": "-> ../target", "other/kept.pem": kept.pem(), "password": "a",
				})
				in := func(name string) string { return filepath.Join(dir, name) }
				// The root is in a listed directory for one job, and in a named file for the other.
				var watches []*steppedWatch
				for _, from := range []string{"private", "private/ca.pem"} {
					job := Job{Out: t.TempDir(), From: []string{in("other"), in(from)}, PasswordFiles: []string{in("password")}}
					watches = append(watches, startStepped(t, job))
				}
				rig.Must(t, errors.Join(fault(dir), removeRoot(dir)))
				for _, w := range watches {
					w.trustsAt(1, kept, removed)
					w.trustsAt(10, kept, removed)
					w.trustsAt(11, kept)
				}
			})
		}
	}
}

func TestWithEverySourceGoneNothingIsTrusted(t *testing.T) {
	t.Parallel()
	root := newCA(t)
	source := save(t, root.pem())
	w := startStepped(t, Job{Out: t.TempDir(), From: []string{source}})
	rig.Must(t, os.Remove(source))
	w.trustsAt(1, root)
	w.trustsAt(11)
	w.trustsAt(12)
	rig.Equal(t, strings.Count(w.log.String(), "the output trusts nothing"), 1)
	rig.Equal(t, strings.Count(w.log.String(), "does not exist"), 1)
	rig.Contains(t, keytool(t, "-list -storepass changeit -keystore", filepath.Join(w.job.Out, javaStore)), "0 entries")
	rig.Write(t, source, root.pem())
	w.trustsAt(13, root)
}

func TestABrokenFileAddsNoTrustAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	a, b, added, rejected := newCA(t), newCA(t), newCA(t), newCA(t)
	rejection := openssl(t, "x509 -addreject serverAuth -in", save(t, rejected.pem()))
	dir := tree(t, map[string]string{"mixed": a.pem() + rejection, "plain": rejected.pem()})
	w := startStepped(t, Job{Out: t.TempDir(), From: []string{dir}})
	rig.Write(t, filepath.Join(dir, "mixed"), b.pem()[:200]+"\n"+a.pem()+b.pem())
	rig.Write(t, filepath.Join(dir, "new"), added.pem())
	w.trustsAt(1, a, added)
	w.trustsAt(100, a, added)
	rig.Equal(t, strings.Count(w.log.String(), "is truncated"), 1)
	rig.Write(t, filepath.Join(dir, "mixed"), "") // the repair gets a grace of its own
	w.trustsAt(101, a, added)
	rig.Write(t, filepath.Join(dir, "mixed"), b.pem())
	w.trustsAt(102, b, added, rejected)
}

func TestADirectoryThatCannotBeListedHidesNoRemoval(t *testing.T) {
	t.Parallel()
	kept, removed := newCA(t), newCA(t)
	dir := tree(t, map[string]string{"ca/kept": kept.pem(), "ca/removed": removed.pem()})
	w := startStepped(t, Job{Out: t.TempDir(), From: []string{dir}})
	// Each of these links is listed as a directory of its own, so together they pass the limit.
	const links = 150
	crowd := t.TempDir()
	for i := range links {
		rig.Must(t, os.Mkdir(filepath.Join(crowd, fmt.Sprint(".", i)), 0o755))
		rig.Must(t, os.Symlink(crowd, filepath.Join(dir, fmt.Sprint(i))))
	}
	rig.Must(t, os.Remove(filepath.Join(dir, "ca/removed")))
	w.trustsAt(1, kept, removed)
	w.trustsAt(11, kept)
	rig.Contains(t, w.log.String(), "limit of 20000 files")
}

func TestNoOutputFeedsARemovedRootBack(t *testing.T) {
	t.Parallel()
	kept, removed := newCA(t), newCA(t)
	dir := tree(t, map[string]string{"kept": kept.pem(), "removed": removed.pem()})
	first := Job{Out: t.TempDir(), From: []string{dir}}
	second := Job{Out: t.TempDir(), From: []string{first.Out}}
	build(t, first)
	generation, err := atomicdir.Resolve(first.Out)
	rig.Must(t, err)
	for i, target := range []string{filepath.Join(first.Out, bundleNames[0]), generation} {
		rig.Must(t, os.Symlink(target, filepath.Join(dir, fmt.Sprint("link", i))))
	}
	rig.Must(t, os.Remove(filepath.Join(dir, "removed")))
	for _, job := range []Job{first, first, second} {
		build(t, job)
		rig.Must(t, checkTrustsExactly(job.Out, kept))
	}
}

func TestAPipeThatHasBeenReadKeepsItsRoots(t *testing.T) {
	t.Parallel()
	root := newCA(t)
	reader, writer, err := os.Pipe()
	rig.Must(t, err)
	defer reader.Close()
	_, err = writer.WriteString(root.pem())
	rig.Must(t, errors.Join(err, writer.Close()))
	w := startStepped(t, Job{Out: t.TempDir(), From: []string{fmt.Sprint("/dev/fd/", reader.Fd())}})
	w.trustsAt(1, root)
	w.trustsAt(100, root)
}

// Neither the end of a grace nor new content of the same size and date shows in a file's metadata.
func TestWatchActsWithNoVisibleChange(t *testing.T) {
	t.Parallel()
	a, b, next := newCA(t), newCA(t), newCA(t)
	dir := t.TempDir()
	// Files that were written just now are read again in any case.
	longAgo := time.Now().Add(-time.Hour)
	age := func(path string) { rig.Must(t, os.Chtimes(path, time.Time{}, longAgo)) }
	write := func(name string, root ca) {
		age(rig.Write(t, filepath.Join(dir, name), fmt.Sprintf("%-2000s", root.pem())))
	}
	write("a", a)
	write("b", b)
	job := Job{Out: t.TempDir(), From: []string{dir}}
	ageOutput := func() {
		for _, name := range []string{".", bundleNames[0], javaStore} {
			age(filepath.Join(job.Out, name))
		}
	}
	build(t, job)
	ageOutput()
	var log rig.Buffer
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		pace := Pace{Interval: 10 * time.Millisecond, Grace: 200 * time.Millisecond}
		done <- job.Watch(ctx, pace, slog.New(slog.NewTextHandler(&log, nil)))
	}()
	defer func() { stop(); rig.Must(t, <-done) }()
	rig.Eventually(t, "the first build", log.Has("roots=2"))
	rig.Must(t, os.Remove(filepath.Join(dir, "b")))
	rig.Eventually(t, "the root is dropped", log.Has("roots=1"))
	rig.Contains(t, log.String(), "is empty or gone")

	ageOutput()
	time.Sleep(100 * time.Millisecond) // a build that the new dates cause would hide the fault
	write("a", next)
	rig.Eventually(t, "the root is replaced", func() error { return checkTrustsExactly(job.Out, next) })
}
