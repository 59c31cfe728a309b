// Package host does what the deb and rpm packages need on the machine that they
// are installed on: the steps after installing, at first boot, and before removal.
package host

import (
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

// printError reports an error that does not end the command.
func (h Host) printError(err error) { fmt.Fprintln(h.Stderr, "healthcert:", err) }
