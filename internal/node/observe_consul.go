package node

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/render"
)

// ConsulFacts are how the node reaches its Consul agent, and what that shows.
type ConsulFacts struct {
	ConsulAccess
	// Reader is the one of the Ways with which Consul showed the most.
	Reader consul.Options
	// Local holds the services of Nomad's agents and of healthcert, and healthcert's checks.
	Local consul.Registry
	// HostAddresses are this machine's addresses. They tell the agent's services from another agent's.
	HostAddresses []string
	// Err says why Local could not be read.
	Err error
	// IsBlind is true if Local is empty, and the token has too few rights for that to prove anything.
	IsBlind bool
}

// ConsulAccess holds the ways to reach Consul. A way is an address with a token, and never has Nomad's token.
type ConsulAccess struct {
	// Heartbeat is how the heartbeat reaches Consul.
	Heartbeat consul.Options
	// Ways are the heartbeat's way, and one with the operator's token if that may be sent to the address.
	Ways []consul.Options
	// IsUnconfirmed is true if the address is not trusted with the operator's token. See chooseConsulAccess.
	IsUnconfirmed bool
}

// Answers reports whether Consul gave any HTTP answer, even a refusal.
func (c ConsulFacts) Answers() bool {
	return len(c.Ways) > 0 && (c.Err == nil || consul.StatusOf(c.Err) != 0)
}

// needsConsul reports whether the node has, had or may get checks in Consul.
func (s Spec) needsConsul() bool {
	r := s.Stored.Record
	getsDefaultChecker := len(r.Checkers)+len(s.Kinds) == 0 && !s.Goal.takesDown()
	mayGetChecks := getsDefaultChecker || r.AssumesNoConsul || slices.Contains(s.Kinds, render.Consul)
	isMigrating := r.Migration != Migration{}
	return s.HasAgent && (mayGetChecks || r.mayBeAttached() || isMigrating)
}

// mayBeAttached reports whether a heartbeat of this node may have checks in Consul.
func (r Record) mayBeAttached() bool {
	return r.Has(render.Consul) || r.Retired != "" || len(r.FormerNames) > 0
}

// chooseConsulAccess decides which token may go to which address. fromNomad is Consul's address in Nomad's settings,
// and fromOperator is what the CONSUL_* variables of this command say.
//
// Whoever can write Nomad's settings chooses that address. So only a set-up follows it, and with the heartbeat's token
// alone. The operator's token goes only to a trusted address: the operator's own, the default, or the one that the
// first set-up recorded. An address that has replaced the recorded one is not trusted until the operator names it.
func chooseConsulAccess(s Spec, fromNomad, fromOperator consul.Options) ConsulAccess {
	recorded := consul.FromEnvironment(func(name string) string { return s.Stored.Consul[name] })
	var target consul.Options
	switch {
	case s.Goal.SetsUp():
		target = fromNomad
	case s.Stored.Consul != nil:
		target = recorded
	case fromNomad.Address != "":
		target = fromNomad
	default:
		target = fromOperator
	}
	target.Token, target.TokenFile, target.Auth = "", "", ""
	isAt := func(known consul.Options) bool {
		return target.Endpoint() == known.Endpoint() && (target.IsSecure() || !known.IsSecure())
	}
	isRecorded := isAt(recorded)
	isConfirmed := isRecorded && !s.Stored.ConsulIsUnconfirmed
	isDefault := isAt(consul.Options{})
	isTrusted := isConfirmed || isDefault || isAt(fromOperator)
	if isTrusted {
		target.Auth = fromOperator.Auth
	}

	access := ConsulAccess{Heartbeat: target, IsUnconfirmed: !isTrusted}
	if isTrusted || isRecorded || s.Goal.SetsUp() {
		access.Heartbeat.TokenFile = s.ConsulTokenFile
	}
	access.Ways = []consul.Options{access.Heartbeat}
	if isTrusted && (fromOperator.Token != "" || fromOperator.TokenFile != "") {
		target.Token, target.TokenFile = fromOperator.Token, fromOperator.TokenFile
		access.Ways = append(access.Ways, target)
	}
	return access
}

// consulVariables returns what the record keeps of a way to Consul.
func consulVariables(o consul.Options) map[string]string {
	o.TokenFile = ""
	variables := map[string]string{}
	for _, pair := range o.Environment() {
		name, value, _ := strings.Cut(pair, "=")
		variables[name] = value
	}
	return variables
}

func (h Host) observeConsul(ctx context.Context, s Spec, f *Facts) {
	f.Consul = chooseConsulAccess(s, f.Agent.Consul.Access, consul.FromEnvironment(os.Getenv)).read(ctx)
	f.Consul.HostAddresses, _ = network.HostAddresses() // with none, the check of Nomad's registration fails
	f.ConsulSign = h.signOfConsul(ctx, s, *f)
	observeStandInInConsul(ctx, s.Stored.Migration, f)
	if !s.Stored.mayBeAttached() {
		return
	}
	name := s.Stored.NomadName
	if s.Stored.Config != nil {
		name = s.Stored.Config.Node
	}
	// A silent Consul still has our checks in its data directory, unless this is an image where no heartbeat has run.
	// If every sign of Consul is gone, our checks are gone too.
	hasRun := s.Stored.Up || f.Have.Units[HeartbeatUnit].Active
	isSilent := f.Consul.Err != nil && f.ConsulSign != ""
	isBlind := f.Consul.IsBlind && s.Stored.Has(render.Consul)
	mayHideChecks := hasRun && (isSilent || isBlind)
	for _, name := range union(s.Stored.FormerNames, []string{name}) {
		if mayHideChecks || len(consul.ChecksOf(name, f.Consul.Local)) > 0 {
			f.Have.Attached = append(f.Have.Attached, name)
		}
	}
}

// read asks Consul in every way, and returns the fullest answer. Consul silently hides what a token may not read.
func (a ConsulAccess) read(ctx context.Context) (best ConsulFacts) {
	for i, way := range a.Ways {
		seen := a.readWith(ctx, way)
		if i == 0 || seen.showsMoreThan(best) {
			best = seen
		}
	}
	return best
}

func (a ConsulAccess) readWith(ctx context.Context, way consul.Options) ConsulFacts {
	seen := ConsulFacts{ConsulAccess: a, Reader: way}
	seen.Err = way.Use(func(client *consul.Client) (err error) {
		seen.Local, err = client.LocalRegistry(ctx)
		if err == nil && seen.size() == 0 {
			ownService := consul.Permission{Resource: "service", Segment: consul.HeartbeatService, Access: "write"}
			isAllowed, aclErr := client.Allows(ctx, ownService) // this fails if Consul has no ACLs
			seen.IsBlind = aclErr == nil && !isAllowed
		}
		return err
	})
	return seen
}

func (c ConsulFacts) size() int { return len(c.Local.Services) + len(c.Local.Checks) }

func (c ConsulFacts) showsMoreThan(other ConsulFacts) bool {
	if c.Err != nil {
		return false
	}
	hasMoreRights := other.IsBlind && !c.IsBlind
	return other.Err != nil || c.size() > other.size() || hasMoreRights
}

// signOfConsul says why the node seems to have Consul, or returns "" if there is no sign.
func (h Host) signOfConsul(ctx context.Context, s Spec, f Facts) string {
	program, _ := exec.LookPath("consul") // "" if there is none
	switch {
	case f.Agent.Consul.Mentioned:
		return "Nomad's settings mention Consul"
	case f.Consul.Answers():
		return "a Consul agent answers"
	case s.ConsulConfigDir != "":
		return "--consul-config-dir is given"
	case s.ConsulTokenFile != "" && s.ConsulTokenFile != s.Stored.ConsulTokenFile:
		return "--consul-token-file is given"
	case program != "":
		return program + " is installed"
	case h.Systemd.HasUnit(ctx, ConsulUnit):
		return string(ConsulUnit) + " is installed"
	}
	return ""
}
