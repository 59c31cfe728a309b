package node

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/renew"
)

// Facts are what Observe finds on a node.
type Facts struct {
	// Have is the State that the node has.
	Have State
	// Unrecorded are files that lie where a checker's would, and that the record does not list.
	Unrecorded []File
	// Loopback is this machine's loopback address.
	Loopback string
	AgentFacts
	Issuer  IssuerFacts
	Renewer RenewerFacts

	Consul ConsulFacts
	// ConsulSign says why the node seems to have Consul. It is "" if there is no sign.
	ConsulSign string
	// StandInCanGo is true if the agent stays in DNS without the stand-in file.
	StandInCanGo bool

	// Packaged is true if the packaged units run the programs, or will after this command.
	Packaged bool
	// Users holds the user that runs each kind of checker, where that is known.
	Users map[render.Kind]*User
	// Groups holds the group with which each kind of checker can read its key, where it needs one and that is known.
	Groups map[render.Kind]string
}

// RenewerFacts are what "healthcert renew" has written about itself, under whatever supervisor it runs.
type RenewerFacts struct {
	State  renewer.State
	ReadAt time.Time
	// Err says why the State could not be read. Only the renewer's user and root may read it.
	Err error
}

// isRunning reports whether the renewer is known to be running.
func (r RenewerFacts) isRunning() bool { return !r.State.LastActive.IsZero() }

// Observe reads the node: Nomad and its settings, our files, the units and Consul. It changes nothing.
func (h Host) Observe(ctx context.Context, s Spec) (Facts, error) {
	f, err := h.observeMachine(ctx, s)
	if err != nil {
		return f, err
	}
	f.greetAgent(ctx, s)
	if s.needsConsul() {
		h.observeConsul(ctx, s, &f)
	}
	return f, nil
}

// observeMachine is the part of Observe that asks no server.
func (h Host) observeMachine(ctx context.Context, s Spec) (f Facts, err error) {
	f.Loopback = network.Loopback()
	f.AgentFacts, err = h.observeAgent(ctx, s)
	if err != nil && !s.Goal.takesDown() { // a node can be taken down without Nomad's settings
		return f, err
	}
	f.Have = State{StateDir: s.StateDir, Record: s.Stored.Record, Config: s.Stored.Config}
	f.Have.Units = h.observeUnits(ctx, s)
	f.Have.RenewerLacksVariables = s.startsUnits() && h.renewerLacks(ctx, s.Variables)
	if !s.Stored.IsByHand() && s.StateDir != "" {
		if err := observeFiles(s, &f); err != nil {
			return f, err
		}
		observeKeys(s, &f.Have)
	}
	if s.StateDir != "" {
		f.Renewer.State, f.Renewer.Err = renewer.ReadState(s.StateDir)
		f.Renewer.ReadAt = time.Now()
	}
	f.Issuer = observeIssuer(s, f)
	h.observeUsers(ctx, s, &f)
	if _, err := atomicfile.LookupGroup(s.Group); err != nil {
		return f, usagef("name the group of the user that runs the checker", "--group: %w", err)
	}
	return f, nil
}

func observeFiles(s Spec, f *Facts) error {
	var errs []error
	read := func(path string) File {
		text, err := readfile.Text(path, readfile.MaxPEM)
		if errors.Is(err, fs.ErrNotExist) {
			return File{}
		}
		if !s.Goal.takesDown() { // a file need not be read to be removed
			errs = append(errs, err)
		}
		return File{path, text}
	}
	if s.Stored.ConfigText != nil {
		f.Have.ConfigFile = File{s.ConfigPath, s.Stored.ConfigText}
	}
	f.Have.NodeCAFile = read(s.nodeCAPath())
	for _, path := range s.Stored.Files {
		if file := read(path); file.Path != "" {
			f.Have.Files = append(f.Have.Files, file)
		}
	}
	for _, kind := range render.Kinds() {
		path := s.filePath(kind)
		if s.Goal.SetsUp() && !slices.Contains(s.Stored.Files, path) {
			f.Unrecorded = append(f.Unrecorded, read(path))
		}
	}
	f.Have.StandIn = observeStandIn(s.Stored.Migration)
	return errors.Join(errs...)
}

// observeKeys finds every directory that holds a key of ours, even one that a crash has left out of the config.
func observeKeys(s Spec, have *State) {
	have.Identities = map[string]Identity{}
	observeStateDir(s, have)
	if pair, err := readSigner(s.DelegateDir()); err == nil {
		have.Signer = Signer{pair, atomicdir.HasPrevious(s.DelegateDir())}
	}
	if s.Stored.Config != nil {
		observeIdentities(s.Stored.Config, have)
	}
}

// observeStateDir finds our entries in the state directory.
// The operator may keep other things there, or may have named the wrong directory.
func observeStateDir(s Spec, have *State) {
	isOurStateDir := s.Stored.Exists() || s.Stored.Config != nil
	entries, _ := os.ReadDir(s.StateDir) // a new node has no state directory
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(s.StateDir, entry.Name())
		isDelegateDir := path == s.DelegateDir()
		hasOurName := isDelegateDir || name == HealthLabel || s.Stored.Checkers.use(name)
		isOurs := (isOurStateDir && hasOurName) || atomicdir.Linked(path, identitydir.KeyFile)
		isRenewers := name == renewer.UnwrapDir || name == renewer.StateFile
		switch {
		case (isOurs && isDelegateDir) || isRenewers:
			have.Purgeable = append(have.Purgeable, path)
		case isOurs && (atomicdir.InUse(path) || isEmptyDir(path)):
			have.Identities[path] = Identity{Label: name}
		}
	}
}

// observeIdentities finds the identities that a config names, and whether each needs a new certificate.
func observeIdentities(c *config.Config, have *State) {
	current := map[string]bool{}
	if identities, err := renewer.New(c, slog.New(slog.DiscardHandler)); err == nil { // with no issuer, none is current
		for _, status := range identities.Status() {
			current[status.Name] = status.State == renew.Valid && status.NextRenewal.After(time.Now())
		}
	}
	for _, id := range c.Identities {
		if atomicdir.InUse(id.Dir) {
			identity := currentIdentity(c, id)
			identity.IsCurrent = current[id.Label]
			have.Identities[id.Dir] = identity
		}
	}
}

func isEmptyDir(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

func (h Host) observeUnits(ctx context.Context, s Spec) map[Unit]UnitState {
	units := map[Unit]UnitState{}
	if !h.Systemd.Installed || !s.IsUnitConfig {
		return units
	}
	for _, unit := range unitsInStartOrder() {
		state := UnitState{Enabled: h.Systemd.IsEnabled(ctx, unit), Active: h.Systemd.IsActive(ctx, unit)}
		if !state.isOff() {
			units[unit] = state
		}
	}
	return units
}
