package host

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/systemd"
	"github.com/healthcert/healthcert/test/rig"
)

// A testHost has temporary directories, and notes its commands in place of
// running them. The system tests run the same code under real systemd.
type testHost struct {
	Host
	output rig.Buffer
	// on are the units that are active and enabled.
	on []systemd.Unit
	// failures are the errors of commands, by their first argument.
	failures map[string]error
	commands []string
}

func newTestHost(t *testing.T, on ...systemd.Unit) *testHost {
	h := &testHost{on: on}
	h.Host = Host{
		Systemd:   systemd.Manager{Installed: true, Running: true, Run: h.run},
		ConfigDir: t.TempDir(), StateDir: filepath.Join(t.TempDir(), "state"),
		Stdout: &h.output, Stderr: &h.output,
	}
	return h
}

func (h *testHost) run(_ context.Context, _ string, args ...string) error {
	if !strings.HasPrefix(args[0], "is-") {
		h.commands = append(h.commands, strings.ReplaceAll(strings.Join(args, " "), ".service", ""))
		return h.failures[args[0]]
	}
	if !slices.Contains(h.on, systemd.Unit(args[len(args)-1])) {
		return errors.New("off")
	}
	return nil
}

func (h *testHost) ran(t *testing.T, want ...string) {
	t.Helper()
	rig.Equal(t, strings.Join(h.commands, "\n"), strings.Join(want, "\n"))
}

func (h *testHost) write(t *testing.T, name, text string) string {
	return rig.Write(t, filepath.Join(h.ConfigDir, name), text)
}

func (h *testHost) firstBootIsDone() bool { return exists(filepath.Join(h.StateDir, doneFile)) }

func TestAfterInstall(t *testing.T) {
	const users, restart = "healthcert.conf", "try-restart healthgate healthcert healthprobe-heartbeat healthprobe-relay"
	h := newTestHost(t)
	h.failures = map[string]error{"try-restart": errors.New("failed")}
	rig.Must(t, h.AfterInstall(t.Context()))
	h.ran(t, users, "daemon-reload", restart)
	rig.Contains(t, h.output.String(), "a unit did not restart")

	h = newTestHost(t)
	h.Systemd.Running, h.failures = false, map[string]error{users: exec.ErrNotFound}
	rig.Must(t, h.AfterInstall(t.Context()))
	h.ran(t, users)
	h.failures[users] = errors.New("no free ID")
	rig.Fails(t, h.AfterInstall(t.Context()), "no free ID")
}

func TestArgsHoweverTheyWereSaved(t *testing.T) {
	const odd = "--nomad-config=/a b 'c' \"d\" $HOME `g`; #h"
	for way, saved := range rig.Saved("# Ours.\n" + odd + "\n\n--state-dir\n/* é\\n\n") {
		args, err := readArgs(rig.Write(t, filepath.Join(t.TempDir(), argsFile), saved))
		if want := []string{odd, "--state-dir", `/* é\n`}; err != nil || !slices.Equal(args, want) {
			t.Errorf("%s: got %q, %v; want %q", way, args, err, want)
		}
	}
}

func TestRefusedArgs(t *testing.T) {
	path := filepath.Join(t.TempDir(), argsFile)
	read := func() error {
		_, err := readArgs(path)
		return err
	}
	rig.Fails(t, read(), "bootstrap.args is missing")
	for _, flag := range []string{"--config", "--config=/a", "--dry-run", "-dry-run", "--undo=true", "--dev"} {
		rig.Write(t, path, "--node=a\n"+flag+"\n")
		rig.Fails(t, read(), flag+" has no place")
	}
	rig.Write(t, path, strings.Repeat("#", maxArgsSize+1))
	rig.Fails(t, read(), "at most 64 KiB")
	rig.Write(t, path, strings.Repeat("#", maxArgsSize))
	rig.Must(t, read())

	rig.Write(t, path, "--delegate=/dev\n--group\ndev\n")
	for _, mode := range []os.FileMode{0o664, 0o646} {
		rig.Must(t, os.Chmod(path, mode))
		rig.Fails(t, read(), "writable by nobody else")
	}
	rig.Must(t, os.Chmod(path, 0o644))
	rig.Must(t, read())

	rig.NeedRoot(t)
	rig.Must(t, os.Chown(path, 1, 0))
	rig.Fails(t, read(), "must belong to root")
}

func TestFirstBootUnits(t *testing.T) {
	const enable = "enable --now --no-block healthgate"
	const restartNomad, reloadConsul = "try-restart --no-block nomad", "try-reload-or-restart --no-block consul"
	agents, dropIn := []systemd.Unit{systemd.Nomad, systemd.Consul}, []string{"/etc/nomad.d/zz-healthcert.hcl"}
	for name, c := range map[string]struct {
		on     []systemd.Unit
		file   string
		result bootstrap.Result
		want   []string
	}{
		"before the agents start": {result: bootstrap.Result{Files: dropIn}, want: []string{enable + " healthcert"}},
		"with the timer":          {on: []systemd.Unit{systemd.RenewTimer}, want: []string{enable}},
		"with a heartbeat":        {on: agents, file: "heartbeat.env", want: []string{enable + " healthcert healthprobe-heartbeat"}},
		"with a relay":            {file: "relay.env", want: []string{enable + " healthcert healthprobe-relay"}},
		"after the agents start":  {on: agents, result: bootstrap.Result{Files: dropIn}, want: []string{enable + " healthcert", restartNomad, reloadConsul}},
		"a drop-in was removed":   {on: agents, result: bootstrap.Result{Removed: dropIn}, want: []string{enable + " healthcert", restartNomad, reloadConsul}},
		"Nomad may not restart":   {on: agents, file: "never-restart-nomad", result: bootstrap.Result{Files: dropIn}, want: []string{enable + " healthcert", reloadConsul}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newTestHost(t, c.on...)
			h.write(t, argsFile, "")
			if c.file != "" {
				h.write(t, c.file, "")
			}
			rig.Must(t, h.FirstBoot(t.Context(), 0, func(context.Context, []string) (bootstrap.Result, error) { return c.result, nil }))
			h.ran(t, c.want...)
			rig.Equal(t, h.firstBootIsDone(), true)
		})
	}
}

func TestFirstBootRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, attempts := newTestHost(t), 0
		h.write(t, argsFile, "")
		succeedsAt := func(attempt int) BootstrapFunc {
			attempts = 0
			return func(context.Context, []string) (result bootstrap.Result, err error) {
				if attempts++; attempts < attempt {
					err = errors.New("no secret yet")
				}
				return result, err
			}
		}
		rig.Fails(t, h.FirstBoot(t.Context(), time.Minute, succeedsAt(14)), "not enrolled")
		rig.Equal(t, attempts, 13)
		rig.Contains(t, h.output.String(), "healthcert: no secret yet\n")
		h.ran(t)

		stopped, stop := context.WithCancel(t.Context())
		stop()
		rig.Fails(t, h.FirstBoot(stopped, time.Minute, succeedsAt(2)), "canceled")

		h.failures = map[string]error{"enable": errors.New("masked")}
		rig.Fails(t, h.FirstBoot(t.Context(), 0, succeedsAt(1)), "masked")
		rig.Equal(t, h.firstBootIsDone(), false)

		h.failures = nil
		rig.Must(t, h.FirstBoot(t.Context(), time.Minute, succeedsAt(13)))
		rig.Equal(t, h.firstBootIsDone(), true)
	})
}

// recordFile leaves a file as if bootstrap had added it at first boot.
func (h *testHost) recordFile(t *testing.T, name string) string {
	path := h.write(t, name, "")
	rig.Write(t, filepath.Join(h.StateDir, "bootstrap.json"), rig.Fields{"format": 1, "files": []string{path}}.JSON(t))
	rig.Write(t, filepath.Join(h.StateDir, doneFile), "")
	return path
}

func TestBeforeRemove(t *testing.T) {
	const units = " healthcert-bootstrap healthcert-renew.timer healthcert healthprobe-heartbeat healthprobe-relay healthgate"
	const stopFirst, disable, stopLast = "stop healthcert-bootstrap healthprobe-heartbeat", "disable --now" + units, "stop healthcert-renew healthgate-keys"
	withAgents := []string{stopFirst, "try-restart nomad", "try-reload-or-restart consul", disable, stopLast}
	for name, c := range map[string]struct {
		file               string
		installed, running bool
		want               []string
	}{
		"a drop-in":       {"zz-healthcert.hcl", true, true, withAgents},
		"a heartbeat":     {"heartbeat.env", true, true, withAgents},
		"another checker": {"haproxy.cfg", true, true, []string{stopFirst, disable, stopLast}},
		"in an image":     {"zz-healthcert.hcl", true, false, []string{"disable" + units}},
		"without systemd": {"zz-healthcert.hcl", false, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := newTestHost(t, systemd.Nomad, systemd.Consul)
			h.Systemd.Installed, h.Systemd.Running = c.installed, c.running
			path := h.recordFile(t, c.file)
			rig.Must(t, h.BeforeRemove(t.Context(), h.write(t, "healthcert.hcl", "broken {")))
			h.ran(t, c.want...)
			rig.Contains(t, h.output.String(), "removed       "+path+"\n")
			rig.Equal(t, exists(path) || h.firstBootIsDone(), false)
		})
	}
}

func TestBeforeRemoveFailures(t *testing.T) {
	h := newTestHost(t, systemd.Nomad)
	broken := h.write(t, "healthcert.hcl", "broken {")
	rig.Fails(t, h.BeforeRemove(t.Context(), broken), "not removed")
	h.ran(t)

	// With the record it goes through, even if Nomad does not restart.
	h.recordFile(t, "zz-healthcert.hcl")
	h.failures = map[string]error{"try-restart": errors.New("failed")}
	rig.Must(t, h.BeforeRemove(t.Context(), broken))
	rig.Contains(t, h.output.String(), "restart Nomad and reload Consul yourself")
}
