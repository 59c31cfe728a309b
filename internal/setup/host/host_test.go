package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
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
		switch args[0] {
		case "enable":
			h.on = append(h.on, systemd.Unit(args[len(args)-1]))
		case "disable", "stop":
			h.on = slices.DeleteFunc(slices.Clone(h.on), func(unit systemd.Unit) bool { return slices.Contains(args, string(unit)) })
		}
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

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (h *testHost) firstBootIsDone() bool { return exists(filepath.Join(h.StateDir, doneFile)) }

func TestAfterInstall(t *testing.T) {
	const users = "healthcert.conf"
	h := newTestHost(t)
	h.failures = map[string]error{"try-restart": errors.New("failed")}
	rig.Must(t, h.AfterInstall(t.Context()))
	h.ran(t, users, "daemon-reload", "try-restart healthgate healthcert", "try-restart healthprobe-heartbeat healthprobe-relay healthprobe-jwks")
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
	const reloadConsul = "reload --no-block consul"
	gate := []systemd.Unit{systemd.Gate}
	agents, dropIn := []systemd.Unit{systemd.Nomad, systemd.Consul}, []string{"/etc/nomad.d/zz-healthcert.hcl"}
	for name, c := range map[string]struct {
		on     []systemd.Unit
		file   string
		result bootstrap.Result
		want   []string
	}{
		"before the agents start": {result: bootstrap.Result{Units: gate, Files: dropIn}, want: []string{enable + " healthcert"}},
		"with the timer":          {on: []systemd.Unit{systemd.RenewTimer}, result: bootstrap.Result{Units: gate}, want: []string{enable}},
		"with a heartbeat":        {on: agents, result: bootstrap.Result{Units: append(gate, systemd.Heartbeat)}, want: []string{enable + " healthprobe-heartbeat healthcert"}},
		"with no agent":           {want: []string{"enable --now --no-block healthcert"}},
		"with nothing to start":   {on: []systemd.Unit{systemd.RenewTimer}},
		"after the agents start":  {on: agents, result: bootstrap.Result{Units: gate, Files: dropIn}, want: []string{enable + " healthcert", reloadConsul}},
		"a drop-in was removed":   {on: agents, result: bootstrap.Result{Units: gate, Removed: dropIn}, want: []string{enable + " healthcert", reloadConsul}},
		"never-restart-nomad":     {on: agents, file: "never-restart-nomad", result: bootstrap.Result{Units: gate, Files: dropIn}, want: []string{enable + " healthcert", reloadConsul}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newTestHost(t, c.on...)
			h.write(t, argsFile, "")
			if c.file != "" {
				h.write(t, c.file, "")
			}
			rig.Must(t, h.FirstBoot(t.Context(), 0, func(context.Context, []string) (bootstrap.Result, error) { return c.result, nil }))
			h.ran(t, c.want...)
			rig.Equal(t, strings.Contains(h.output.String(), "stays until Nomad next restarts"), slices.Contains(c.want, reloadConsul))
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

// recordFile leaves a file as if bootstrap had added it at first boot, beside a Nomad whose Consul is silent.
func (h *testHost) recordFile(t *testing.T, kind checker.Kind, name string) string {
	path := h.write(t, name, "")
	nomad := h.write(t, "nomad.hcl", fmt.Sprintf("bind_addr = \"127.0.0.1\"\nadvertise {\n http = \"127.0.0.1\"\n}\nclient {\n enabled = true\n}\nconsul {\n address = %q\n}\n", rig.Loopback(rig.Port(t))))
	rig.Write(t, record.Path(h.StateDir), rig.Fields{"format": 1, "up": true, "checker": kind, "nomad_config": []string{nomad}, "files": []string{path}}.JSON(t))
	rig.Write(t, filepath.Join(h.StateDir, doneFile), "")
	return path
}

// remove runs BeforeRemove with a config that does not load.
func (h *testHost) remove(t *testing.T) error {
	return h.BeforeRemove(t.Context(), h.write(t, "healthcert.hcl", "broken {"), slog.New(slog.NewTextHandler(&h.output, nil)))
}

func TestBeforeRemove(t *testing.T) {
	const units = " healthcert-bootstrap healthcert-renew.timer healthcert healthprobe-heartbeat healthprobe-relay healthprobe-jwks.socket healthprobe-jwks healthgate"
	booted := []string{"stop healthcert-bootstrap", "disable --now" + units, "stop healthcert-renew healthgate-keys"}
	for name, c := range map[string]struct {
		kind               checker.Kind
		file               string
		installed, running bool
		want               []string
	}{
		"a drop-in":       {checker.ConsulScript, "zz-healthcert.hcl", true, true, booted},
		"another checker": {checker.HAProxy, "haproxy.cfg", true, true, booted},
		"in an image":     {checker.ConsulScript, "zz-healthcert.hcl", true, false, []string{"disable" + units}},
		"without systemd": {checker.ConsulScript, "zz-healthcert.hcl", false, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := newTestHost(t, systemd.Nomad, systemd.Consul)
			h.Systemd.Installed, h.Systemd.Running = c.installed, c.running
			path := h.recordFile(t, c.kind, c.file)
			rig.Must(t, h.remove(t))
			h.ran(t, c.want...)
			rig.Contains(t, h.output.String(), "removed       "+path+"\n")
			rig.Equal(t, exists(path) || h.firstBootIsDone(), false)
		})
	}
}

func TestBeforeRemoveWithoutTheRecord(t *testing.T) {
	h := newTestHost(t, systemd.Nomad)
	rig.Fails(t, h.remove(t), "not removed")
	h.ran(t, "stop healthcert-bootstrap")

	h.recordFile(t, checker.ConsulScript, "zz-healthcert.hcl")
	rig.Must(t, h.remove(t))
}

func TestBeforeRemoveWithASilentConsul(t *testing.T) {
	h := newTestHost(t, systemd.Heartbeat)
	h.recordFile(t, checker.Consul, "heartbeat.env")
	rig.Must(t, h.remove(t))
	rig.Contains(t, h.output.String(), "Removing anyway")

	// TTL checks would run out once Consul is back.
	h = newTestHost(t, systemd.Heartbeat)
	h.recordFile(t, checker.ConsulTTL, "heartbeat.env")
	rig.Fails(t, h.remove(t), "not removed")
	rig.Contains(t, h.output.String(), "systemctl stop healthprobe-heartbeat")
	rig.Must(t, h.Systemd.Stop(t.Context(), systemd.Heartbeat))
	rig.Must(t, h.remove(t))
}
