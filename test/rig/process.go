package rig

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Cmd is a program to run. It does not inherit variables such as NOMAD_ADDR, which could
// point it at a server outside the test.
type Cmd struct {
	Args  []string // the program, then its arguments
	Env   []string
	Dir   string
	Stdin string
	User  *syscall.Credential
	// afterExit runs once the process has ended, before anything that waits for the end goes on.
	afterExit func()
}

// Command returns a Cmd.
func Command(args ...string) Cmd { return Cmd{Args: args} }

// With returns the command with more environment variables.
func (c Cmd) With(env ...string) Cmd {
	c.Env = slices.Concat(c.Env, env)
	return c
}

// As returns the command set to run as the given user and group. Neither has to exist.
func (c Cmd) As(uid, gid uint32) Cmd {
	c.User = &syscall.Credential{Uid: uid, Gid: gid}
	return c
}

// In returns the command with a working directory.
func (c Cmd) In(dir string) Cmd {
	c.Dir = dir
	return c
}

// A Buffer collects output, and may be read while it is written.
type Buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Has returns a check that the text has been written.
func (b *Buffer) Has(text string) func() error {
	return func() error {
		if !strings.Contains(b.String(), text) {
			return fmt.Errorf("%q is not in the log", text)
		}
		return nil
	}
}

// A Process is a running Cmd.
type Process struct {
	Stdout, Stderr Buffer
	cmd            *exec.Cmd
	exited         chan struct{}
}

// thrift returns the settings with which Nomad and Consul use about a quarter less CPU, where dozens
// of them share a few cores. A benchmark gets none, since it measures beside peers as users run them.
func thrift(t testing.TB) []string {
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		return nil
	}
	return []string{"GOMAXPROCS=1", "GOGC=300"}
}

func (c Cmd) start(t testing.TB) *Process {
	t.Helper()
	p := &Process{cmd: exec.Command(c.Args[0], c.Args[1:]...), exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		prefix, _, _ := strings.Cut(name, "_")
		return slices.Contains([]string{"NOMAD", "CONSUL", "VAULT", "AWS", "HEALTHCERT", "NOTIFY", "KUBECONFIG", "STEPPATH"}, prefix)
	})
	p.cmd.Env = slices.Concat(inherited, []string{"CHECKPOINT_DISABLE=1", "AWS_EC2_METADATA_DISABLED=true"}, c.Env)
	p.cmd.Dir, p.cmd.Stdin = c.Dir, strings.NewReader(c.Stdin)
	p.cmd.Stdout, p.cmd.Stderr = &p.Stdout, &p.Stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.User}
	dieWithParent(p.cmd.SysProcAttr)
	p.cmd.WaitDelay = time.Second
	Must(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // the exit code is in ProcessState
		if c.afterExit != nil {
			c.afterExit()
		}
	}()
	return p
}

// Start runs the command until the test ends. A failed test shows the end of its output.
func (c Cmd) Start(t testing.TB) *Process {
	t.Helper()
	p := c.start(t)
	t.Cleanup(func() {
		p.Kill()
		if log := p.logTail(); t.Failed() && log != "" {
			t.Logf("%s printed:\n%s", filepath.Base(c.Args[0]), log)
		}
	})
	return p
}

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Code is -1 if a signal ended it.
	Code int
}

// Output returns both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Run runs the command to its end.
func (c Cmd) Run(t testing.TB) Result {
	t.Helper()
	p := c.start(t)
	code := p.Wait(t)
	return Result{p.Stdout.String(), p.Stderr.String(), code}
}

// Exits runs the command, which must end with the code and print every part.
func (c Cmd) Exits(t testing.TB, code int, parts ...string) Result {
	t.Helper()
	r := c.Run(t)
	if r.Code != code {
		t.Fatalf("%q exited %d, want %d:\n%s", c.Args, r.Code, code, r.Output())
	}
	Contains(t, r.Output(), parts...)
	return r
}

// Must runs the command, which must succeed, and returns its standard output.
func (c Cmd) Must(t testing.TB) string {
	t.Helper()
	return c.Exits(t, 0).Stdout
}

// ExitsWith returns a check that runs the command and wants the code.
func (c Cmd) ExitsWith(t testing.TB, code int) func() error {
	return func() error {
		if r := c.Run(t); r.Code != code {
			return fmt.Errorf("exit %d: %s", r.Code, r.Output())
		}
		return nil
	}
}

// Pid returns the process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log returns all output so far.
func (p *Process) Log() string { return p.Stdout.String() + p.Stderr.String() }

func (p *Process) logTail() string {
	log := p.Log()
	return log[max(len(log)-3000, 0):]
}

// Logged returns a check that the process has printed the text.
func (p *Process) Logged(text string) func() error {
	return func() error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("%q is not in the log", text)
		}
		return nil
	}
}

// Signal sends a signal to the process alone.
func (p *Process) Signal(t testing.TB, signal syscall.Signal) {
	t.Helper()
	Must(t, p.cmd.Process.Signal(signal))
	if signal == syscall.SIGSTOP { // its other threads run on until the one that got the signal has had a turn
		Eventually(t, "every thread has stopped", p.stopped)
	}
}

func (p *Process) stopped() error {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.Pid()))
	for _, path := range threads {
		if status, err := os.ReadFile(path); err == nil && !strings.Contains(string(status), "State:\tT") {
			return fmt.Errorf("%s shows a thread that has not", path)
		}
	}
	return err
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Kill sends SIGKILL to the process and its children, and waits until it has exited.
func (p *Process) Kill() {
	if !p.Exited() {
		_ = syscall.Kill(-p.Pid(), syscall.SIGKILL)
	}
	<-p.exited
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop(t testing.TB) int {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	return p.Wait(t)
}

// Wait returns the exit code.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(10 * time.Minute):
		p.Kill()
		t.Fatalf("%q did not end:\n%s", p.cmd.Args, p.Log())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Await waits like Eventually, but fails at once if the process exits.
func (p *Process) Await(t testing.TB, what string, check func() error) {
	t.Helper()
	Eventually(t, what, func() error {
		err := check()
		if err != nil && p.Exited() {
			t.Fatalf("%s: %v\nThe process ended, with %s, after printing:\n%s", what, err, p.cmd.ProcessState, p.logTail())
		}
		return err
	})
}
