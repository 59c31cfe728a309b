package node

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
)

// A Package is the deb or the rpm, installed on a Host. Its methods are the steps that the package manager runs.
type Package struct {
	Host
	// StateDir is the directory that the packaged units use.
	StateDir string
}

// AfterInstall creates the units' users, and after an upgrade migrates the CRLs and restarts what was
// running. It enables nothing, since a node has no config until it is set up.
func (p Package) AfterInstall(ctx context.Context) error {
	_, err := p.Systemd.Run(ctx, "systemd-sysusers", "healthcert.conf")
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		return err
	}
	if !p.Systemd.Running {
		p.migrateCRLs(ctx)
		return nil
	}
	if err := p.Systemd.systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	// The renewer restarts first, so that the earlier release's renewer stores no CRL after the migration.
	restarts := []error{p.Systemd.systemctl(ctx, "try-restart", RenewerUnit)}
	isMigrated := p.migrateCRLs(ctx)
	rounds := [][]Unit{
		// The heartbeat restarts before the gate. While the gate is down, the checks of
		// consul-ttl's heartbeat would warn, and those of today's heartbeat pass.
		// No unit of healthprobe restarts together with the gate, or it would be down until the gate has started.
		{HeartbeatUnit}, {GateUnit}, {RelayUnit, PublisherUnit},
	}
	if p.hasRetiredChecks() {
		rounds = p.roundsUnderRetiredChecks()
	}
	for _, units := range rounds {
		// If the CRLs are not migrated, leave the gate alone. It still obeys the
		// old copies, whereas today's gate would refuse every other host.
		if isMigrated || !slices.Contains(units, GateUnit) {
			restarts = append(restarts, p.Systemd.systemctl(ctx, "try-restart", units...))
		}
	}
	if errors.Join(restarts...) != nil {
		p.Log.Warn(`a unit did not restart; see "systemctl --failed"`)
	}
	return nil
}

// gateSettings returns the gate's part of the config, since a mistake in another block does not stop the gate.
// With no readable config, they name only the packaged state directory.
func (p Package) gateSettings() gateconfig.Settings {
	if settings, err := gateconfig.Load(p.UnitConfig); err == nil {
		return *settings
	}
	return gateconfig.Settings{StateDir: p.StateDir}
}

// migrateCRLs reports whether the store has the entries of every CRL that an earlier release has stored.
func (p Package) migrateCRLs(ctx context.Context) bool {
	err := crlsync.New(&config.Config{Settings: p.gateSettings()}, p.Log).Migrate(ctx)
	if err != nil {
		p.Log.Warn(`the gate stays at the earlier version, and gets no new revocation. `+
			`Correct this, and run "healthcert renew --once" and "systemctl restart healthgate"`, "error", err)
	}
	return err == nil
}

// hasRetiredChecks reports whether the node has consul-script or consul-http,
// whose checks fail while the gate or the relay restarts.
func (p Package) hasRetiredChecks() bool {
	record, err := ReadRecord(p.gateSettings().StateDir, nil)
	return err == nil && record.Retired != "" && record.DropIn != ""
}

// roundsUnderRetiredChecks returns the units to restart on a node with retired checks. It leaves the gate's restart
// to the "up" that moves the node, unless the earlier gate would miss revocations until then.
func (p Package) roundsUnderRetiredChecks() [][]Unit {
	if p.gateSettings().HasRevocationBlock {
		return [][]Unit{{GateUnit}, {PublisherUnit}}
	}
	p.Log.Warn(`this node has a retired checker, so its gate stays at the earlier version until "healthcert up"`)
	return [][]Unit{{PublisherUnit}}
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
	_, err := p.Run(ctx, down)
	switch {
	case errors.Is(err, ErrStillAttached): // the units have stopped, and what is left in Consul does no harm
		p.Log.Warn(`removing anyway. The checks on Nomad's services go when Nomad next restarts. `+
			`If Consul lists a service "healthcert" on this node, deregister it`, "error", err)
	case err != nil:
		return fmt.Errorf("%w\nNot removed, since Consul would drop a healthy agent without our programs. "+
			`Make "healthcert down" succeed first`, err)
	}
	if err := removeFile(filepath.Join(p.StateDir, firstBootDone)); err != nil {
		return err
	}
	if !p.Systemd.Running {
		return nil
	}
	return p.Systemd.systemctl(ctx, "stop", RenewOnceUnit, KeyCopierUnit)
}
