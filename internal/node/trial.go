package node

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

const (
	trialTimeout = 5 * time.Second
	trialsAtOnce = 64
	// trialTTL allows for a gate whose clock is ahead. The key of a trial identity is never written.
	trialTTL = time.Hour
	// maxGatesNamed keeps a message short when a whole fleet refuses.
	maxGatesNamed = 10
)

// A gateTrial asks gates with an identity from the present issuer, and with an identity from a new delegate.
type gateTrial struct {
	Spec
	facts Facts
}

// tryNewDelegate tries a new delegate on the gates that this host asks, and returns the updated facts about the issuer.
// If a gate admits this host now and would refuse the new delegate, the old issuer is kept, unless it is revoked.
func tryNewDelegate(ctx context.Context, s Spec, f Facts) IssuerFacts {
	issuer, installed := f.Issuer, f.Have.Signer.Pair
	isNew := issuer.Signer.Key != nil && !pemfile.SameCertificates(issuer.Signer.Chain, installed.Chain)
	if !isNew || issuer.IsNodeCA || s.Stored.Config == nil {
		return issuer
	}
	trial := gateTrial{s, f}
	refusing, untried := trial.run(ctx)
	for _, kind := range untried {
		issuer.Warnings = append(issuer.Warnings, fmt.Sprintf("found no gate on which to try the new delegate for %s; "+
			"it is sealed, so upgrade every gate and guard server that this host asks", kind))
	}
	if len(refusing) == 0 {
		return issuer
	}
	why, fix := trial.explain(refusing)
	switch {
	case issuer.oldIsRevoked: // the gates will soon refuse the old delegate too
		issuer.Warnings = append(issuer.Warnings, why+", which is installed since the old one is revoked; "+fix)
	case issuer.isOnlyForSeal: // the old delegate is from the CA that --ca-key names, so it will do
		issuer.Signer = installed
		issuer.Warnings = append(issuer.Warnings, why+", so the old delegate is kept; "+fix+", and run this again")
	case issuer.replacesSigner:
		issuer.Err = problemf(fix+", and run this again", "%s, so the old delegate is kept", why)
	default:
		issuer.Err = problemf(fix+", and run this again", "%s, so the old issuer is kept", why)
	}
	return issuer
}

// run returns the gates that would no longer admit this host, and the checkers for which no gate could be tried.
func (t gateTrial) run(ctx context.Context) (refusing, untried []string) {
	if t.mustTryOwnGate() {
		own := []network.Address{t.Stored.Config.Gate.Listen.Local()}
		_, refusing = t.try(ctx, HealthLabel, policy.Health, own)
	}
	for _, c := range t.Checkers {
		gates := t.otherGatesOf(ctx, c)
		admitting, lost := t.try(ctx, c.Identity, c.Kind.Role(), gates)
		refusing = union(refusing, lost)
		if t.bringsSeal() && t.LacksGates(c) && len(admitting)+len(lost) == 0 {
			untried = append(untried, string(c.Kind))
		}
	}
	return refusing, untried
}

// bringsSeal reports whether the new delegate is the host's first sealed one.
func (t gateTrial) bringsSeal() bool {
	issuer := t.facts.Issuer
	wasSealed := issuer.replacesSigner && policy.IsSealed(t.facts.Have.Signer.Leaf())
	return policy.IsSealed(issuer.Signer.Leaf()) && !wasSealed
}

// try returns the gates that admit an identity from the new delegate, and those that admit only the present one.
func (t gateTrial) try(
	ctx context.Context, label string, role policy.Role, gates []network.Address,
) (admitting, refusing []string) {
	next, err := trialIdentity(t.facts.Issuer.Signer, t.facts.Name.Node(), t.facts.Name.Region(), role)
	present, presentErr := t.presentIdentity(label, role)
	if err != nil || presentErr != nil { // with no identity, there is nothing to lose
		return nil, nil
	}
	isAdmitted := make([]bool, len(gates))
	isLost := make([]bool, len(gates))
	var trials errgroup.Group
	trials.SetLimit(trialsAtOnce)
	for i, gate := range gates {
		trials.Go(func() error {
			isAdmitted[i], isLost[i] = t.tryGate(ctx, gate, present, next)
			return nil
		})
	}
	_ = trials.Wait() // no trial returns an error
	for i, gate := range gates {
		if isAdmitted[i] {
			admitting = append(admitting, gate.String())
		} else if isLost[i] {
			refusing = append(refusing, gate.String())
		}
	}
	return admitting, refusing
}

// tryGate reports whether a gate admits the next identity, and whether it admits only the present identity.
func (t gateTrial) tryGate(
	ctx context.Context, gate network.Address, present, next pemfile.Pair,
) (isAdmitted, isLost bool) {
	err := t.ask(ctx, gate, next)
	if err == nil {
		return true, false
	}
	if network.IsTimeout(err) || t.ask(ctx, gate, present) != nil {
		return false, false
	}
	// Ask again, since the gate may have been starting the first time.
	isAdmitted = t.ask(ctx, gate, next) == nil
	return isAdmitted, !isAdmitted
}

// presentIdentity returns an identity like the one that a checker would have if the issuer stayed as it is.
func (t gateTrial) presentIdentity(label string, role policy.Role) (pemfile.Pair, error) {
	c := t.Stored.Config
	if t.facts.Issuer.replacesSigner {
		return trialIdentity(t.facts.Have.Signer.Pair, c.Node, c.Agent.Region.String(), role)
	}
	id := t.Stored.Identity(label)
	if id.Dir == "" {
		return pemfile.Pair{}, identitydir.ErrMissing
	}
	stored, err := identitydir.Dir{Path: t.moved(id.Dir), Group: id.Group}.Read()
	return stored.Pair, err
}

func trialIdentity(signer pemfile.Pair, node, region string, role policy.Role) (pemfile.Pair, error) {
	name, err := policy.NewName(node, region, role)
	if err != nil {
		return pemfile.Pair{}, err
	}
	return pemfile.Sign(signer, policy.Profile{Name: name, TTL: trialTTL}.Template(time.Now()))
}

// ask returns nil if a gate admits an identity. A gate refuses a caller in the handshake,
// so any answer will do. It asks for no route of the agent's, which may be slow or down.
func (t gateTrial) ask(ctx context.Context, gate network.Address, identity pemfile.Pair) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	tlsConfig := protocol.AgentTLS(identity, t.facts.Roots.Pool(), gateNames(t.Stored.Config))
	_, err := Ask(ctx, gate, tlsConfig, http.MethodGet, "/")
	return err
}

// explain says which gates refuse the new delegate, and lists the remedies that fit how it differs from the old.
func (t gateTrial) explain(refusing []string) (why, fix string) {
	gates := strings.Join(refusing[:min(len(refusing), maxGatesNamed)], ", ")
	if more := len(refusing) - maxGatesNamed; more > 0 {
		gates += fmt.Sprintf(" and %d more", more)
	}
	why = "the gate at " + gates + " admits this host now, and refuses the new delegate"
	if len(refusing) > 1 {
		why = "the gates at " + gates + " admit this host now, and refuse the new delegate"
	}

	var remedies []string
	if t.bringsSeal() {
		remedies = append(remedies, "upgrade and restart healthgate, since an older gate refuses a sealed delegate")
	}
	if node := t.facts.Name.Node(); !strings.EqualFold(node, t.Stored.Config.Node) {
		remedies = append(remedies, "add "+node+" to --allow")
	}
	if !t.keepsCA() {
		remedies = append(remedies, "see that the gate trusts the new delegate's CA")
	}
	if len(remedies) == 0 {
		remedies = append(remedies, "see in the gate's log whether the new delegate is revoked, or a clock is wrong")
	}
	return why, "on each such node, " + strings.Join(remedies, "; ")
}

// keepsCA reports whether one CA has signed both the installed delegate and the new one.
func (t gateTrial) keepsCA() bool {
	issuer := t.facts.Issuer
	return issuer.replacesSigner && slices.ContainsFunc(t.facts.Roots.Certs, func(ca *x509.Certificate) bool {
		only := []*x509.Certificate{ca}
		return delegate.HasIssuer(issuer.Signer.Leaf(), only) && delegate.HasIssuer(t.facts.Have.Signer.Leaf(), only)
	})
}
