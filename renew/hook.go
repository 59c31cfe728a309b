package renew

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const defaultHookTimeout = 30 * time.Second

func (r *Renewer) hookTimeout() time.Duration { return cmp.Or(r.OnRenewTimeout, defaultHookTimeout) }

// hookLimit returns how long the hook may run now, and the error to report if it runs longer.
func (r *Renewer) hookLimit(s snapshot) (limit time.Duration, tooSlow error) {
	limit = r.hookTimeout()
	if s.problem == nil && !s.isDue() {
		// Stop a hanging hook halfway between the next renewal and the expiry, so that there is still time to renew.
		halfway := s.due.Add(s.verified.NotAfter().Sub(s.due) / 2)
		if left := halfway.Sub(s.at); left < limit {
			return left, errors.New("it was still running when the next renewal could wait no longer")
		}
	}
	return limit, fmt.Errorf("it did not finish within on_renew_timeout (%s)", limit)
}

// runHook runs OnRenew. If that fails, the error has the end of its output.
func (r *Renewer) runHook(ctx context.Context, s snapshot) error {
	timeout, tooSlow := r.hookLimit(s)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	output, err := newHookOutput()
	if err != nil {
		return fmt.Errorf("on_renew %q cannot start: %w", r.OnRenew[0], err)
	}
	cmd := exec.CommandContext(ctx, r.OnRenew[0], r.OnRenew[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), isHiddenFromHook)
	cmd.Env = append(cmd.Env, "HEALTHCERT_IDENTITY="+r.Name, "HEALTHCERT_DIR="+r.Dir)
	cmd.Stdout, cmd.Stderr = output.writer, output.writer
	// The hook gets its own process group, so that killing it kills its children too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }

	err = cmd.Run()
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = tooSlow
	}
	text := strings.TrimSpace(output.finish())
	if err == nil {
		return nil
	}
	if text != "" {
		err = fmt.Errorf("%w, after printing %q", err, text)
	}
	return fmt.Errorf("on_renew %q failed: %w; the new certificate is in place, and the hook will run again",
		r.OnRenew[0], err)
}

// isHiddenFromHook reports whether a variable must not reach the hook: the
// renewer's credentials, and its notification settings from systemd.
func isHiddenFromHook(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	return slices.Contains([]string{
		"VAULT_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC",
	}, name)
}

// A hookOutput is the pipe to which a hook prints, and the last bytes that the hook has printed.
type hookOutput struct {
	reader, writer *os.File
	tail           tailBuffer
	copied         chan error
}

func newHookOutput() (*hookOutput, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &hookOutput{reader: reader, writer: writer, copied: make(chan error, 1)}
	go func() {
		_, err := io.Copy(&o.tail, o.reader)
		o.copied <- err
	}()
	return o, nil
}

// finish returns the end of the output, once the hook has exited.
func (o *hookOutput) finish() string {
	_ = o.writer.Close()
	_ = o.reader.SetReadDeadline(time.Now().Add(time.Second))
	if err := <-o.copied; err == nil {
		_ = o.reader.Close()
	} else {
		drain(o.reader) // a process that the hook started still has the pipe open
	}
	return string(o.tail)
}

// drain discards what a daemon prints to the pipe that it inherited from the hook. If the pipe lost its reader, by
// a Close or by our own exit, the daemon's next write would kill the daemon. So a cat reads the pipe until it ends.
func drain(pipe *os.File) {
	_ = pipe.SetReadDeadline(time.Time{})
	cat := exec.Command("cat")
	cat.Stdin = pipe
	cat.Dir = "/"
	cat.Env = []string{}
	cat.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err := cat.Start()
	go func() {
		defer pipe.Close()
		if err == nil {
			_ = cat.Wait()
		}
		_, _ = io.Copy(io.Discard, pipe) // if there is no cat, read the pipe for as long as this process runs
	}()
}

// A tailBuffer keeps the end of what is written to it.
type tailBuffer []byte

func (t *tailBuffer) Write(p []byte) (int, error) {
	const keep = 512
	*t = append(*t, p[max(len(p)-keep, 0):]...)
	*t = (*t)[max(len(*t)-keep, 0):]
	return len(p), nil
}
