package renew

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAFailedHookKeepsTheCertificateAndRunsAgain(t *testing.T) {
	f := newFixture(t)
	f.OnRenew = []string{"sh", "-c", `cat "$HEALTHCERT_DIR/ready"`}
	for _, wantIssued := range []bool{true, false} {
		issued, err := f.Once(t.Context())
		rig.Equal(t, issued, wantIssued)
		rig.Fails(t, err, "exit status 1", "ready: No such file", "will run again")
		s := f.Status()
		rig.Equal(t, s.State, Valid)
		rig.Equal(t, s.HookPending, true)
	}
	rig.Write(t, f.path("ready"), "")
	f.once(false)
	rig.Equal(t, f.Status().HookPending, false)
	rig.Equal(t, f.Status().LastError, "")
}

func TestAHangingHookIsKilledWithItsChildren(t *testing.T) {
	f := newFixture(t)
	f.OnRenew, f.OnRenewTimeout = []string{"sh", "-c", `sleep 600 & echo $! > "$HEALTHCERT_DIR/pid"; wait`}, 2*time.Second
	rig.Fails(t, f.Issue(t.Context()), "on_renew_timeout (2s)")
	pid, err := strconv.Atoi(strings.TrimSpace(rig.Read(t, f.path("pid"))))
	rig.Must(t, err)
	rig.Eventually(t, "the child ends", func() error {
		state := rig.Command("cat", fmt.Sprintf("/proc/%d/stat", pid)).Run(t).Stdout
		if syscall.Kill(pid, 0) == nil && !strings.Contains(state, ") Z ") {
			return errors.New("it is running")
		}
		return nil
	})
}

func TestAHangingHookIsStoppedInTimeForTheNextRenewal(t *testing.T) {
	f := newFixture(t)
	f.Profile.TTL, f.OnRenew, f.OnRenewTimeout = 5*time.Second, []string{"sleep", "600"}, time.Hour
	rig.Fails(t, f.Issue(t.Context()), "the next renewal could wait no longer")
}

func TestAHookGetsItsArgumentsAsTextAndNoCredential(t *testing.T) {
	t.Setenv("VAULT_TOKEN", "secret")
	t.Setenv("KEPT", "kept")
	f := newFixture(t)
	f.OnRenew = []string{"sh", "-c", `printf '%s|' "$0" "$HEALTHCERT_IDENTITY" "$VAULT_TOKEN" "$KEPT" > "$HEALTHCERT_DIR/out"`, `$(id) ; "x"`}
	f.once(true)
	rig.Equal(t, rig.Read(t, f.path("out")), `$(id) ; "x"|consul||kept|`)
}

func TestAHooksOutputIsBounded(t *testing.T) {
	f := newFixture(t)
	f.OnRenew = []string{"sh", "-c", "seq 100000; exit 3"}
	err := f.Issue(t.Context())
	rig.Fails(t, err, "exit status 3", "100000")
	if len(err.Error()) > 1000 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
}
