package identitydir

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func newIdentity(t *testing.T) Identity {
	ca := rig.NewCA(t)
	return Identity{Pair: ca.Identity(t, rig.Name(t, "a", policy.Health)).Pair, Roots: ca.Chain, Received: time.Now(), HookPending: true}
}

func write(t *testing.T, d Dir, id Identity, afterStep func()) {
	t.Helper()
	w, err := d.Lock(t.Context())
	rig.Must(t, err)
	defer w.Unlock()
	w.locked.AfterStep = afterStep
	rig.Must(t, w.Write(id))
}

func generations(t *testing.T, d Dir) int {
	found, err := filepath.Glob(filepath.Join(d.Path, "gen-*"))
	rig.Must(t, err)
	return len(found)
}

// The test runs itself as a child process that kills itself after its nth step. As in a
// real crash, no deferred clean-up runs.
func TestACrashAfterAnyStepLeavesAWholeIdentity(t *testing.T) {
	if path := os.Getenv("CRASH_DIR"); path != "" {
		left, err := strconv.Atoi(os.Getenv("CRASH_AFTER"))
		rig.Must(t, err)
		stored, err := Dir{Path: os.Getenv("CRASH_SOURCE")}.Read()
		rig.Must(t, err)
		write(t, Dir{Path: path}, stored, func() {
			if left--; left == 0 {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				time.Sleep(time.Minute)
			}
		})
		return
	}
	old, fresh, source := newIdentity(t), newIdentity(t), Dir{Path: t.TempDir()}
	old.HookPending = false
	write(t, source, fresh, nil)
	for situation, earlier := range map[string]int{"first issue": 0, "renewal": 2} {
		t.Run(situation, func(t *testing.T) {
			t.Parallel()
			seen := map[bool]int{}
			for step, finished := 1, false; !finished; step++ {
				d := Dir{Path: t.TempDir()}
				for range earlier {
					write(t, d, old, nil)
				}
				child := rig.Command(os.Args[0], "-test.run=^TestACrashAfterAnyStep").
					With("CRASH_DIR="+d.Path, "CRASH_SOURCE="+source.Path, fmt.Sprint("CRASH_AFTER=", step)).Run(t)
				if finished = child.Code == 0; child.Code > 0 {
					t.Fatal(child.Output())
				}
				stored, err := d.Read()
				if earlier > 0 || !errors.Is(err, ErrMissing) {
					rig.Must(t, err)
				}
				isFresh := err == nil && stored.Leaf().Equal(fresh.Leaf())
				rig.Equal(t, stored.HookPending, isFresh)
				seen[isFresh]++

				write(t, d, old, nil)
				_, err = d.Read()
				rig.Must(t, err)
				if n := generations(t, d); n > 2 {
					t.Fatalf("after a crash at step %d, the next write leaves %d generations", step, n)
				}
			}
			if seen[false] < 10 || seen[true] < 2 {
				t.Fatalf("the crashes did not fall on both sides of the swap: %v", seen)
			}
		})
	}
}

func TestKeysArePrivateFromTheirFirstByte(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for group, want := range map[string]fs.FileMode{"": 0o600, strconv.Itoa(os.Getegid()): 0o640} {
		d := Dir{Path: filepath.Join(t.TempDir(), "state", "id"), Group: group}
		write(t, d, newIdentity(t), func() {
			for _, name := range []string{KeyFile, CombinedFile} {
				paths, _ := filepath.Glob(filepath.Join(d.Path, "gen-*", name))
				for _, path := range paths {
					if info, err := os.Stat(path); err != nil || info.Mode()&^want != 0 {
						t.Errorf("%s has mode %v, %v", path, info.Mode(), err)
					}
				}
			}
		})
		info, err := os.Stat(filepath.Join(d.Path, KeyFile))
		rig.Must(t, err)
		rig.Equal(t, info.Mode(), want)
	}
}

func TestAStrictUmaskDoesNotLockTheCheckerOut(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	d := Dir{Path: filepath.Join(t.TempDir(), "state", "id")}
	write(t, d, newIdentity(t), nil)
	for name, want := range map[string]fs.FileMode{"..": 0o755, ".": 0o755, "current": 0o755, CAFile: 0o644, ".lock": 0o600} {
		info, err := os.Stat(filepath.Join(d.Path, name))
		rig.Must(t, err)
		rig.Equal(t, info.Mode().Perm(), want)
	}
}

func TestAReaderThatResolvedCurrentKeepsItsPair(t *testing.T) {
	d, first := Dir{Path: t.TempDir()}, newIdentity(t)
	notes := rig.Write(t, filepath.Join(d.Path, "gen-notes"), "the operator's")
	write(t, d, first, nil)
	before, err := os.Stat(d.Path)
	rig.Must(t, err)
	resolved, err := filepath.EvalSymlinks(filepath.Join(d.Path, "current"))
	rig.Must(t, err)

	write(t, d, newIdentity(t), nil)
	rig.Equal(t, rig.Load(t, filepath.Join(resolved, CertFile), filepath.Join(resolved, KeyFile)).Leaf().Equal(first.Leaf()), true)
	after, err := os.Stat(d.Path)
	rig.Must(t, err)
	rig.Equal(t, os.SameFile(before, after), true) // replacing the directory would break a bind mount of it
	rig.Equal(t, rig.Read(t, notes), "the operator's")
}

func TestOneWriterAtATime(t *testing.T) {
	d := Dir{Path: t.TempDir()}
	w, err := d.Lock(t.Context())
	rig.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = d.Lock(ctx)
	rig.Fails(t, err, "locking")
	w.Unlock()
	write(t, d, newIdentity(t), nil)
}

// A later release must read what this one stores, so the bytes are spelt out here.
func TestStoredFormatVersion1(t *testing.T) {
	d, id := Dir{Path: t.TempDir()}, newIdentity(t)
	id.Received, id.IssuerID = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC), "ca"
	id.Earlier = []revocation.Entry{{Serial: "0a", Expires: id.Received}}
	write(t, d, id, nil)
	rig.Must(t, d.SetRecord(Record{LastError: "oops", LastErrorAt: id.Received, Failures: 3}))
	rig.Equal(t, rig.Read(t, filepath.Join(d.Path, "current", "meta.json")), fmt.Sprintf(`{"format":1,"received":"2030-01-02T03:04:05Z","issuer":"ca","roots_sha256":"%x","earlier":[{"serial":"0a","expires":"2030-01-02T03:04:05Z"}]}`+"\n",
		sha256.Sum256([]byte(rig.Read(t, filepath.Join(d.Path, "ca.pem"))))))
	rig.Equal(t, rig.Read(t, filepath.Join(d.Path, "status.json")), `{"format":1,"last_error":"oops","last_error_at":"2030-01-02T03:04:05Z","failures":3}`+"\n")
	rig.Equal(t, rig.Read(t, filepath.Join(d.Path, "current", "hook-pending")), "")
	for _, name := range []string{"cert.pem", "key.pem", "ca.pem", "combined.pem"} {
		target, err := os.Readlink(filepath.Join(d.Path, name))
		rig.Must(t, err)
		rig.Equal(t, target, "current/"+name)
	}
}
