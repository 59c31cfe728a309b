package host

import (
	"context"
	"errors"
	"os/exec"

	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// AfterInstall creates the units' users, and after an upgrade restarts what was
// running. It enables nothing, since a node has no config until bootstrap has run.
func (h Host) AfterInstall(ctx context.Context) error {
	if err := h.Systemd.Run(ctx, "systemd-sysusers", "healthcert.conf"); err != nil && !errors.Is(err, exec.ErrNotFound) {
		return err
	}
	if !h.Systemd.Running {
		return nil
	}
	if err := h.Systemd.ReadUnitFiles(ctx); err != nil {
		return err
	}
	// healthprobe's units restart afterwards, so that they are not down while the gate starts.
	if errors.Join(
		h.Systemd.RestartIfRunning(ctx, systemd.Gate, systemd.Renewer),
		h.Systemd.RestartIfRunning(ctx, systemd.Heartbeat, systemd.Relay, systemd.Publisher),
	) != nil {
		h.printError(errors.New(`a unit did not restart; see "systemctl --failed"`))
	}
	return nil
}
