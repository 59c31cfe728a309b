package fleet

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
)

// This file finds what will go wrong, from the heartbeats' reports. It only ever adds findings.

// A comparison holds what is needed to judge one report against all the others.
type comparison struct {
	now         time.Time
	silentAfter time.Duration
	// holders lists the heartbeats that report each delegate's key.
	holders map[revocation.KeyID][]heartbeatService
	// spread holds, for each signer, the newest CRL that every node should have by now.
	spread map[revocation.KeyID]spreadCRL
	// withCRL counts the heartbeats that report any CRL, withCRLOf those that report each signer's, and total all.
	withCRL, total int
	withCRLOf      map[revocation.KeyID]int
}

// A spreadCRL is a CRL that a node has had for revocation.SpreadTime.
type spreadCRL struct {
	number *big.Int
	node   string
}

// compare takes the heartbeats in a fixed order, so that each run names the same other nodes.
func compare(heartbeats []heartbeatService, now time.Time, silentAfter time.Duration) comparison {
	c := comparison{
		now: now, silentAfter: silentAfter,
		holders: map[revocation.KeyID][]heartbeatService{}, spread: map[revocation.KeyID]spreadCRL{},
		total: len(heartbeats), withCRLOf: map[revocation.KeyID]int{},
	}
	for _, h := range heartbeats {
		if h.OwnKey != "" {
			c.holders[h.OwnKey] = append(c.holders[h.OwnKey], h)
		}
		if h.hasCRL() {
			c.withCRL++
		}
		for signer, arrivals := range h.CRLs {
			c.withCRLOf[signer]++
			number, best := arrivals.Spread(now), c.spread[signer].number
			if number != nil && (best == nil || number.Cmp(best) > 0) {
				c.spread[signer] = spreadCRL{number, h.Node}
			}
		}
	}
	return c
}

func (c comparison) isMost(count int) bool { return 2*count > c.total }

func (h heartbeatService) hasCRL() bool {
	return h.CRLNumber != identitydir.NoCurrentCRL && (h.CRLNumber != "" || len(h.CRLs) > 0)
}

// reportFindings returns what one heartbeat's report shows.
func (c comparison) reportFindings(h heartbeatService) []finding {
	findings := slices.Concat(c.dateFindings(h), c.agentFindings(h), c.identityFindings(h), c.crlFindings(h))
	if h.VerifyHTTPSClient == nomad.Off {
		findings = append(findings, finding{settingOff, "verify_https_client is off"})
	}
	isAnother := func(other heartbeatService) bool { return other.Node != h.Node || other.Service.ID != h.Service.ID }
	if i := slices.IndexFunc(c.holders[h.OwnKey], isAnother); i >= 0 {
		other := c.holders[h.OwnKey][i].Node
		findings = append(findings, finding{cloned, "it has the same key as " + other + ", as after cloning"})
	}
	return findings
}

// dateFindings notices a heartbeat whose writes no longer reach the catalog. An older heartbeat gives no date.
func (c comparison) dateFindings(h heartbeatService) []finding {
	age := c.now.Sub(h.Date)
	switch {
	case h.Service.Meta[consul.MetaDate] == "" || !h.isRunning():
		return nil
	case h.Date.IsZero():
		return []finding{{reportOverdue, "its report has no date that can be read"}}
	case age > c.silentAfter:
		why := "no report for " + validity.Rounded(age) + "; the heartbeat may have lost its token"
		return []finding{{reportOverdue, why}}
	case age < -c.silentAfter: // such a date would hide a lost token
		ahead := validity.Rounded(h.Date.Sub(c.now))
		return []finding{{reportOverdue, "its report is dated " + ahead + " ahead; one of the clocks is wrong"}}
	}
	return nil
}

func (c comparison) agentFindings(h heartbeatService) (findings []finding) {
	isRenewed := !h.RenewedSince.IsZero()
	hasWaited := isRenewed && c.now.Sub(h.RenewedSince) > validity.ReloadPatience
	switch {
	case hasWaited || (isRenewed && h.Agent.EndsSoon(c.now)):
		why := "the agent's certificate is renewed on disk, but not loaded; the loaded one " + h.Agent.Ending(c.now)
		findings = append(findings, finding{notReloaded, why})
	case h.Agent.EndsSoon(c.now):
		findings = append(findings, finding{agentExpiring, "the agent's certificate " + h.Agent.Ending(c.now)})
	}
	for _, ca := range h.allCAs() {
		if ca.EndsSoon(c.now) {
			findings = append(findings, finding{caExpiring, "a CA in use " + ca.Ending(c.now)})
		}
	}
	return findings
}

// allCAs returns the CAs above the agent's certificate and above the delegate, the first to end first.
func (h heartbeatService) allCAs() []validity.Period {
	return slices.SortedFunc(slices.Values(slices.Concat(h.AgentCAs, h.CAs)), validity.ByEnd)
}

func (c comparison) identityFindings(h heartbeatService) (findings []finding) {
	if h.Delegate.EndsSoon(c.now) {
		findings = append(findings, finding{delegateExpiring, "its delegate or node CA " + h.Delegate.Ending(c.now)})
	}
	switch {
	case h.RenewerHasStopped:
		findings = append(findings, finding{renewerDown, "the renewer has stopped"})
	case h.Identity.IsInLastThird(c.now):
		findings = append(findings, finding{renewalOverdue, "the identity is not renewed, and " + h.Identity.Ending(c.now)})
	}
	return findings
}

func (c comparison) crlFindings(h heartbeatService) (findings []finding) {
	switch reader := c.readerOfMissingCRL(h); {
	case h.CRLNumber == identitydir.NoCurrentCRL:
		return []finding{{crlMissing, "it has only a former signer's CRL, so it gets no new revocation"}}
	case !h.hasCRL() && c.isMost(c.withCRL):
		return []finding{{crlMissing, "it has no CRL, and most nodes have one"}}
	case h.hasCRL() && reader != "":
		findings = []finding{{crlMissing, "it lacks the CRL of a CA that its gate trusts, which " + reader + " has"}}
	}
	for _, signer := range slices.Sorted(maps.Keys(h.CRLs)) {
		has, others := h.CRLs[signer].Newest(), c.spread[signer]
		if has != nil && others.number != nil && has.Cmp(others.number) < 0 {
			why := fmt.Sprintf("its CRL is behind: it has number %s, and %s has %s", has, others.node, others.number)
			findings = append(findings, finding{crlBehind, why})
		}
	}
	return findings
}

// readerOfMissingCRL returns a node that has a CRL which h needs and lacks, or "". Only h's own CAs count,
// since other nodes may have further sources, or belong to another cluster.
func (c comparison) readerOfMissingCRL(h heartbeatService) string {
	for i, ca := range h.CAKeys {
		// A delegate's CRL, which is Vault's or step-ca's, may be meant for only some nodes.
		isOptional := i == 0 && !h.Delegate.IsZero() && !c.isMost(c.withCRLOf[ca])
		if others := c.spread[ca]; h.CRLs[ca] == nil && others.number != nil && !isOptional {
			return others.node
		}
	}
	return ""
}
