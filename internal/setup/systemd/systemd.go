// Package systemd names the packaged units, and controls them through systemctl.
package systemd

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// A Unit is the name of a systemd unit.
type Unit string

// The package's units, and those of the two agents.
const (
	FirstBoot       Unit = "healthcert-bootstrap.service"
	Gate            Unit = "healthgate.service"
	KeyCopier       Unit = "healthgate-keys.service"
	Renewer         Unit = "healthcert.service"
	RenewOnce       Unit = "healthcert-renew.service"
	RenewTimer      Unit = "healthcert-renew.timer"
	Heartbeat       Unit = "healthprobe-heartbeat.service"
	Relay           Unit = "healthprobe-relay.service"
	Publisher       Unit = "healthprobe-jwks.service"
	PublisherSocket Unit = "healthprobe-jwks.socket"
	Nomad           Unit = "nomad.service"
	Consul          Unit = "consul.service"
)

// A Manager controls a machine's units. Every call of systemctl goes through it.
type Manager struct {
	// Installed is true if the machine has systemctl. Running is true if it was
	// also booted with systemd, which an image that is being built may not be.
	Installed, Running bool

	// Run runs a program, and waits for it to end.
	Run     func(ctx context.Context, program string, args ...string) error
	noBlock bool
}

// Local returns the Manager of the machine that this program runs on.
func Local() Manager {
	_, err := exec.LookPath("systemctl")
	_, notBooted := os.Stat("/run/systemd/system")
	return Manager{Installed: err == nil, Running: notBooted == nil, Run: runProgram}
}

func runProgram(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, strings.Join(strings.Fields(string(output)), " "))
	}
	return nil
}

func (s Manager) systemctl(ctx context.Context, units []Unit, args ...string) error {
	if s.noBlock {
		args = append(args, "--no-block")
	}
	for _, unit := range units {
		args = append(args, string(unit))
	}
	return s.Run(ctx, "systemctl", args...)
}

// NoBlock returns a Manager that does not wait for units to start or stop.
func (s Manager) NoBlock() Manager {
	s.noBlock = true
	return s
}

// IsActive reports whether the unit is running.
func (s Manager) IsActive(ctx context.Context, unit Unit) bool {
	return s.systemctl(ctx, []Unit{unit}, "is-active", "--quiet") == nil
}

// IsEnabled reports whether the unit starts at boot.
func (s Manager) IsEnabled(ctx context.Context, unit Unit) bool {
	return s.systemctl(ctx, []Unit{unit}, "is-enabled", "--quiet") == nil
}

// Enable starts the units, now and at every boot.
func (s Manager) Enable(ctx context.Context, units ...Unit) error {
	if len(units) == 0 {
		return nil
	}
	return s.systemctl(ctx, units, "enable", "--now")
}

// Disable keeps the units from starting at boot, and stops them if systemd is running.
func (s Manager) Disable(ctx context.Context, units ...Unit) error {
	if !s.Running {
		return s.systemctl(ctx, units, "disable")
	}
	return s.systemctl(ctx, units, "disable", "--now")
}

// Start starts the units.
func (s Manager) Start(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "start")
}

// SetEnabled says whether a unit starts at boot. It neither starts nor stops it.
func (s Manager) SetEnabled(ctx context.Context, unit Unit, enabled bool) error {
	if enabled {
		return s.systemctl(ctx, []Unit{unit}, "enable")
	}
	return s.systemctl(ctx, []Unit{unit}, "disable")
}

// Reload reloads a unit. It fails for one that cannot reload, and never restarts it.
func (s Manager) Reload(ctx context.Context, unit Unit) error {
	return s.systemctl(ctx, []Unit{unit}, "reload")
}

// Stop stops the units.
func (s Manager) Stop(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "stop")
}

// RestartIfRunning restarts those of the units that are running.
func (s Manager) RestartIfRunning(ctx context.Context, units ...Unit) error {
	return s.systemctl(ctx, units, "try-restart")
}

// ReadUnitFiles makes systemd read its unit files again.
func (s Manager) ReadUnitFiles(ctx context.Context) error {
	return s.systemctl(ctx, nil, "daemon-reload")
}
