package renew

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

func (r *Renewer) hookTimeout() time.Duration { return cmp.Or(r.OnRenewTimeout, 30*time.Second) }

func (r *Renewer) runHook(ctx context.Context, s snapshot) error {
	timeout := r.hookTimeout()
	tooSlow := fmt.Errorf("it did not finish within on_renew_timeout (%s)", timeout)
	// Stop a hanging hook halfway between the next renewal and the expiry, so that there is still time to renew.
	if s.problem == nil && !s.isDue() {
		if left := s.due.Sub(s.at) + s.verified.NotAfter().Sub(s.due)/2; left < timeout {
			timeout, tooSlow = left, errors.New("it was still running when the next renewal could wait no longer")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	output, err := newHookOutput()
	if err != nil {
		return fmt.Errorf("on_renew %q cannot start: %w", r.OnRenew[0], err)
	}
	cmd := exec.CommandContext(ctx, r.OnRenew[0], r.OnRenew[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isHiddenFromHook), "HEALTHCERT_IDENTITY="+r.Name, "HEALTHCERT_DIR="+r.Dir)
	cmd.Stdout, cmd.Stderr = output.writer, output.writer
	// The hook gets its own process group, so that killing it kills its children too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	if err = cmd.Run(); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = tooSlow
	}
	if text := strings.TrimSpace(output.finish()); err == nil {
		return nil
	} else if text != "" {
		err = fmt.Errorf("%w, after printing %q", err, text)
	}
	return fmt.Errorf("on_renew %q failed: %w; the new certificate is in place, and the hook will run again", r.OnRenew[0], err)
}

// isHiddenFromHook reports whether a variable must not reach the hook: the
// renewer's credentials, and its notification settings from systemd.
func isHiddenFromHook(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return slices.Contains([]string{
		"VAULT_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC",
	}, name)
}
