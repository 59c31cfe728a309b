package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// BeforeRemove undoes bootstrap, so that Nomad registers itself in Consul again,
// and disables the package's units. If it fails, the package must stay: Consul
// would take a missing probe for a dead agent.
func (h Host) BeforeRemove(ctx context.Context, configPath string) error {
	result, err := h.undo(configPath)
	for _, path := range result.Removed {
		fmt.Fprintf(h.Stdout, "%-13s %s\n", "removed", path)
	}
	if err != nil {
		h.printError(err)
		return errors.New(`not removed, since Consul would be left running a missing probe; make "healthcert bootstrap --undo" succeed first`)
	}
	if err := os.Remove(filepath.Join(h.StateDir, doneFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	units := []systemd.Unit{systemd.FirstBoot, systemd.RenewTimer, systemd.Renewer, systemd.Heartbeat, systemd.Relay, systemd.Gate}
	if !h.Systemd.Installed {
		return nil
	} else if !h.Systemd.Running {
		return h.Systemd.Disable(ctx, units...)
	}
	// These two stop first, since either would put checks back on the restarted Nomad.
	if err := h.Systemd.Stop(ctx, systemd.FirstBoot, systemd.Heartbeat); err != nil {
		return err
	}
	hadHeartbeat := slices.ContainsFunc(result.Removed, func(path string) bool { return filepath.Base(path) == heartbeatEnvFile })
	if (hadHeartbeat || result.InvolvesNomadDropIn()) && h.reloadAgents(ctx, h.Systemd) != nil {
		h.printError(errors.New("restart Nomad and reload Consul yourself"))
	}
	if err := h.Systemd.Disable(ctx, units...); err != nil {
		return err
	}
	return h.Systemd.Stop(ctx, systemd.RenewOnce, systemd.KeyCopier)
}

// undo undoes bootstrap. A broken config does not stop it if bootstrap's record is in its usual place.
func (h Host) undo(configPath string) (bootstrap.Result, error) {
	first, err := bootstrap.Undo(bootstrap.Options{ConfigPath: configPath}, io.Discard)
	if err == nil || !exists(record.Path(h.StateDir)) {
		return first, err
	}
	h.printError(err)
	second, err := bootstrap.Undo(bootstrap.Options{ConfigPath: configPath, StateDir: h.StateDir}, io.Discard)
	second.Removed = append(first.Removed, second.Removed...)
	return second, err
}
