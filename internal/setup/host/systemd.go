package host

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// A Unit is the name of a systemd unit.
type Unit string

// The package's units, and those of the two agents.
const (
	firstBootUnit Unit = "healthcert-bootstrap.service"
	gateUnit      Unit = "healthgate.service"
	keyCopierUnit Unit = "healthgate-keys.service"
	renewerUnit   Unit = "healthcert.service"
	renewOnceUnit Unit = "healthcert-renew.service"
	renewTimer    Unit = "healthcert-renew.timer"
	heartbeatUnit Unit = "healthprobe-heartbeat.service"
	relayUnit     Unit = "healthprobe-relay.service"
	nomadUnit     Unit = "nomad.service"
	consulUnit    Unit = "consul.service"
)

// Systemd controls a machine's units. Every call of systemctl goes through it.
type Systemd struct {
	// Installed is true if the machine has systemctl. Running is true if it was
	// also booted with systemd, which an image that is being built may not be.
	Installed, Running bool

	run     func(ctx context.Context, program string, args ...string) error
	noBlock bool
}

func localSystemd() Systemd {
	_, err := exec.LookPath("systemctl")
	return Systemd{Installed: err == nil, Running: exists("/run/systemd/system"), run: runProgram}
}

func runProgram(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(cmd.Args, " "), err)
	}
	return nil
}

func (s Systemd) systemctl(ctx context.Context, units []Unit, args ...string) error {
	if s.noBlock {
		args = append(args, "--no-block")
	}
	for _, unit := range units {
		args = append(args, string(unit))
	}
	return s.run(ctx, "systemctl", args...)
}

// NoBlock returns a Systemd that does not wait for units to start or stop.
func (s Systemd) NoBlock() Systemd {
	s.noBlock = true
	return s
}

// IsActive reports whether the unit is running.
func (s Systemd) IsActive(ctx context.Context, unit Unit) bool {
	return s.systemctl(ctx, []Unit{unit}, "is-active", "--quiet") == nil
}

// IsEnabled reports whether the unit starts at boot.
func (s Systemd) IsEnabled(ctx context.Context, unit Unit) bool {
	return s.systemctl(ctx, []Unit{unit}, "is-enabled", "--quiet") == nil
}

// Enable starts the units, now and at every boot.
func (s Systemd) Enable(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "enable", "--now")
}

// Disable keeps the units from starting at boot, and stops them if systemd is running.
func (s Systemd) Disable(ctx context.Context, units ...Unit) error {
	if !s.Running {
		return s.systemctl(ctx, units, "disable")
	}
	return s.systemctl(ctx, units, "disable", "--now")
}

// Stop stops the units.
func (s Systemd) Stop(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "stop")
}

// RestartIfRunning restarts those of the units that are running.
func (s Systemd) RestartIfRunning(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "try-restart")
}

// ReloadIfRunning reloads those of the units that are running, or restarts one that cannot reload.
func (s Systemd) ReloadIfRunning(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "try-reload-or-restart")
}

// ReadUnitFiles makes systemd read its unit files again.
func (s Systemd) ReadUnitFiles(ctx context.Context) error {
	return s.systemctl(ctx, nil, "daemon-reload")
}
