// Package host does what the deb and rpm packages need on the machine that they
// are installed on: the steps after installing, at first boot, and before removal.
package host

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// A Host is a machine with the package installed.
type Host struct {
	Systemd systemd.Manager
	// ConfigDir and StateDir are the directories that the packaged units use.
	ConfigDir, StateDir string
	Stdout, Stderr      io.Writer
}

// Local returns the machine that this program runs on.
func Local() Host {
	return Host{
		Systemd:   systemd.Local(),
		ConfigDir: filepath.Dir(config.DefaultPath),
		StateDir:  config.DefaultStateDir,
		Stdout:    os.Stdout,
		Stderr:    os.Stderr,
	}
}

// reloadAgents makes a running Nomad and Consul notice that bootstrap has changed
// their files. Nomad needs a restart, since it reads auto_advertise only at start.
// Its tasks keep running.
func (h Host) reloadAgents(ctx context.Context, manager systemd.Manager) error {
	if manager.IsActive(ctx, systemd.Nomad) {
		if exists(filepath.Join(h.ConfigDir, "never-restart-nomad")) {
			fmt.Fprintln(h.Stderr, "restart Nomad yourself: until then its services in Consul are not as its config says")
		} else {
			fmt.Fprintln(h.Stdout, "restarting Nomad, whose registration in Consul has changed")
			if err := manager.RestartIfRunning(ctx, systemd.Nomad); err != nil {
				return err
			}
		}
	}
	if !manager.IsActive(ctx, systemd.Consul) {
		return nil
	}
	fmt.Fprintln(h.Stdout, "reloading Consul")
	return manager.ReloadIfRunning(ctx, systemd.Consul)
}

// printError reports an error that does not end the command.
func (h Host) printError(err error) { fmt.Fprintln(h.Stderr, "healthcert:", err) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
