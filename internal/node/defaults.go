package node

import (
	"cmp"
	"slices"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/render"
)

// sharedLabel is the identity of the heartbeat and the relay on a node where another checker has HealthLabel.
const sharedLabel = "healthprobe"

// withDefaults completes the Spec with the choices that depend on the node: its checkers, their identities and groups.
func (s Spec) withDefaults(f Facts) (Spec, error) {
	s.Checkers, s.Retired, s.Groups = slices.Clone(s.Stored.Checkers), s.Stored.Retired, map[string]string{}
	// Format 1 did not say why http was chosen. If Nomad is set up for Consul, only the operator can have chosen it.
	s.AssumesNoConsul = s.Stored.AssumesNoConsul && (s.Stored.Format > 1 || !f.Agent.Consul.Mentioned)
	if s.Goal.takesDown() {
		err := s.removeCheckers()
		return s, cmp.Or(err, s.checkTTLChecksCanGo(f), s.checkKeysStayGone(f))
	} else if !s.Goal.SetsUp() {
		return s, nil
	}

	s.addCheckers(f)
	s.nameIdentities()
	for _, c := range s.Checkers {
		// Every node has the identity HealthLabel. While no checker reads it, its group is nobody's choice.
		isFirstReader := c.Identity == HealthLabel && !s.Stored.Checkers.use(HealthLabel)
		if usual := f.Groups[c.Kind]; usual != "" && (s.Stored.Identity(c.Identity).Group == "" || isFirstReader) {
			s.Groups[c.Identity] = usual
		}
	}
	if s.movesToConsul() {
		s.Groups[HealthLabel] = f.Groups[render.Consul] // the stored group may be Consul's, which read the key itself
	}
	if err := s.applyCheckerFlags(); err != nil {
		return s, err
	}
	return s, s.checkCheckersFit(f)
}

func (s *Spec) addCheckers(f Facts) {
	add := func(kind render.Kind) {
		if !s.Has(kind) {
			s.Checkers = append(s.Checkers, Checker{Kind: kind})
		}
	}
	if s.movesToConsul() && !s.Has(render.Consul) {
		s.Checkers = slices.Insert(s.Checkers, 0, Checker{Kind: render.Consul, Identity: HealthLabel})
	}
	if s.movesToConsul() {
		s.Retired = ""
	}
	for _, kind := range s.Kinds {
		add(kind)
		s.AssumesNoConsul = s.AssumesNoConsul && kind.TakesGates()
	}
	hasNone := len(s.Checkers) == 0 && s.Retired == ""
	switch {
	case !hasNone && !s.AssumesNoConsul:
	case !s.HasAgent:
		add(render.HAProxy)
	case f.ConsulSign != "":
		add(render.Consul)
		s.AssumesNoConsul = false
	default:
		add(render.HTTP)
		s.AssumesNoConsul = true
	}
}

// nameIdentities gives each new checker an identity. The heartbeat and the relay run as one user, and share theirs.
// Every other checker has its own. A node's first health checker takes HealthLabel, ours before any other.
func (s *Spec) nameIdentities() {
	isShared := func(c Checker) bool { return !c.Kind.TakesGates() }
	for _, shared := range []bool{true, false} {
		for i, c := range s.Checkers {
			if c.Identity != "" || isShared(c) != shared {
				continue
			}
			partner := slices.IndexFunc(s.Checkers, func(other Checker) bool {
				return other.Identity != "" && isShared(other)
			})
			switch {
			case shared && partner >= 0:
				c.Identity = s.Checkers[partner].Identity
			case s.HasAgent && !s.Checkers.use(HealthLabel) && c.Kind.Role() == render.Consul.Role():
				c.Identity = HealthLabel
			case shared:
				c.Identity = sharedLabel
			default:
				c.Identity = string(c.Kind)
			}
			s.Checkers[i] = c
		}
	}
}

// applyCheckerFlags gives --group, --gate and --relay-listen to the checkers that this
// command names. If it names none, each goes to the first checker that can use it.
func (s *Spec) applyCheckerFlags() error {
	if s.Retired != "" && s.Group != "" {
		s.Groups[HealthLabel] = s.Group // Desire refuses this, unless it is the stored group
	}
	namesNone := len(s.Kinds) == 0 && s.Retired == ""
	var askers, listeners []render.Kind
	for i := range s.Checkers {
		c := &s.Checkers[i]
		isNamed := slices.Contains(s.Kinds, c.Kind)
		if s.Group != "" && (isNamed || namesNone && i == 0) {
			s.Groups[c.Identity] = s.Group
		}
		if c.Kind.TakesGates() && len(s.Gates) > 0 && (isNamed || namesNone && len(askers) == 0) {
			c.Gates, askers = s.Gates, append(askers, c.Kind)
		}
		if c.Kind.Listens() && s.RelayListen != "" && (isNamed || namesNone && len(listeners) == 0) {
			c.Listen, listeners = s.RelayListen, append(listeners, c.Kind)
		}
	}
	switch {
	case len(s.Gates) > 0 && len(askers) == 0:
		return usagef("leave out --gate, or name haproxy, blackbox, prometheus or jwks with --checker",
			"the checkers consul and http ask only this node's gate")
	case len(listeners) > 1:
		return usagef("add them with one command each", "--relay-listen cannot be the address of both http and jwks")
	}
	return nil
}

// checkCheckersFit refuses a checker that could never work on this host.
func (s Spec) checkCheckersFit(f Facts) error {
	for _, c := range s.Checkers {
		if !s.HasAgent && !c.Kind.TakesGates() {
			return usagef("choose haproxy, blackbox, prometheus or jwks",
				"the checker %s needs an agent on this host", c.Kind)
		}
		for _, gate := range c.Gates {
			if f.Issuer.IsNodeCA && !s.isOwnGate(gate, f) {
				return usagef("use --delegate or --issuer-config, for an identity from the agent CA",
					"only this node's gate trusts a node CA, so the gate at %s would refuse %s", gate, c.Kind)
			}
		}
	}
	return nil
}

func (s Spec) isOwnGate(gate string, f Facts) bool {
	at, _ := network.ParseHostPort(gate) // the flag has been checked
	own, _ := network.ParseHostPort(s.gateListen(f))
	isThisHost := network.IsLoopback(at.Host) || network.SameHost(at.Host, own.Host) ||
		network.SameHost(at.Host, f.Agent.Advertised.HTTP.Host)
	return at.Port == own.Port && isThisHost
}

// gateListen returns where this node's gate is to listen.
func (s Spec) gateListen(f Facts) string {
	if c := s.Stored.Config; c != nil && c.HasAgent() {
		return cmp.Or(s.GateListen, c.Gate.Listen.String())
	}
	return cmp.Or(s.GateListen, network.HostPort{Host: f.Loopback, Port: gateconfig.DefaultPort}.String())
}

// removeCheckers handles "down --checker".
func (s *Spec) removeCheckers() error {
	if slices.Contains(s.Kinds, render.Consul) {
		if s.Retired != "" {
			return usagef("run it without --checker", "this node has the retired checker %s, and not consul", s.Retired)
		}
		s.AssumesNoConsul = false
	}
	s.Checkers = slices.DeleteFunc(s.Checkers, func(c Checker) bool { return slices.Contains(s.Kinds, c.Kind) })
	s.AssumesNoConsul = s.AssumesNoConsul && s.Has(render.HTTP)
	return nil
}

// checkKeysStayGone refuses a purge beside a renewer that it cannot stop, and that would get a new key from its CA.
func (s Spec) checkKeysStayGone(f Facts) error {
	canStopIt := s.ManagesUnits && f.Have.Units[RenewerUnit].Active
	erasesKeys := s.Goal == Purge && !s.Stored.IsByHand()
	hasRemoteIssuer := f.Issuer.Remote.Source != nil
	if erasesKeys && hasRemoteIssuer && f.Renewer.isRunning() && !canStopIt {
		return problemf(`stop "healthcert renew", and run this again`,
			"the renewer is still running, and would issue the identity again")
	}
	return nil
}

// stopsAll reports whether the command stops every program, and not just some checkers.
// A gate runs on with no checker, since other hosts may ask it.
func (s Spec) stopsAll() bool {
	return s.Goal.takesDown() && (len(s.Kinds) == 0 || !s.HasAgent && len(s.Checkers) == 0)
}
