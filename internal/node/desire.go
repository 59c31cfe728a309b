package node

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render"
)

// Desire returns the State that the node should have. It is pure. Whatever the command is not about stays as it is.
func Desire(s Spec, f Facts) (want State, err error) {
	if s.Stored.IsByHand() && s.Goal == Inspect {
		return f.Have, nil
	}
	want = f.Have
	want.Identities = maps.Clone(f.Have.Identities)
	want.Record.Checkers, want.Record.AssumesNoConsul = s.Checkers, s.AssumesNoConsul
	if s.Goal.takesDown() {
		err = want.takeDown(s)
	} else {
		err = want.setUp(s, f)
	}
	if err != nil {
		return want, err
	}
	want.Record.Files = nil
	for _, file := range want.Files {
		want.Record.Files = append(want.Record.Files, file.Path)
	}
	want.desireUnits(s, f.Have)
	want.desireAttached(s, f.Have)
	want.desireStandIn(s, f)
	if s.Goal == Purge && want.StandIn.Path == "" { // while there is a stand-in, a later Down must find it
		want.Record = Record{}
	}
	return want, nil
}

func (want *State) setUp(s Spec, f Facts) (err error) {
	if want.ConfigFile, want.Config, err = configFile(s, f); err != nil {
		return err
	}
	want.Files = nil
	for _, c := range s.Checkers {
		if err := want.addChecker(s, f, c); err != nil {
			return err
		}
	}
	if s.Goal == Inspect {
		return nil
	}
	if err := want.keepRetired(s, f); err != nil {
		return err
	}
	if want.Identities == nil {
		want.Identities = map[string]Identity{}
	}
	for _, id := range want.Config.Identities {
		if s.Checkers.use(id.Label) || s.HasAgent && id.Label == HealthLabel { // the renewer issues the operator's own
			want.Identities[id.Dir] = currentIdentity(want.Config, id)
		}
	}
	want.desireSigner(s, f.Issuer)

	r := &want.Record
	r.Format, r.Launch, r.NomadName = recordFormat, f.Launch, strings.ToLower(f.Agent.Name)
	r.ConsulTokenFile, r.CopiedIdentityCA = s.ConsulTokenFile, ""
	r.Up = r.Up || s.Goal == Up || s.Goal == FirstBoot
	if s.needsConsul() {
		r.Consul = consulVariables(f.Agent.Consul.Access)
		r.ConsulIsUnconfirmed = s.Stored.Exists() && f.Consul.IsUnconfirmed
	}
	return nil
}

// input returns what a checker's file is rendered from, under a config.
func input(s Spec, f Facts, conf *config.Config, c Checker) render.Input {
	return render.Input{
		Config: conf, Identity: identityIn(conf, c.Identity), Agent: f.Agent, Loopback: f.Loopback,
		ConsulTokenFile: s.ConsulTokenFile, Listen: c.Listen, Gates: c.Gates,
	}
}

func (want *State) addChecker(s Spec, f Facts, c Checker) error {
	in := input(s, f, want.Config, c)
	if in.Identity.Profile.Name.Role() != c.Kind.Role() {
		return want.Config.Errorf("identity %q needs role = %q for the checker %s", c.Identity, c.Kind.Role(), c.Kind)
	}
	if s.LacksGates(c) {
		return nil
	}
	text, err := c.Kind.Render(in)
	if err != nil {
		return usagef("correct that, or choose another --checker", "the checker %s: %w", c.Kind, err)
	}
	path := s.filePath(c.Kind)
	for _, other := range f.Unrecorded {
		if other.Path == path && !bytes.HasPrefix(other.Text, []byte(render.Marker)) {
			return problemf("move it away",
				"%s exists and is not from this node's set-up, which never edits your files", path)
		}
	}
	want.Files = append(want.Files, File{path, text})
	return nil
}

// LacksGates reports whether a checker knows of no gate to ask.
// The operator then makes its config with "healthcert config".
func (s Spec) LacksGates(c Checker) bool {
	return !s.HasAgent && len(c.Gates) == 0 && c.Kind.Daemon() == nil
}

func (want *State) desireSigner(s Spec, issuer IssuerFacts) {
	if issuer.Signer.Key != nil {
		want.Signer.Pair, want.Record.DelegateFrom = issuer.Signer, s.Issuer.Delegate
	}
	want.Signer.KeepsEarlierKey = false
	want.NodeCAFile = File{}
	if issuer.IsNodeCA {
		want.NodeCAFile = File{s.nodeCAPath(), pemfile.EncodeCertificates(want.Signer.Chain...)}
	}
}

func (want *State) takeDown(s Spec) (err error) {
	if len(s.Checkers) < len(s.Stored.Checkers) && want.Config != nil {
		if want.ConfigFile, want.Config, err = configFileWithout(s); err != nil {
			return err
		}
		// A run that was cut short may have taken the identity out of the config, and left its key.
		maps.DeleteFunc(want.Identities, func(_ string, id Identity) bool {
			return s.Stored.Checkers.use(id.Label) && identityIn(want.Config, id.Label).Label == ""
		})
	}
	want.Files = slices.DeleteFunc(slices.Clone(want.Files), func(file File) bool {
		isNamed := slices.ContainsFunc(s.Kinds, func(kind render.Kind) bool { return file.Path == s.filePath(kind) })
		return isNamed || s.stopsAll()
	})
	want.Record.Up = want.Record.Up && !s.stopsAll()
	if s.Goal == Purge {
		// The deny list and the entries of CRLs stay, so that what was revoked is still revoked if the node comes up again.
		want.Config, want.ConfigFile, want.NodeCAFile, want.Signer = nil, File{}, File{}, Signer{}
		want.Identities, want.Purgeable, want.Record.Checkers = nil, nil, nil
	}
	return nil
}

func (want *State) desireUnits(s Spec, have State) {
	if !s.ManagesUnits {
		want.Units, want.Record.Outdated = nil, outdatedUnits(have, *want)
		return
	}
	want.Units = map[Unit]UnitState{}
	if s.Goal.takesDown() && !s.stopsAll() {
		maps.Copy(want.Units, have.Units)
		for _, kind := range s.Kinds {
			for _, unit := range unitsOf(kind) {
				delete(want.Units, unit)
			}
		}
		return
	}
	want.Record.Outdated = nil
	if s.Goal.takesDown() {
		return
	}
	running := UnitState{Enabled: true, Active: true}
	if s.HasAgent {
		want.Units[GateUnit] = running
	}
	// An operator who has enabled the timer renews with that.
	for _, unit := range []Unit{RenewerUnit, RenewTimer} {
		if state := have.Units[unit]; state != (UnitState{}) {
			want.Units[unit] = state
		}
	}
	if !have.Units[RenewTimer].Enabled {
		want.Units[RenewerUnit] = running
	}
	for _, c := range s.Checkers {
		for _, unit := range unitsOf(c.Kind) {
			want.Units[unit] = running
		}
	}
}

// outdatedUnits returns the running daemons whose arguments are not those of the desired State.
func outdatedUnits(have, want State) (units []Unit) {
	for _, kind := range render.Kinds() {
		unit, path := unitOf(kind), want.Record.fileOf(kind)
		extra, missing := render.Compare(have.Files.At(path).Text, want.Files.At(path).Text)
		if have.Units[unit].Active && (len(extra)+len(missing) > 0 || slices.Contains(have.Record.Outdated, unit)) {
			units = append(units, unit)
		}
	}
	return units
}

func (want *State) desireAttached(s Spec, have State) {
	switch {
	case s.stopsAll() && !s.ManagesUnits: // the heartbeat may still run under a former name, so the record keeps those
		want.Attached = nil
	case s.stopsAll() || s.Goal == Down && slices.Contains(s.Kinds, render.Consul):
		want.Attached, want.Record.FormerNames = nil, nil
	case s.Goal == Down:
	case s.ManagesUnits:
		want.Attached, want.Record.FormerNames = nil, nil
		if s.Has(render.Consul) {
			want.Attached = []string{want.Config.Node}
		}
	case have.Config != nil && have.Record.mayBeAttached():
		// The heartbeat goes on under its old name until its supervisor restarts it.
		want.Record.FormerNames = without(union(have.Record.FormerNames, []string{have.Config.Node}), want.Config.Node)
	}
}
