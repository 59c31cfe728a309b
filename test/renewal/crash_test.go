package renewal_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/rig"
)

// bareNode has a config and a delegate, and no agent.
func bareNode(t *testing.T, extra string) *rig.Node {
	ca, n := rig.NewCA(t), rig.NewNode(t, nil)
	delegate := ca.Delegate(t, "node-1")
	rig.Must(t, os.Chmod(delegate.KeyFile, 0o644)) // for the unprivileged renewer
	rig.Write(t, n.Config, fmt.Sprintf(`node = "node-1"
state_dir = "state"
agent { ca_file = "ca.pem" }
issuer "local" {
  cert_file = %q
  key_file  = %q
}
identity "consul" {
}
`, delegate.CertFile, delegate.KeyFile)+extra)
	rig.Write(t, filepath.Join(n.Dir, "ca.pem"), rig.Read(t, ca.CertFile))
	return n
}

// mustBeValid fails the test unless the node's identity is valid, and returns its serial.
func mustBeValid(t *testing.T, n *rig.Node) string {
	t.Helper()
	r := renew.Renewer{Dir: n.Identity, CAFile: filepath.Join(n.Dir, "ca.pem")}
	r.Profile.Name, r.Profile.TTL = rig.Name(t, "node-1", "health"), 168*time.Hour
	s := r.Status()
	if s.State != renew.Valid {
		t.Fatalf("%s: %s", s.State, s.Problem)
	}
	return s.Serial
}

func TestKillAtRandomPoints(t *testing.T) {
	t.Parallel()
	n := bareNode(t, "")
	issue, random := n.Healthcert(t, "issue"), rand.New(rand.NewPCG(1, 2))
	issue.Must(t)

	// Adjust the delay toward the moment when the files are swapped on this machine, so
	// that the kills land near the swap and not during start-up.
	delay, serial, kills, swapped := 20*time.Millisecond, mustBeValid(t, n), 0, 0
	for kills < 200 {
		p := issue.Start(t)
		time.Sleep(time.Duration(float64(delay) * (0.7 + 0.5*random.Float64())))
		p.Kill()
		if p.Wait(t) == -1 {
			kills++
		}
		if after := mustBeValid(t, n); after == serial {
			delay += delay / 10
		} else {
			serial, swapped, delay = after, swapped+1, delay-delay/5
		}
		if count := generations(t, n.Identity); count > 2 {
			t.Fatalf("%d generations", count)
		}
	}
	rig.Must(t, atLeast("runs that got past the swap", swapped, 10))
	issue.Must(t)
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	n := bareNode(t, "")
	rig.Must(t, os.Mkdir(n.StateDir, 0o755))
	if r := rig.Command("mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", n.StateDir).Run(t); r.Code != 0 {
		rig.Missing(t, "cannot mount a tmpfs: %s", r.Stderr)
	}
	t.Cleanup(func() { rig.Command("umount", n.StateDir).Must(t) })
	n.Healthcert(t, "issue").Must(t)
	serial, filler := mustBeValid(t, n), filepath.Join(n.StateDir, "filler")
	rig.Fails(t, os.WriteFile(filler, make([]byte, 1<<20), 0o600), "no space")

	// Free the disk one page at a time, so that each write fails one file later.
	failures := 0
	for n.Healthcert(t, "issue").Run(t).Code != 0 {
		n.Healthcert(t, "issue").Exits(t, 1, n.Identity, "no space left on device")
		rig.Equal(t, mustBeValid(t, n), serial)
		rig.Equal(t, generations(t, n.Identity), 1)
		info, err := os.Stat(filler)
		rig.Must(t, err)
		rig.Must(t, os.Truncate(filler, info.Size()-int64(os.Getpagesize())))
		failures++
	}
	rig.Must(t, atLeast("failures", failures, 5))
	if mustBeValid(t, n) == serial {
		t.Error("nothing was issued")
	}
}

func TestReadOnlyDirectory(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	const user = 4201
	n := bareNode(t, "")
	rig.Must(t, os.Chown(n.Dir, user, user))
	n.Healthcert(t, "issue").As(user, user).Must(t)
	serial := mustBeValid(t, n)

	rig.Must(t, os.Chmod(n.Identity, 0o555))
	n.Healthcert(t, "issue").As(user, user).Exits(t, 1, n.Identity, "permission denied")
	n.Healthcert(t, "renew", "--once").As(user, user).Exits(t, 0, "not due")
	rig.Equal(t, mustBeValid(t, n), serial)
	rig.Must(t, os.Chmod(n.Identity, 0o755))
	n.Healthcert(t, "issue").As(user, user).Must(t)
}

func TestTwoRenewersAtOnce(t *testing.T) {
	t.Parallel()
	n := bareNode(t, "")
	n.SetIdentity(t, `ttl = "5s"`+"\n"+`on_renew = ["sh", "-c", "readlink \"$HEALTHCERT_DIR/current\" >> \"$HEALTHCERT_DIR/hooks\""]`)
	a, b := n.Healthcert(t, "renew").Start(t), n.Healthcert(t, "renew").Start(t)
	rig.Eventually(t, "the first issue", n.Healthcert(t, "status").ExitsWith(t, 0))
	rig.Eventually(t, "renewals", func() error {
		mustBeValid(t, n)
		return atLeast("certificates", issuedCount(a)+issuedCount(b), 5)
	})
	rig.Equal(t, a.Stop(t)+b.Stop(t), 0)
	log := a.Log() + b.Log()
	rig.Lacks(t, log, "level=ERROR")
	rig.Equal(t, strings.Count(log, "no identity has been issued"), 1)
	seen := map[string]bool{}
	for _, generation := range strings.Fields(rig.Read(t, filepath.Join(n.Identity, "hooks"))) {
		if seen[generation] {
			t.Errorf("the hook ran twice for %s", generation)
		}
		seen[generation] = true
	}
}

func TestAHookCutOffByACrashRunsAgain(t *testing.T) {
	t.Parallel()
	n := bareNode(t, "")
	n.SetIdentity(t, `on_renew = ["sh", "-c", "cd \"$HEALTHCERT_DIR\"; test -e crashed || { touch crashed; kill -9 $PPID; exit; }; test -e ready && touch reloaded"]`)
	once := n.Healthcert(t, "renew", "--once")
	once.Exits(t, -1)
	serial := mustBeValid(t, n)
	n.Healthcert(t, "status").Exits(t, 0, "on_renew has yet to run")
	once.Exits(t, 1, "on_renew", "will run again")
	rig.Write(t, filepath.Join(n.Identity, "ready"), "")
	once.Must(t)
	rig.Read(t, filepath.Join(n.Identity, "reloaded"))
	rig.Equal(t, mustBeValid(t, n), serial)
}
