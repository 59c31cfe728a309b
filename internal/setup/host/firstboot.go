package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

const (
	// argsFile, in the config directory, holds the arguments for bootstrap.
	argsFile    = "bootstrap.args"
	maxArgsSize = 64 << 10
	// doneFile, in the state directory, keeps the first-boot unit from running again.
	doneFile = "first-boot-done"

	retryInterval = 5 * time.Second
)

// A BootstrapFunc does what "healthcert bootstrap" does with the arguments. It succeeds only if it has set the node up.
type BootstrapFunc func(ctx context.Context, args []string) (bootstrap.Result, error)

// FirstBoot bootstraps the node with the arguments in bootstrap.args, and enables
// the units that it needs. It retries for as long as patience, because the agent's
// certificate and the issuer's secret may still be on their way.
func (h Host) FirstBoot(ctx context.Context, patience time.Duration, run BootstrapFunc) error {
	result, err := h.bootstrapWithin(ctx, patience, run)
	if err != nil {
		return err
	}
	// These units are ordered after first boot, so waiting for them would never end.
	manager := h.Systemd.NoBlock()
	if err := manager.Enable(ctx, h.neededUnits(ctx, result)...); err != nil {
		return err
	}
	if result.InvolvesNomadDropIn() {
		if err := h.catchUp(ctx, manager); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(h.StateDir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(h.StateDir, doneFile), nil, 0o644)
}

// catchUp is for agents that started without bootstrap's files, because earlier attempts
// failed. It reloads Consul. It never restarts Nomad, since that may drain a client.
func (h Host) catchUp(ctx context.Context, manager systemd.Manager) error {
	if manager.IsActive(ctx, systemd.Nomad) {
		fmt.Fprintln(h.Stdout, "Nomad is already running, so its own unchecked registration in Consul stays until Nomad next restarts")
	}
	if !manager.IsActive(ctx, systemd.Consul) {
		return nil
	}
	fmt.Fprintln(h.Stdout, "reloading Consul")
	return manager.Reload(ctx, systemd.Consul)
}

func (h Host) bootstrapWithin(ctx context.Context, patience time.Duration, run BootstrapFunc) (result bootstrap.Result, err error) {
	deadline := time.Now().Add(patience)
	for {
		args, err := readArgs(filepath.Join(h.ConfigDir, argsFile))
		if err == nil {
			result, err = run(ctx, args)
		}
		if err == nil {
			return result, nil
		}
		h.printError(err)
		if !time.Now().Before(deadline) {
			return result, errors.New("not enrolled; Nomad and Consul may start unchecked, and this unit will try again")
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return result, context.Cause(ctx)
		}
	}
}

func (h Host) neededUnits(ctx context.Context, result bootstrap.Result) []systemd.Unit {
	if h.Systemd.IsEnabled(ctx, systemd.RenewTimer) {
		return result.Units
	}
	return append(result.Units, systemd.Renewer)
}

// readArgs reads one argument a line, with nothing quoted or expanded. It skips empty lines and comments.
func readArgs(path string) (args []string, err error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf(`%s is missing; write the flags for "healthcert bootstrap" there, one a line`, path)
	}
	// First boot runs as root, and whoever can write this file chooses what it does.
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || int(stat.Uid) != os.Geteuid() || info.Mode()&0o022 != 0 || info.Size() > maxArgsSize {
		return nil, fmt.Errorf("%s must belong to root, be writable by nobody else and hold at most 64 KiB", path)
	}
	text, err := readfile.Text(path, maxArgsSize)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		if arg := strings.Trim(line, " \t\n"); arg != "" && !strings.HasPrefix(arg, "#") {
			args = append(args, arg)
		}
	}
	return args, nil
}
