//go:build chaos

package chaos_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A ruling is what one poll showed of one service. All but present and harmed are excuses.
type ruling string

const (
	present       ruling = "in DNS"
	unwell        ruling = "out, and the agent was unwell or in an election"
	justBack      ruling = "out, and the agent had only just become well"
	othersCheck   ruling = "out, and a check of Nomad's or Consul's own was failing"
	notRegistered ruling = "out, and a restarted Nomad or Consul agent had not yet registered it"
	notRunYet     ruling = "out, and a restarted Consul agent had not yet run our TCP check"
	notSyncedYet  ruling = "out, and a restarted Consul agent had not yet sent that check's result"
	tokenIsLost   ruling = "out, and the token was deleted while the verdict was critical"
	cameBack      ruling = "out, but back before the catalog was read"
	consulIsDown  ruling = "unknown, since Consul's server was down"
	noAnswer      ruling = "unknown, since a running Consul did not answer"
	harmed        ruling = "out in violation of the first promise"
)

// limit returns how long an excuse may last without a break.
// The excuse unwell lasts as long as the fault does, and awaitHealthy limits it after that.
func (r ruling) limit() (limit time.Duration, isLimited bool) {
	limit, isLimited = map[ruling]time.Duration{
		// The heartbeat and the TCP check each run once a second.
		justBack: backWithin,
		// Nomad's checks start as critical, and run every 10 s.
		othersCheck: 15 * time.Second,
		// Nomad and a Consul agent each sync again within 30 s.
		notRegistered: 35 * time.Second,
		// Consul loads the check as critical, and runs it within a second.
		notRunYet: 1500 * time.Millisecond,
		// A Consul agent that has just found a server sends nothing for a while.
		notSyncedYet: syncPause + 500*time.Millisecond,
		// Consul drops the service within 90 s, and Nomad registers it again within 30 s.
		tokenIsLost: 2 * time.Minute,
		// DNS and the catalog are read one after the other.
		cameBack: time.Second,
		// The server is down for up to 6 s, and then elects itself.
		consulIsDown: 20 * time.Second,
		// A query times out after 5 s. TestCampaign also limits this excuse to 1% of all polls.
		noAnswer: 10 * time.Second,
	}[r]
	return limit, isLimited
}

// grants are the excuses that hold only during a fault that gives them.
type grants struct{ excuses sync.Map }

func (g *grants) add(r ruling) { g.excuses.Store(r, true) }
func (g *grants) clear()       { g.excuses.Clear() }

func (g *grants) has(r ruling) bool {
	_, found := g.excuses.Load(r)
	return found
}

// A spell is an unbroken row of polls with the same ruling.
type spell struct {
	ruling ruling
	since  time.Time
}

// extend adds a poll. It returns how long the ruling has now lasted, and whether that is over its limit.
func (s *spell) extend(r ruling, at time.Time) (lasted time.Duration, isTooLong bool) {
	if r != s.ruling {
		*s = spell{r, at}
	}
	limit, isLimited := r.limit()
	lasted = at.Sub(s.since)
	return lasted, isLimited && lasted > limit
}

// blame says why a service is not in DNS. It is healthcert's doing unless the catalog shows another cause.
func blame(s service, catalog []instance, justLeft bool) (ruling, string) {
	var checks []catalogCheck
	for _, i := range catalog {
		if i.isAt(s) {
			checks = append(checks, i.Checks...)
		}
	}
	isRegistered := slices.ContainsFunc(catalog, func(i instance) bool { return i.isAt(s) })
	failing := slices.DeleteFunc(checks, func(c catalogCheck) bool { return !c.fails() })
	other := slices.IndexFunc(failing, func(c catalogCheck) bool { return !c.isOurs() })

	// unlessGranted returns the first of the excuses that the current fault gives.
	unlessGranted := func(excuses ...ruling) ruling {
		if i := slices.IndexFunc(excuses, s.node.granted.has); i >= 0 {
			return excuses[i]
		}
		return harmed
	}
	switch {
	case !isRegistered:
		return unlessGranted(notRegistered, tokenIsLost), "it is not registered"
	case other >= 0:
		return othersCheck, failing[other].String()
	case slices.ContainsFunc(failing, catalogCheck.hasRun):
		return unlessGranted(tokenIsLost), failing[0].String()
	case len(failing) > 0 && s.node.granted.has(notRunYet) && passAtAgent(s.node.consul(), failing):
		return notSyncedYet, failing[0].String()
	case len(failing) > 0:
		return unlessGranted(notRunYet), failing[0].String()
	case justLeft: // the others' checks run too seldom to fail and pass again so soon
		return unlessGranted(notRunYet), "its checks passed again a moment later"
	}
	return cameBack, "its checks pass"
}

func TestAnExcuseEndsAtItsLimit(t *testing.T) {
	var s spell
	start := time.Now()
	isTooLong := func(r ruling, after time.Duration) bool {
		_, tooLong := s.extend(r, start.Add(after))
		return tooLong
	}
	rig.Equal(t, isTooLong(notRegistered, 0), false)
	rig.Equal(t, isTooLong(notRunYet, 10*time.Second), false)
	rig.Equal(t, isTooLong(notRunYet, 11500*time.Millisecond), false)
	rig.Equal(t, isTooLong(notRunYet, 11600*time.Millisecond), true)
}
