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
	want.Record.Checkers = s.Checkers
	want.Record.AssumesNoConsul = s.AssumesNoConsul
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
	if s.Goal == Purge && want.StandIn.Path == "" { // a later Down needs the record to find a stand-in
		want.Record = Record{}
	}
	return want, nil
}

func (want *State) setUp(s Spec, f Facts) (err error) {
	want.ConfigFile, want.Config, err = configFile(s, f)
	if err != nil {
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
	want.desireIdentities(s)
	want.desireSigner(s, f.Issuer)
	want.recordChoices(s, f)
	return nil
}

// desireIdentities asks for set-up's own identities. Any that the operator has added are left to the renewer.
func (want *State) desireIdentities(s Spec) {
	if want.Identities == nil {
		want.Identities = map[string]Identity{}
	}
	for _, id := range want.Config.Identities {
		isNodesOwn := s.HasAgent && id.Label == HealthLabel
		if isNodesOwn || s.Checkers.use(id.Label) {
			want.Identities[id.Dir] = currentIdentity(want.Config, id)
		}
	}
}

// recordChoices puts in the record what later commands must know of this set-up.
func (want *State) recordChoices(s Spec, f Facts) {
	r := &want.Record
	r.Format = recordFormat
	r.Launch = f.Launch
	r.NomadName = strings.ToLower(f.Agent.Name)
	r.ConsulTokenFile = s.ConsulTokenFile
	r.CopiedIdentityCA = ""
	r.Up = r.Up || s.Goal == Up || s.Goal == FirstBoot
	r.Staged = isStaged(s, f.AgentFacts)
	if s.needsConsul() {
		r.Consul = consulVariables(f.Agent.Consul.Access)
		r.ConsulIsUnconfirmed = s.Stored.Exists() && f.Consul.IsUnconfirmed
	}
}

// input returns what a checker's file is rendered from, if the node has the config conf.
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
		want.Signer.Pair = issuer.Signer
		want.Record.DelegateFrom = s.Issuer.Delegate
	}
	want.Signer.KeepsEarlierKey = false
	want.NodeCAFile = File{}
	if issuer.IsNodeCA {
		want.NodeCAFile = File{s.nodeCAPath(), pemfile.EncodeCertificates(want.Signer.Chain...)}
	}
}

func (want *State) takeDown(s Spec) (err error) {
	if len(s.Checkers) < len(s.Stored.Checkers) && want.Config != nil {
		want.ConfigFile, want.Config, err = configFileWithout(s)
		if err != nil {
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
		want.Config = nil
		want.ConfigFile = File{}
		want.NodeCAFile = File{}
		want.Signer = Signer{}
		want.Identities = nil
		want.Purgeable = nil
		want.Record.Checkers = nil
	}
	return nil
}

func (want *State) desireUnits(s Spec, have State) {
	switch {
	case !s.ManagesUnits:
		want.Units = nil
		want.Record.Outdated = outdatedUnits(have, *want)
	case s.stopsAll():
		want.Units = map[Unit]UnitState{}
		want.Record.Outdated = nil
	case s.Goal.takesDown():
		want.Units = unitsWithout(have.Units, s.Kinds)
	default:
		want.Units = unitsAfterSetUp(s, have.Units)
		want.Record.Outdated = nil
	}
}

// unitsWithout returns the units that are left once some checkers are removed. The result is never nil.
func unitsWithout(have map[Unit]UnitState, removed []render.Kind) map[Unit]UnitState {
	units := map[Unit]UnitState{}
	maps.Copy(units, have)
	for _, kind := range removed {
		for _, unit := range unitsOf(kind) {
			delete(units, unit)
		}
	}
	return units
}

// unitsAfterSetUp returns the units of a node that is up.
func unitsAfterSetUp(s Spec, have map[Unit]UnitState) map[Unit]UnitState {
	units := map[Unit]UnitState{}
	running := UnitState{Enabled: true, Active: true}
	if s.HasAgent {
		units[GateUnit] = running
	}
	for _, unit := range []Unit{RenewerUnit, RenewTimer} {
		if !have[unit].isOff() {
			units[unit] = have[unit]
		}
	}
	if !have[RenewTimer].Enabled { // an operator who has enabled the timer needs no running renewer
		units[RenewerUnit] = running
	}
	for _, c := range s.Checkers {
		for _, unit := range unitsOf(c.Kind) {
			units[unit] = running
		}
	}
	return units
}

// outdatedUnits returns the running daemons whose arguments are not those of the desired State.
func outdatedUnits(have, want State) (units []Unit) {
	for _, kind := range render.Kinds() {
		unit, path := unitOf(kind), want.Record.fileOf(kind)
		extra, missing := render.Compare(have.Files.At(path).Text, want.Files.At(path).Text)
		changesNow := len(extra)+len(missing) > 0
		changedEarlier := slices.Contains(have.Record.Outdated, unit)
		if have.Units[unit].Active && (changesNow || changedEarlier) {
			units = append(units, unit)
		}
	}
	return units
}

// desireAttached decides under which node names Consul should have our checks, and which names the record keeps.
func (want *State) desireAttached(s Spec, have State) {
	removesHeartbeat := s.Goal == Down && slices.Contains(s.Kinds, render.Consul)
	switch {
	case s.stopsAll() && !s.ManagesUnits:
		// The heartbeat may still run under a former name, so the record keeps the former names.
		want.Attached = nil
	case s.stopsAll() || removesHeartbeat:
		want.Attached = nil
		want.Record.FormerNames = nil
	case s.Goal == Down:
		// Another checker is removed, so our checks stay.
	case s.ManagesUnits:
		want.Attached = nil
		want.Record.FormerNames = nil
		if s.Has(render.Consul) {
			want.Attached = []string{want.Config.Node}
		}
	case have.Config != nil && have.Record.mayBeAttached():
		// The heartbeat goes on under its old name until its supervisor restarts it.
		names := union(have.Record.FormerNames, []string{have.Config.Node})
		want.Record.FormerNames = without(names, want.Config.Node)
	}
}
