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
	s.Checkers = slices.Clone(s.Stored.Checkers)
	s.Retired = s.Stored.Retired
	s.Groups = map[string]string{}
	// Format 1 did not say why http was chosen. If Nomad is set up for Consul, only the operator can have chosen it.
	s.AssumesNoConsul = s.Stored.AssumesNoConsul && (s.Stored.Format > 1 || !f.Agent.Consul.Mentioned)
	if s.Goal.takesDown() {
		err := s.removeCheckers()
		return s, cmp.Or(err, s.checkTTLChecksCanGo(f), s.checkKeysStayGone(f))
	}
	if !s.Goal.SetsUp() {
		return s, nil
	}

	s.addCheckers(f)
	s.nameIdentities()
	s.chooseGroups(f)
	if err := s.applyCheckerFlags(); err != nil {
		return s, err
	}
	return s, s.checkCheckersFit(f)
}

// addCheckers adds the checkers that the command names, and the default checker if the node needs one.
func (s *Spec) addCheckers(f Facts) {
	add := func(kind render.Kind) {
		if !s.Has(kind) {
			s.Checkers = append(s.Checkers, Checker{Kind: kind})
		}
	}
	if s.movesToConsul() {
		if !s.Has(render.Consul) {
			s.Checkers = slices.Insert(s.Checkers, 0, Checker{Kind: render.Consul, Identity: HealthLabel})
		}
		s.Retired = ""
	}
	for _, kind := range s.Kinds {
		add(kind)
		if !kind.TakesGates() { // the operator has named consul or http, so nothing is assumed any more
			s.AssumesNoConsul = false
		}
	}
	hasChecker := len(s.Checkers) > 0 || s.Retired != ""
	if hasChecker && !s.AssumesNoConsul {
		return
	}
	switch {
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

// nameIdentities gives each new checker an identity. Those that share theirs
// go first, so that the heartbeat or the relay gets HealthLabel if it is free.
func (s *Spec) nameIdentities() {
	for i, c := range s.Checkers {
		if c.Identity == "" && c.sharesIdentity() {
			s.Checkers[i].Identity = s.newIdentityFor(c)
		}
	}
	for i, c := range s.Checkers {
		if c.Identity == "" {
			s.Checkers[i].Identity = s.newIdentityFor(c)
		}
	}
}

// sharesIdentity is true of the checkers consul and http. Their programs, the heartbeat
// and the relay, run as one user and share one identity. Every other checker has its own.
func (c Checker) sharesIdentity() bool { return !c.Kind.TakesGates() }

// newIdentityFor returns the label of a new checker's identity. A node's first health checker gets HealthLabel.
func (s *Spec) newIdentityFor(c Checker) string {
	for _, other := range s.Checkers {
		if c.sharesIdentity() && other.sharesIdentity() && other.Identity != "" {
			return other.Identity
		}
	}
	isHealthLabelFree := s.HasAgent && !s.Checkers.use(HealthLabel)
	switch {
	case isHealthLabelFree && c.Kind.Role() == render.Consul.Role():
		return HealthLabel
	case c.sharesIdentity():
		return sharedLabel
	}
	return string(c.Kind)
}

// chooseGroups gives each identity its checker's usual group, unless a group was chosen earlier.
func (s *Spec) chooseGroups(f Facts) {
	for _, c := range s.Checkers {
		// Every node has the identity HealthLabel. If no checker has used it so far, nobody chose its stored group.
		isFirstReader := c.Identity == HealthLabel && !s.Stored.Checkers.use(HealthLabel)
		wasChosen := s.Stored.Identity(c.Identity).Group != "" && !isFirstReader
		usual := f.Groups[c.Kind]
		if usual != "" && !wasChosen {
			s.Groups[c.Identity] = usual
		}
	}
	if s.movesToConsul() { // under a retired checker Consul read the key itself, so the stored group may be Consul's
		s.Groups[HealthLabel] = f.Groups[render.Consul]
	}
}

// applyCheckerFlags gives --group, --gate and --relay-listen to the checkers that they are meant for.
func (s *Spec) applyCheckerFlags() error {
	if s.Group != "" {
		if s.Retired != "" {
			s.Groups[HealthLabel] = s.Group // Desire refuses this, unless it is the stored group
		}
		for _, c := range s.checkersForFlag(func(render.Kind) bool { return true }) {
			s.Groups[c.Identity] = s.Group
		}
	}
	return cmp.Or(s.applyGateFlag(), s.applyListenFlag())
}

func (s *Spec) applyGateFlag() error {
	if len(s.Gates) == 0 {
		return nil
	}
	checkers := s.checkersForFlag(render.Kind.TakesGates)
	if len(checkers) == 0 {
		return usagef("leave out --gate, or name haproxy, blackbox, prometheus or jwks with --checker",
			"the checkers consul and http ask only this node's gate")
	}
	for _, c := range checkers {
		c.Gates = s.Gates
	}
	return nil
}

func (s *Spec) applyListenFlag() error {
	if s.RelayListen == "" {
		return nil
	}
	checkers := s.checkersForFlag(render.Kind.Listens)
	if len(checkers) > 1 {
		return usagef("add them with one command each", "--relay-listen cannot be the address of both http and jwks")
	}
	for _, c := range checkers {
		c.Listen = s.RelayListen
	}
	return nil
}

// checkersForFlag returns the checkers that this command names, and that can use a flag.
// If the command names no checker, it returns the node's first checker that can use the flag.
func (s *Spec) checkersForFlag(canUse func(render.Kind) bool) (found []*Checker) {
	takesFirst := len(s.Kinds) == 0 && s.Retired == ""
	for i, c := range s.Checkers {
		if !canUse(c.Kind) {
			continue
		}
		if takesFirst {
			return []*Checker{&s.Checkers[i]}
		}
		if slices.Contains(s.Kinds, c.Kind) {
			found = append(found, &s.Checkers[i])
		}
	}
	return found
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

// isOwnGate reports whether a value of --gate names this node's own gate.
func (s Spec) isOwnGate(gate string, f Facts) bool {
	at, _ := network.ParseHostPort(gate) // the flag has been checked
	own, _ := network.ParseHostPort(s.gateListen(f))
	isThisHost := network.IsLoopback(at.Host) || network.SameHost(at.Host, own.Host) ||
		network.SameHost(at.Host, f.Agent.Advertised.HTTP.Host)
	return at.Port == own.Port && isThisHost
}

// gateListen returns where this node's gate is to listen.
func (s Spec) gateListen(f Facts) string {
	c := s.Stored.Config
	if c != nil && c.HasAgent() {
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

// checkKeysStayGone refuses a purge if a renewer that the purge cannot stop would get a new identity from its CA.
func (s Spec) checkKeysStayGone(f Facts) error {
	canStopRenewer := s.ManagesUnits && f.Have.Units[RenewerUnit].Active
	erasesKeys := s.Goal == Purge && !s.Stored.IsByHand()
	hasRemoteIssuer := f.Issuer.Remote.Source != nil
	if erasesKeys && hasRemoteIssuer && f.Renewer.isRunning() && !canStopRenewer {
		return problemf(`stop "healthcert renew", and run this again`,
			"the renewer is still running, and would issue the identity again")
	}
	return nil
}

// stopsAll reports whether the command stops every program, and not just some checkers.
// A gate keeps running without any checker, since other hosts may ask it.
func (s Spec) stopsAll() bool {
	namesNoChecker := len(s.Kinds) == 0
	leavesNothingToRun := !s.HasAgent && len(s.Checkers) == 0
	return s.Goal.takesDown() && (namesNoChecker || leavesNothingToRun)
}
