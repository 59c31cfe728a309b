package node

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// An Action is a kind of Change.
type Action string

// The actions. A Change's Target is a path, unless the comment says otherwise.
const (
	SaveRecord    Action = "record" // with no Text, it removes the record
	Write         Action = "write"
	Remove        Action = "remove"
	InstallSigner Action = "install"
	Issue         Action = "issue"
	Fetch         Action = "fetch" // no Target; it fetches the Config's CRLs, since the Sources are new
	Erase         Action = "erase" // an identity directory, or a Purgeable path

	Start   Action = "start" // a unit, like the next three
	Stop    Action = "stop"
	Restart Action = "restart"
	Reload  Action = "reload"

	Attach Action = "attach" // a node name; the heartbeat does the work, and Apply only notes how to undo it
	Detach Action = "detach" // a node name

	// RetireChecker moves a node off consul-script or consul-http. Their services are defined in a file of Consul's.
	// It rewrites that file with TCP checks alone, as the "stand-in", and lets Nomad register itself again.
	RetireChecker Action = "retire"
	RemoveStandIn Action = "remove stand-in"

	restore    Action = "restore"     // only in an undo
	tryRenewer Action = "try renewer" // no Target; it changes nothing, so no Plan lists it
)

// A Change is one step from one State to another.
type Change struct {
	Action Action
	Target string

	// Text is the new content, for Write and SaveRecord.
	Text []byte
	// Signer is for InstallSigner.
	Signer pemfile.Pair
	// Config and Label say what to Issue. Force issues even if the certificate is not due.
	Config *config.Config
	Label  string
	Force  bool
	// Sources are for Fetch.
	Sources []config.CRLSource
	// From and To are a unit's state before and after Start or Stop.
	From, To UnitState
	// saved is what restore puts back.
	saved *snapshot
}

// Diff returns the changes that take a node from one State to another. It is pure. The order of the changes
// keeps the node safe even if the set-up is cut short, and the next Diff then finds what is left to do.
func Diff(have, want State) []Change {
	changes := slices.Concat(
		// Consul may still be running the script of consul-script. That must end first,
		// since the identity's key may get a Unix group in which Consul cannot read it.
		diffStandIn(have, want),
		// Issuing comes before any config, so that if the CA refuses, no checker is left without its identity.
		diffKeys(have, want),
		// A CRL's signer may be known only from a new identity, and no gate may start before it knows what is revoked.
		diffSources(have, want),
		diffWrites(have, want),
		// A heartbeat that still ran would attach its checks again.
		diffStops(have, want),
		diffAttached(have, want),
		diffStarts(have, want),
		diffRemovals(have, want),
	)
	if have.StandIn.Path != "" && want.StandIn.Path == "" {
		changes = append(changes, Change{Action: RemoveStandIn, Target: have.StandIn.Path})
	}
	// The record is written before the first secret, and removed after the last.
	before := recordText(have.Record)
	during := recordText(interimRecord(have, want))
	after := recordText(want.Record)
	if len(changes) == 0 {
		during = before
	}
	path := recordPath(want.StateDir)
	if !bytes.Equal(before, during) {
		changes = slices.Insert(changes, 0, Change{Action: SaveRecord, Target: path, Text: during})
	}
	if !bytes.Equal(during, after) {
		changes = append(changes, Change{Action: SaveRecord, Target: path, Text: after})
	}
	return changes
}

func recordText(r Record) []byte {
	if !r.Exists() {
		return nil
	}
	return r.encode()
}

// interimRecord returns the record for the time between two states. It lists whatever either of them has.
func interimRecord(have, want State) Record {
	if want.Config == nil || !want.Record.Exists() {
		// The config may be removed before our checks have left Consul. So remember the node name that they carry.
		r := have.Record
		r.FormerNames = union(r.FormerNames, without(have.Attached, r.NomadName))
		return r
	}
	r := want.Record
	r.Checkers = slices.Clone(r.Checkers)
	for _, c := range have.Record.Checkers {
		if !r.Has(c.Kind) {
			r.Checkers = append(r.Checkers, c)
		}
	}
	r.Files = slices.Concat(r.Files, without(have.Record.Files, r.Files...))
	r.Up = r.Up || have.Record.Up
	r.Migration = have.Record.Migration
	r.Outdated = outdatedUnits(have, want)
	r.FormerNames = union(r.FormerNames, have.Record.FormerNames, without(have.Attached, want.Config.Node))
	if have.Config != nil { // these two describe the config, which has yet to change
		r.NomadName = have.Record.NomadName
		r.CopiedIdentityCA = have.Record.CopiedIdentityCA
	}
	return r
}

func diffKeys(have, want State) (changes []Change) {
	wantsSigner := want.Signer.Key != nil
	isNewSigner := wantsSigner && !pemfile.SameCertificates(have.Signer.Chain, want.Signer.Chain)
	erasesEarlierKey := wantsSigner && have.Signer.KeepsEarlierKey && !want.Signer.KeepsEarlierKey
	if isNewSigner || erasesEarlierKey {
		dir := filepath.Join(want.StateDir, config.DelegateDir)
		changes = append(changes, Change{Action: InstallSigner, Target: dir, Signer: want.Signer.Pair})
	}
	changes = append(changes, diffFile(have.NodeCAFile, want.NodeCAFile)...)
	for _, dir := range sortedKeys(want.Identities) {
		was, existed := have.Identities[dir]
		id := want.Identities[dir]
		isUnchanged := was == id && !isNewSigner
		// A command such as "down" copies a due or invalid identity into want as it is, and must not renew it.
		if !id.IsCurrent || isUnchanged {
			continue
		}
		// Without a hook, the checker was never told of a renewal, and may hold a certificate that is about to expire.
		// So an identity that gains a hook is issued again, which runs the hook.
		wasInConfig, managesUnits := existed && was.Terms != "", want.Units != nil
		gainsHook := wasInConfig && managesUnits && !was.HasHook && id.HasHook
		issue := Change{Action: Issue, Target: dir, Config: want.Config, Label: id.Label, Force: gainsHook}
		changes = append(changes, issue)
	}
	return changes
}

func diffSources(have, want State) []Change {
	sources := newSources(have, want)
	if len(sources) == 0 {
		return nil
	}
	return []Change{{Action: Fetch, Config: want.Config, Sources: sources}}
}

func diffFile(have, want File) []Change {
	isUnchanged := have.Path != "" && bytes.Equal(have.Text, want.Text)
	if want.Path == "" || isUnchanged {
		return nil
	}
	return []Change{{Action: Write, Target: want.Path, Text: want.Text}}
}

func diffWrites(have, want State) []Change {
	changes := diffFile(have.ConfigFile, want.ConfigFile)
	for _, file := range want.Files {
		changes = append(changes, diffFile(have.Files.At(file.Path), file)...)
	}
	return changes
}

// mustStop reports whether a unit is no longer wanted, or is a heartbeat whose checks are to be removed.
func mustStop(unit Unit, have, want State) bool {
	if want.Units == nil || have.Units[unit].isOff() {
		return false
	}
	losesChecks := unit == HeartbeatUnit && len(without(have.Attached, want.Attached...)) > 0
	return want.Units[unit].isOff() || losesChecks
}

func diffStops(have, want State) (changes []Change) {
	for _, unit := range slices.Backward(unitsInStartOrder()) {
		if mustStop(unit, have, want) {
			changes = append(changes, Change{Action: Stop, Target: string(unit), From: have.Units[unit]})
		}
	}
	return changes
}

func diffAttached(have, want State) (changes []Change) {
	for _, name := range without(have.Attached, want.Attached...) {
		changes = append(changes, Change{Action: Detach, Target: name})
	}
	for _, name := range without(want.Attached, have.Attached...) {
		changes = append(changes, Change{Action: Attach, Target: name})
	}
	return changes
}

func diffStarts(have, want State) (changes []Change) {
	// A command that restarts nothing leaves the outdated units in the record, for a later "up".
	outdated := without(outdatedUnits(have, want), want.Record.Outdated...)
	if retiresChecker(have, want) { // under a retired checker, the package's upgrade does not restart the gate
		outdated = append(outdated, GateUnit)
	}
	if have.RenewerLacksVariables {
		outdated = append(outdated, RenewerUnit)
	}
	hasNewConfig := len(diffFile(have.ConfigFile, want.ConfigFile))+len(diffFile(have.NodeCAFile, want.NodeCAFile)) > 0
	for _, unit := range unitsInStartOrder() {
		from, to := have.Units[unit], want.Units[unit]
		if to.isOff() {
			continue
		}
		if mustStop(unit, have, want) {
			from = UnitState{}
		}
		readsConfig := unit == GateUnit || unit == RenewerUnit
		if from.Active && slices.Contains(outdated, unit) {
			changes = append(changes, Change{Action: Restart, Target: string(unit)})
		} else if from.Active && hasNewConfig && readsConfig {
			changes = append(changes, Change{Action: Reload, Target: string(unit)})
		}
		if from != to {
			changes = append(changes, Change{Action: Start, Target: string(unit), From: from, To: to})
		}
	}
	return changes
}

// diffRemovals removes the identities while the config still names them, and the config before its signer.
// So a purge that is cut short leaves either a node that the next set-up completes, or a node that counts as new.
func diffRemovals(have, want State) (changes []Change) {
	remove := func(have, want File) {
		if have.Path != "" && want.Path == "" {
			changes = append(changes, Change{Action: Remove, Target: have.Path})
		}
	}
	for _, file := range have.Files {
		remove(file, want.Files.At(file.Path))
	}
	for _, dir := range without(sortedKeys(have.Identities), sortedKeys(want.Identities)...) {
		changes = append(changes, Change{Action: Erase, Target: dir})
	}
	remove(have.ConfigFile, want.ConfigFile)
	remove(have.NodeCAFile, want.NodeCAFile)
	for _, path := range without(have.Purgeable, want.Purgeable...) {
		changes = append(changes, Change{Action: Erase, Target: path})
	}
	return changes
}

// newSources returns the sources of CRLs that the desired config has, and the present config lacks.
func newSources(have, want State) []config.CRLSource {
	if want.Config == nil {
		return nil
	}
	if have.Config == nil {
		return want.Config.Revocation.Sources
	}
	return without(want.Config.Revocation.Sources, have.Config.Revocation.Sources...)
}
