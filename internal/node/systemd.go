package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/render"
)

// A Unit is the name of a systemd unit.
type Unit string

// The package's units, and those of the two agents.
const (
	FirstBootUnit   Unit = "healthcert-bootstrap.service"
	GateUnit        Unit = "healthgate.service"
	KeyCopierUnit   Unit = "healthgate-keys.service"
	RenewerUnit     Unit = "healthcert.service"
	RenewOnceUnit   Unit = "healthcert-renew.service"
	RenewTimer      Unit = "healthcert-renew.timer"
	HeartbeatUnit   Unit = "healthprobe-heartbeat.service"
	RelayUnit       Unit = "healthprobe-relay.service"
	PublisherUnit   Unit = "healthprobe-jwks.service"
	PublisherSocket Unit = "healthprobe-jwks.socket"
	NomadUnit       Unit = "nomad.service"
	ConsulUnit      Unit = "consul.service"
)

// unitsInStartOrder returns the units that set-up starts and stops.
func unitsInStartOrder() []Unit {
	return []Unit{GateUnit, RenewerUnit, RenewTimer, RelayUnit, HeartbeatUnit, PublisherSocket, PublisherUnit}
}

// unitOf returns the unit that runs a checker's daemon, or "" if it has none.
func unitOf(kind render.Kind) Unit {
	return map[render.Kind]Unit{render.Consul: HeartbeatUnit, render.HTTP: RelayUnit, render.JWKS: PublisherUnit}[kind]
}

// unitsOf returns every unit that a checker needs.
func unitsOf(kind render.Kind) []Unit {
	if kind == render.JWKS {
		return []Unit{PublisherSocket, PublisherUnit}
	}
	return without([]Unit{unitOf(kind)}, "")
}

// Systemd controls a machine's units. Every call of systemctl goes through it.
type Systemd struct {
	// Installed is true if the machine has systemctl. Running is true if it was
	// also booted with systemd, which an image that is being built may not be.
	Installed, Running bool
	// Run runs a program to its end, and returns what it printed.
	Run     func(ctx context.Context, program string, args ...string) (string, error)
	noBlock bool
}

// LocalSystemd returns the Systemd of the machine that this program runs on.
func LocalSystemd() Systemd {
	_, err := exec.LookPath("systemctl")
	isInstalled := err == nil
	_, err = os.Stat("/run/systemd/system")
	isBooted := err == nil
	return Systemd{Installed: isInstalled, Running: isInstalled && isBooted, Run: runProgram}
}

func runProgram(ctx context.Context, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		oneLine := strings.Join(strings.Fields(stderr.String()), " ")
		return "", fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, oneLine)
	}
	return string(output), nil
}

func (s Systemd) systemctl(ctx context.Context, verb string, units ...Unit) error {
	args := strings.Fields(verb)
	if s.noBlock {
		args = append(args, "--no-block")
	}
	for _, unit := range units {
		args = append(args, string(unit))
	}
	_, err := s.Run(ctx, "systemctl", args...)
	return err
}

// NoBlock returns a Systemd that does not wait for units to start or stop.
func (s Systemd) NoBlock() Systemd {
	s.noBlock = true
	return s
}

// IsActive reports whether the unit is running.
func (s Systemd) IsActive(ctx context.Context, unit Unit) bool {
	return s.Running && s.systemctl(ctx, "is-active --quiet", unit) == nil
}

// IsEnabled reports whether the unit starts at boot.
func (s Systemd) IsEnabled(ctx context.Context, unit Unit) bool {
	return s.systemctl(ctx, "is-enabled --quiet", unit) == nil
}

// Property returns one of a unit's properties, or "" if systemd cannot be asked.
func (s Systemd) Property(ctx context.Context, unit Unit, name string) string {
	if !s.Running {
		return ""
	}
	output, _ := s.Run(ctx, "systemctl", "show", "--property="+name, string(unit))
	for line := range strings.Lines(output) {
		if value, found := strings.CutPrefix(line, name+"="); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// HasUnit reports whether systemd says that the unit is installed.
func (s Systemd) HasUnit(ctx context.Context, unit Unit) bool {
	return s.Property(ctx, unit, "LoadState") == "loaded"
}

// Set brings a unit into a state. Where systemd is not running, it only enables or disables the unit.
func (s Systemd) Set(ctx context.Context, unit Unit, to UnitState) error {
	atBoot, now := "disable", "stop"
	if to.Enabled {
		atBoot = "enable"
	}
	if to.Active {
		now = "start"
	}
	switch {
	case !s.Running:
		return s.systemctl(ctx, atBoot, unit)
	case to.Enabled == to.Active:
		return s.systemctl(ctx, atBoot+" --now", unit)
	}
	return errors.Join(s.systemctl(ctx, atBoot, unit), s.systemctl(ctx, now, unit))
}

// Restart restarts a unit, or starts it if it has stopped meanwhile.
func (s Systemd) Restart(ctx context.Context, unit Unit) error {
	if err := s.systemctl(ctx, "try-restart", unit); err != nil {
		return err
	}
	return s.systemctl(ctx, "start", unit)
}

// Reload reloads a unit. It fails for one that cannot reload, and never restarts it.
func (s Systemd) Reload(ctx context.Context, unit Unit) error {
	return s.systemctl(ctx, "reload", unit)
}
