package node

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/config"
)

// A Package is the deb or the rpm, installed on a Host. Its methods are the steps that the package manager runs.
type Package struct {
	Host
	// StateDir is the directory that the packaged units use.
	StateDir string
}

// AfterInstall creates the units' users, and after an upgrade restarts what was
// running. It enables nothing, since a node has no config until it is set up.
func (p Package) AfterInstall(ctx context.Context) error {
	_, err := p.Systemd.Run(ctx, "systemd-sysusers", "healthcert.conf")
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		return err
	}
	if !p.Systemd.Running {
		return nil
	}
	if err := p.Systemd.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	// A restart of the gate or the relay fails the checks of consul-script and consul-http. The move restarts the gate.
	if record, err := ReadRecord(p.StateDir, nil); err == nil && record.Retired != "" && record.DropIn != "" {
		p.Log.Warn(`this node has a retired checker, so its gate stays at the earlier version until "healthcert up"`)
		if p.Systemd.systemctl(ctx, "try-restart", RenewerUnit, PublisherUnit) != nil {
			p.Log.Warn(`a unit did not restart; see "systemctl --failed"`)
		}
		return nil
	}
	// The heartbeat goes first, because that of consul-ttl warns while the gate is down, and today's passes.
	// healthprobe's units never restart together with the gate, or they would be down until it has started.
	if errors.Join(
		p.Systemd.systemctl(ctx, "try-restart", HeartbeatUnit),
		p.Systemd.systemctl(ctx, "try-restart", GateUnit, RenewerUnit),
		p.Systemd.systemctl(ctx, "try-restart", RelayUnit, PublisherUnit),
	) != nil {
		p.Log.Warn(`a unit did not restart; see "systemctl --failed"`)
	}
	return nil
}

// BeforeRemove does what "healthcert down" does, and disables the rest of the package's units.
// If it fails, the package must stay, because Consul's checks still need our programs.
func (p Package) BeforeRemove(ctx context.Context) error {
	if p.Systemd.Installed { // first boot may still be trying, and would set the node up again
		if err := p.Systemd.Set(ctx, FirstBootUnit, UnitState{}); err != nil {
			return err
		}
	}
	down := Request{Goal: Down, ConfigPath: p.UnitConfig}
	if _, err := config.Load(p.UnitConfig); err != nil {
		down.StateDir = p.StateDir
	}
	switch _, err := p.Run(ctx, down); {
	case errors.Is(err, ErrStillAttached): // the units have stopped, and what is left in Consul does no harm
		p.Log.Warn(`removing anyway. The checks on Nomad's services go when Nomad next restarts. `+
			`If Consul lists a service "healthcert" on this node, deregister it`, "error", err)
	case err != nil:
		return fmt.Errorf("%w\nNot removed, since Consul would drop a healthy agent without our programs. "+
			`Make "healthcert down" succeed first`, err)
	}
	if err := removeFile(filepath.Join(p.StateDir, firstBootDone)); err != nil || !p.Systemd.Running {
		return err
	}
	return p.Systemd.systemctl(ctx, "stop", RenewOnceUnit, KeyCopierUnit)
}
