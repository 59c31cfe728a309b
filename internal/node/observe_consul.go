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
	// Reader is the way that showed the most.
	Reader consul.Options
	// Local holds the services of Nomad's agents and of healthcert, and healthcert's checks.
	Local consul.Registry
	// HostAddresses are this machine's, by which the agent's services are told from a neighbour's.
	HostAddresses []string
	// Err says why Local could not be read.
	Err error
	// IsBlind is true if Local is empty, and the token has too few rights for that to prove anything.
	IsBlind bool
}

// ConsulAccess holds the ways to Consul. None has Nomad's token.
type ConsulAccess struct {
	// Heartbeat is how the heartbeat reaches Consul.
	Heartbeat consul.Options
	// Ways are those that this command may use.
	Ways []consul.Options
	// IsUnconfirmed is true if the address is not the operator's, the default or a trusted one in the record.
	IsUnconfirmed bool
}

// Answers reports whether Consul gave any HTTP answer, even a refusal.
func (c ConsulFacts) Answers() bool {
	return len(c.Ways) > 0 && (c.Err == nil || consul.StatusOf(c.Err) != 0)
}

// needsConsul reports whether the node has, had or may get checks in Consul.
func (s Spec) needsConsul() bool {
	r := s.Stored.Record
	mayChoose := len(r.Checkers)+len(s.Kinds) == 0 && !s.Goal.takesDown()
	mayGet := mayChoose || r.AssumesNoConsul || slices.Contains(s.Kinds, render.Consul)
	return s.HasAgent && (mayGet || r.mayBeAttached() || r.Migration != Migration{})
}

func (r Record) mayBeAttached() bool {
	return r.Has(render.Consul) || r.Retired != "" || len(r.FormerNames) > 0
}

// chooseConsulAccess decides which token goes where. Whoever can write Nomad's settings chooses the address in them.
// So only set-up follows that address, and it sends the heartbeat's token there and nothing of the operator's.
// Later commands trust the address that the first set-up has recorded, but not one that has replaced it since.
func chooseConsulAccess(s Spec, nomads, operators consul.Options) ConsulAccess {
	recorded := consul.FromEnvironment(func(name string) string { return s.Stored.Consul[name] })
	target := nomads
	switch {
	case s.Goal.SetsUp():
	case s.Stored.Consul != nil:
		target = recorded
	case nomads.Address == "":
		target = operators
	}
	target.Token, target.TokenFile, target.Auth = "", "", ""
	isAt := func(known consul.Options) bool {
		return target.Endpoint() == known.Endpoint() && (target.IsSecure() || !known.IsSecure())
	}
	isRecorded := isAt(recorded)
	isTrusted := isRecorded && !s.Stored.ConsulIsUnconfirmed || isAt(operators) || isAt(consul.Options{})
	if isTrusted {
		target.Auth = operators.Auth
	}

	access := ConsulAccess{Heartbeat: target, IsUnconfirmed: !isTrusted}
	if isTrusted || isRecorded || s.Goal.SetsUp() {
		access.Heartbeat.TokenFile = s.ConsulTokenFile
	}
	access.Ways = []consul.Options{access.Heartbeat}
	if isTrusted && (operators.Token != "" || operators.TokenFile != "") {
		target.Token, target.TokenFile = operators.Token, operators.TokenFile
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
	// A Consul that is silent still has our checks in its data directory, unless this is an image where none has run.
	// If every sign of Consul is gone, so are they.
	hasRun := s.Stored.Up || f.Have.Units[HeartbeatUnit].Active
	isSilent := f.Consul.Err != nil && f.ConsulSign != ""
	mayHideThem := hasRun && (isSilent || f.Consul.IsBlind && s.Stored.Has(render.Consul))
	for _, name := range union(s.Stored.FormerNames, []string{name}) {
		if mayHideThem || len(consul.ChecksOf(name, f.Consul.Local)) > 0 {
			f.Have.Attached = append(f.Have.Attached, name)
		}
	}
}

// read asks Consul in every way, since it hides what a token may not read and does not say so.
func (a ConsulAccess) read(ctx context.Context) (best ConsulFacts) {
	size := func(c ConsulFacts) int { return len(c.Local.Services) + len(c.Local.Checks) }
	for i, way := range a.Ways {
		seen := ConsulFacts{ConsulAccess: a, Reader: way}
		seen.Err = way.Use(func(client *consul.Client) (err error) {
			if seen.Local, err = client.LocalRegistry(ctx); err == nil && size(seen) == 0 {
				ownService := consul.Permission{Resource: "service", Segment: consul.HeartbeatService, Access: "write"}
				isAllowed, cannotTell := client.Allows(ctx, ownService) // it fails without ACLs
				seen.IsBlind = cannotTell == nil && !isAllowed
			}
			return err
		})
		isBetter := best.Err != nil || size(seen) > size(best) || best.IsBlind && !seen.IsBlind
		if i == 0 || seen.Err == nil && isBetter {
			best = seen
		}
	}
	return best
}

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
