package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/systemd"
	"github.com/healthcert/healthcert/internal/setup/up"
)

// BeforeRemove does what "healthcert down" does, and disables the rest of the package's units.
// If it fails, the package must stay, because Consul's checks still need our programs.
func (h Host) BeforeRemove(ctx context.Context, configPath string, log *slog.Logger) error {
	// First boot may still be trying, and would set the node up again.
	if h.Systemd.Running {
		if err := h.Systemd.Stop(ctx, systemd.FirstBoot); err != nil {
			return err
		}
	}
	if err := h.down(ctx, configPath, log); err != nil {
		h.printError(err)
		return errors.New(`not removed, since Consul would drop a healthy agent without our programs; make "healthcert down" succeed first`)
	}
	if err := os.Remove(filepath.Join(h.StateDir, doneFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !h.Systemd.Installed {
		return nil
	}
	err := h.Systemd.Disable(ctx, systemd.FirstBoot, systemd.RenewTimer, systemd.Renewer, systemd.Heartbeat, systemd.Relay,
		systemd.PublisherSocket, systemd.Publisher, systemd.Gate)
	if err != nil || !h.Systemd.Running {
		return err
	}
	return h.Systemd.Stop(ctx, systemd.RenewOnce, systemd.KeyCopier)
}

// down takes the node down. It only warns of checks that stay in Consul, unless they need the heartbeat.
func (h Host) down(ctx context.Context, configPath string, log *slog.Logger) error {
	o := up.DownOptions{ConfigPath: configPath, UnitConfig: configPath, Systemd: h.Systemd}
	if _, err := config.Load(configPath); err != nil {
		o.StateDir = h.StateDir
	}
	_, err := up.Down(ctx, o, h.Stdout, log)
	if !errors.Is(err, up.ErrStillAttached) {
		return err
	}
	// Down leaves the heartbeat running if its checks would run out without it.
	if h.Systemd.Running && h.Systemd.IsActive(ctx, systemd.Heartbeat) {
		return fmt.Errorf(`%w; if Consul is gone for good, run "systemctl stop %s"`, err, systemd.Heartbeat)
	}
	h.printError(err)
	fmt.Fprintln(h.Stderr, `Removing anyway. The checks on Nomad's services go when Nomad next restarts. If Consul lists a service "healthcert" on this node, deregister it.`)
	return nil
}
