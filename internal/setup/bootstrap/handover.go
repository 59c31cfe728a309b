package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// reloadWait is how long Consul may take to load a file once it has been told to.
const reloadWait = 10 * time.Second

// ErrNotReloaded means that the stand-in is written, but Consul has not read it.
var ErrNotReloaded = errors.New("Consul still runs the earlier checks, and could not be reloaded")

// A Handover gives the agent's registration back to Nomad, after a checker that defined its services in a
// file of Consul's. Nomad registers itself only when it starts. Until then the file stays as a stand-in,
// with TCP checks alone, so that the agent stays in DNS without any of our programs.
type Handover struct {
	StateDir string
	// Record is kept up to date, here and on disk.
	Record *record.Record
	// Agent is zero if Nomad's config cannot be read.
	Agent   nomadconf.Agent
	Systemd systemd.Manager
	DryRun  bool
}

// Run takes the handover as far as it can go now. It does nothing on a node that has none to make.
func (h Handover) Run(ctx context.Context, out io.Writer) (Result, error) {
	w := &writer{out: out, dryRun: h.DryRun}
	err := h.run(ctx, w)
	return w.result, err
}

func (h Handover) run(ctx context.Context, w *writer) error {
	begins := slices.ContainsFunc(h.Record.Files, isDropIn)
	if begins {
		if err := h.writeStandIn(w); err != nil {
			return err
		}
	}
	if h.Record.StandIn == "" || begins && h.DryRun {
		return nil
	}
	text, err := os.ReadFile(h.Record.StandIn)
	if isMissing(h.Record.StandIn) {
		return h.forgetStandIn(w)
	} else if err != nil {
		return err
	}
	services, token, err := checker.DefinedServices(text)
	if err != nil {
		return fmt.Errorf("%s is damaged: %w; delete it, restart Nomad and reload Consul", h.Record.StandIn, err)
	}
	client, err := h.consulClient(token)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotReloaded, err)
	}
	defer client.Close()
	if !h.DryRun && (begins || runsEarlierChecks(ctx, client, services)) {
		if err := h.reload(ctx, w, client, services); err != nil {
			return err
		}
	}
	if !h.standInCanGo(ctx, client, services) {
		return nil
	}
	if err := w.remove([]string{h.Record.StandIn}); err != nil {
		return err
	}
	for _, s := range services {
		if h.DryRun {
			break
		} else if err := client.DeregisterService(ctx, s.ID); err != nil && !isUnreachable(err) {
			w.result.Steps = append(w.result.Steps, "Reload Consul, which still has the stand-in's services: consul reload")
			break
		}
	}
	return h.forgetStandIn(w)
}

// Reverse makes Consul run the earlier checks again, once their file is back. Consul has forgotten their
// status, so the file is rewritten to start them as passing. The caller puts it back again afterwards.
func (h Handover) Reverse(ctx context.Context) error {
	i := slices.IndexFunc(h.Record.Files, isConsulFile)
	if i < 0 || isMissing(h.Record.Files[i]) {
		return h.reloadConsul(ctx)
	}
	f, err := readPlannedFile(h.Record.Files[i])
	if err != nil {
		return err
	}
	services, token, readErr := checker.DefinedServices(f.Data)
	if f.Data, err = checker.StartingPassing(f.Data); cmp.Or(readErr, err) != nil {
		return fmt.Errorf("%s is damaged: %w", f.path, cmp.Or(readErr, err))
	}
	client, err := h.consulClient(token)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := (&writer{out: io.Discard}).write(f); err != nil {
		return err
	}
	if err := h.reloadConsul(ctx); err != nil {
		return err
	}
	return awaitLoaded(f.path, func() bool { return runsEarlierChecks(ctx, client, services) })
}

// consulClient talks to the agent's Consul with the token of our Consul file, or with Nomad's if that has none.
func (h Handover) consulClient(token string) (*consul.Client, error) {
	access := h.Agent.Consul.Access
	if token != "" {
		access.Token, access.TokenFile = token, ""
	}
	return consul.New(access.WithEnvironment())
}

// writeStandIn rewrites our Consul file, and removes Nomad's drop-in.
func (h Handover) writeStandIn(w *writer) error {
	dropIn := h.Record.Files[slices.IndexFunc(h.Record.Files, isDropIn)]
	if i := slices.IndexFunc(h.Record.Files, isConsulFile); i >= 0 && !isMissing(h.Record.Files[i]) {
		h.Record.StandIn = h.Record.Files[i]
		f, err := readPlannedFile(h.Record.StandIn)
		if err != nil {
			return err
		}
		if f.Data, err = checker.StandIn(f.Data, h.reachable); err != nil {
			return fmt.Errorf("%s is damaged: %w; delete it, and run this again", f.path, err)
		}
		if err := w.write(f); err != nil {
			return err
		}
	}
	if err := w.remove([]string{dropIn}); err != nil {
		return err
	}
	if !slices.Contains(h.Record.NomadConfig, filepath.Dir(dropIn)) {
		w.result.Steps = append(w.result.Steps, "If Nomad's command line names "+dropIn+", take that out before Nomad next starts")
	}
	h.Record.Files = slices.DeleteFunc(slices.Clone(h.Record.Files), func(path string) bool { return path == dropIn || path == h.Record.StandIn })
	return w.saveRecord(h.StateDir, *h.Record)
}

func (h Handover) forgetStandIn(w *writer) error {
	h.Record.StandIn = ""
	return w.saveRecord(h.StateDir, *h.Record)
}

// reachable returns where this machine reaches a registered address. As Nomad's own checks
// do, it takes the bind address, since a node behind NAT cannot reach the advertised one.
func (h Handover) reachable(registered network.HostPort) network.HostPort {
	advertised, local := h.Agent.Advertised, h.Agent.Local
	if bound, known := map[network.HostPort]network.HostPort{advertised.HTTP: local.HTTP, advertised.RPC: local.RPC, advertised.Serf: local.Serf}[registered]; known {
		return bound
	}
	return registered
}

// reload makes a running Consul read the stand-in, and waits until it has.
func (h Handover) reload(ctx context.Context, w *writer, client *consul.Client, services []checker.DefinedService) (err error) {
	if err = h.reloadConsul(ctx); isUnreachable(err) && h.Agent.Name != "" {
		return nil // Consul is not running, and reads the file when it starts
	}
	if err == nil {
		err = awaitLoaded(h.Record.StandIn, func() bool { return !runsEarlierChecks(ctx, client, services) })
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotReloaded, err)
	}
	w.printAction("reloaded", "would reload", "Consul")
	w.result.ReloadedConsul = true
	return nil
}

// awaitLoaded waits until Consul shows that it has read the file at path. A reload through systemd returns before that.
func awaitLoaded(path string, loaded func() bool) error {
	for deadline := time.Now().Add(reloadWait); !loaded(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("it did not load " + path + ", and its log says why")
		}
	}
	return nil
}

// reloadConsul reloads the agent's Consul through systemd. Where that does not run it, it
// uses Consul's API, with Nomad's token and then with the one in this program's environment.
func (h Handover) reloadConsul(ctx context.Context) (err error) {
	if h.Systemd.Running && h.Systemd.IsActive(ctx, systemd.Consul) && h.Systemd.Reload(ctx, systemd.Consul) == nil {
		return nil
	}
	operator := h.Agent.Consul.Access
	operator.Token, operator.TokenFile = "", ""
	for _, access := range []consul.Options{h.Agent.Consul.Access, operator} {
		var client *consul.Client
		if client, err = consul.New(access.WithEnvironment()); err != nil {
			return err
		}
		err = client.Reload()
		if client.Close(); err == nil {
			break
		}
	}
	return err
}

func isUnreachable(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func isDropIn(path string) bool     { return filepath.Base(path) == nomadconf.DropInName }
func isConsulFile(path string) bool { return filepath.Ext(path) == ".json" }
