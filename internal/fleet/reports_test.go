package fleet

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/test/rig"
)

const day = 24 * time.Hour

var (
	now    = time.Date(2027, 3, 1, 12, 0, 0, 0, time.UTC)
	signer = keyID("the agent CA")
)

func keyID(name string) revocation.KeyID { return revocation.KeyID(fmt.Sprintf("%064x", name)) }

func period(life, left time.Duration) validity.Period {
	return validity.Period{From: now.Add(left - life), Until: now.Add(left)}
}

func crl(of revocation.KeyID, number int64, age time.Duration) map[revocation.KeyID]revocation.Arrivals {
	return map[revocation.KeyID]revocation.Arrivals{of: {{Number: big.NewInt(number), At: now.Add(-age)}}}
}

func soundReport(node string) heartbeat.Report {
	r := heartbeat.Report{Date: now.Add(-14 * time.Minute)}
	r.Identity, r.Delegate, r.Agent = period(7*day, 4*day), period(1000*day, 900*day), period(365*day, 19*day)
	r.CAs, r.AgentCAs = []validity.Period{period(1825*day, 1000*day)}, []validity.Period{period(1825*day, 800*day)}
	r.OwnKey, r.VerifyHTTPSClient = keyID(node), nomad.On
	r.CAKeys = []revocation.KeyID{r.OwnKey, signer}
	r.CRLNumber, r.CRLs = "7", crl(signer, 7, time.Hour)
	return r
}

// A testNode is a checked client.
type testNode struct {
	name         string
	meta         map[string]string
	own, verdict string
	// more are further checks on Nomad's service, as ID=STATUS.
	more []string
}

func soundNode(name string) testNode {
	return testNode{name: name, meta: soundReport(name).Meta(), own: consul.Passing, verdict: consul.Passing}
}

func assess(nodes ...testNode) Report {
	found := catalog{nodes: map[string]registrations{}}
	for _, n := range nodes {
		id := consul.HeartbeatID(n.name)
		beat := instance(id, append(n.more, id+"="+n.own)...)
		agent := instance("_nomad-client-x", append([]string{"healthcert-verdict-client-x=" + n.verdict}, n.more...)...)
		agent.Checks[0].Notes = consul.CheckNotes(n.name, now, "")
		beat.Node, agent.Node, beat.Service.Meta = n.name, n.name, n.meta
		found.add(beat)
		found.add(agent)
	}
	return found.assess(now, DefaultSilentAfter)
}

func (n Node) causes() string {
	var causes []string
	for _, f := range n.findings {
		causes = append(causes, string(f.cause))
	}
	return strings.Join(causes, " ")
}

func TestWhatAReportShows(t *testing.T) {
	type report = heartbeat.Report
	for name, c := range map[string]struct {
		change      func(*report)
		state       State
		causes, why string
	}{
		"nothing":                       {func(*report) {}, OK, "", ""},
		"an older heartbeat":            {func(r *report) { *r = report{}; r.CRLNumber, r.Identity.Until = "1", now.Add(day) }, OK, "", ""},
		"a shared delegate":             {func(r *report) { r.OwnKey = "" }, OK, "", ""},
		"the agent's last days":         {func(r *report) { r.Agent = period(365*day, 18*day) }, Warning, "agent-expiring", "expires in 18 days"},
		"a new one-day agent cert":      {func(r *report) { r.Agent = period(day, 2*time.Hour) }, OK, "", ""},
		"a reload on its way":           {func(r *report) { r.RenewedSince = now.Add(-time.Minute) }, OK, "", ""},
		"a forgotten reload":            {func(r *report) { r.RenewedSince = now.Add(-6 * time.Minute) }, Warning, "not-reloaded", "on disk"},
		"an urgent reload":              {func(r *report) { r.RenewedSince, r.Agent = now, period(365*day, day) }, Warning, "not-reloaded", "24 hours"},
		"the delegate's last days":      {func(r *report) { r.Delegate = period(1000*day, 29*day) }, Warning, "delegate-expiring", "29 days"},
		"the agent CA's":                {func(r *report) { r.AgentCAs = append(r.AgentCAs, period(1825*day, 3*day)) }, Warning, "ca-expiring", "3 days"},
		"a CA behind a short one":       {func(r *report) { r.CAs = []validity.Period{period(day, day), period(1825*day, 9*day)} }, Warning, "ca-expiring", "9 days"},
		"an old identity":               {func(r *report) { r.Identity = period(7*day, 2*day) }, Warning, "renewal-overdue", "2 days"},
		"a stopped renewer":             {func(r *report) { r.RenewerHasStopped = true }, Warning, "renewer-down", "renewer"},
		"the setting off":               {func(r *report) { r.VerifyHTTPSClient = nomad.Off }, Warning, "client-certificates-off", "verify_https_client"},
		"no CRL":                        {func(r *report) { r.CRLNumber, r.CRLs = "", nil }, Warning, "crl-missing", "no CRL"},
		"an old CRL":                    {func(r *report) { r.CRLs = crl(signer, 6, time.Second) }, Warning, "crl-behind", "number 6, and b has 7"},
		"a CRL on its way to all":       {func(r *report) { r.CRLs = crl(signer, 8, 4*time.Minute) }, OK, "", ""},
		"another signer's CRL":          {func(r *report) { r.CRLs = crl(keyID("another CA"), 1, time.Hour) }, Warning, "crl-missing", "lacks the CRL"},
		"no current CRL":                {func(r *report) { r.CRLNumber = identitydir.NoCurrentCRL }, Warning, "crl-missing", "former signer"},
		"a further source":              {func(r *report) { maps.Copy(r.CRLs, crl(keyID("Vault"), 1, time.Hour)) }, OK, "", ""},
		"another cluster":               {func(r *report) { r.CAKeys[1], r.CRLs = keyID("its CA"), crl(keyID("its CA"), 1, time.Hour) }, OK, "", ""},
		"no leader, in a time of grace": {func(r *report) { r.Trouble, r.Words = heartbeat.NoLeader, "no leader" }, Unhealthy, "no-leader", "no leader"},
		"a reload that came too late": {
			func(r *report) {
				r.Trouble, r.RenewedSince, r.Agent = heartbeat.AgentExpired, now, period(365*day, -time.Hour)
			},
			Unhealthy, "agent-expired", "expired 60 minutes ago; it is renewed on disk",
		},
		"an old report":            {func(r *report) { r.Date = now.Add(-31 * time.Minute) }, Unwatched, "report-overdue", "31 minutes"},
		"a report from the future": {func(r *report) { r.Date = now.Add(365 * day) }, Unwatched, "report-overdue", "365 days ahead"},
		"two things": {
			func(r *report) { r.VerifyHTTPSClient, r.Date = nomad.Off, now.Add(-time.Hour) },
			Unwatched, "report-overdue client-certificates-off", "lost its token; verify_https_client is off",
		},
	} {
		t.Run(name, func(t *testing.T) {
			report, a := soundReport("a"), soundNode("a")
			c.change(&report)
			a.meta = report.Meta()
			nodes := assess(a, soundNode("b"), soundNode("c")).Nodes
			rig.Equal(t, nodes[0].State, c.state)
			rig.Equal(t, nodes[0].causes(), c.causes)
			rig.Contains(t, string(nodes[0].Why), c.why)
			rig.Equal(t, nodes[1].causes()+nodes[2].causes(), "")
		})
	}
}

func TestNodesAreComparedWithEachOther(t *testing.T) {
	causes := func(nodes ...testNode) (all string) {
		for _, n := range assess(nodes...).Nodes {
			all += fmt.Sprintf("%s[%s] ", n.Name, n.causes())
		}
		return all
	}
	with := func(name string, change func(*heartbeat.Report)) testNode {
		n, report := soundNode(name), soundReport(name)
		change(&report)
		n.meta = report.Meta()
		return n
	}
	clone := with("b", func(r *heartbeat.Report) { r.OwnKey = keyID("a") })
	rig.Equal(t, causes(soundNode("a"), clone, soundNode("c")), "a[cloned] b[cloned] c[] ")
	clone.more = []string{"serfHealth=critical"} // as after a renaming in Consul
	rig.Equal(t, causes(soundNode("a"), clone), "a[] b[consul-down] ")

	noCRL := func(r *heartbeat.Report) { r.CRLNumber, r.CRLs = "", nil }
	rig.Equal(t, causes(soundNode("a"), with("b", noCRL)), "a[] b[] ")
	ahead := with("b", func(r *heartbeat.Report) { r.CRLs = crl(signer, 10, 5*time.Minute) })
	rig.Equal(t, causes(soundNode("a"), ahead), "a[crl-behind] b[] ")
}

func TestOneOtherReaderShowsThatTheAgentCAsCRLIsMissing(t *testing.T) {
	vault := keyID("Vault")
	reading := func(name string, signers ...revocation.KeyID) testNode {
		n, report := soundNode(name), soundReport(name)
		report.OwnKey, report.CAKeys = "", []revocation.KeyID{vault, signer}
		clear(report.CRLs)
		for _, s := range signers {
			maps.Copy(report.CRLs, crl(s, 3, time.Hour))
		}
		n.meta = report.Meta()
		return n
	}
	both := reading("b", signer, vault)
	nodes := assess(reading("a", vault), both).Nodes
	rig.Equal(t, nodes[0].causes()+"/"+nodes[1].causes(), "crl-missing/")
	rig.Contains(t, string(nodes[0].Why), "which b has")
	rig.Equal(t, assess(reading("a", vault, signer), both).Nodes[0].State, OK)

	// Vault's own CRL is needed only where most nodes read it.
	rig.Equal(t, assess(reading("a", signer), both).Nodes[0].State, OK)
	rig.Equal(t, assess(reading("a", signer), both, reading("c", signer, vault)).Nodes[0].causes(), "crl-missing")
}

func TestARotationWarnsOnlyOfANodeThatMissesTheNewCRL(t *testing.T) {
	oldRoot, newRoot := keyID("the old root"), keyID("the new root")
	type stage struct {
		root revocation.KeyID
		crls map[revocation.KeyID]revocation.Arrivals
	}
	causes := func(ofA, ofOthers stage) (all string) {
		var nodes []testNode
		for name, s := range map[string]stage{"a": ofA, "b": ofOthers, "c": ofOthers} {
			n, report := soundNode(name), soundReport(name)
			report.CAKeys, report.CRLs = []revocation.KeyID{s.root}, s.crls
			n.meta = report.Meta()
			nodes = append(nodes, n)
		}
		for _, n := range assess(nodes...).Nodes {
			all += "[" + n.causes() + "]"
		}
		return all
	}
	onlyOld, onlyNew := crl(oldRoot, 7, day), crl(newRoot, 1, time.Hour)
	both, justBoth := maps.Clone(onlyNew), crl(newRoot, 1, time.Minute)
	maps.Copy(both, onlyOld)
	maps.Copy(justBoth, onlyOld)

	stages := []stage{{oldRoot, onlyOld}, {oldRoot, both}, {newRoot, both}, {newRoot, onlyNew}}
	for i, next := range stages[1:] {
		rig.Equal(t, causes(next, stages[i]), "[][][]")
		rig.Equal(t, causes(stages[i], next), "[][][]")
	}
	missed := stage{newRoot, onlyOld}
	rig.Equal(t, causes(missed, stage{newRoot, justBoth}), "[][][]")
	rig.Equal(t, causes(missed, stage{newRoot, both}), "[crl-missing][][]")
	rig.Equal(t, causes(missed, stage{newRoot, onlyNew}), "[crl-missing][][]")
}

func TestNomadsOwnCheckIsStaleOnlyWithTheSettingOn(t *testing.T) {
	n := soundNode("a")
	n.more = []string{"_nomad-check-1=critical"}
	rig.Equal(t, assess(n).Nodes[0].causes(), "stale-check")
	n.meta[consul.MetaVerifyHTTPSClient] = "off" // Nomad's check is critical until it first runs
	rig.Equal(t, assess(n).Nodes[0].causes(), "client-certificates-off")
	n.more = []string{"_nomad-check-1=critical=i/o timeout"}
	rig.Equal(t, assess(n).Nodes[0].causes(), "agent-unhealthy client-certificates-off")
	n = soundNode("a")
	n.more = []string{"_nomad-check-1=passing"}
	rig.Equal(t, assess(n).Nodes[0].State, OK)
}

func TestAHeartbeatThatFindsNoAgent(t *testing.T) {
	beat := instance(consul.HeartbeatID("a"), consul.HeartbeatID("a")+"=warning")
	beat.Service.Meta = heartbeat.Report{AgentFacts: heartbeat.AgentFacts{Trouble: heartbeat.AgentDown, Words: "no service at this address"}}.Meta()
	beside := func(services ...consul.Instance) Node {
		found := catalog{nodes: map[string]registrations{}}
		for _, i := range append(services, beat) {
			found.add(i)
		}
		return found.assess(now, DefaultSilentAfter).Nodes[0]
	}
	rig.Equal(t, beside().causes(), "agent-down")
	neighbour := instance("_nomad-client-y", "healthcert-verdict-client-y=passing")
	rig.Equal(t, beside(neighbour, instance(consul.HeartbeatID("b"), consul.HeartbeatID("b")+"=passing")).causes(), "agent-down")
	moved := beside(instance("_nomad-client-x"))
	rig.Equal(t, moved.causes(), "cannot-tell no-check")
	rig.Contains(t, string(moved.Why), "no service at this address")
}

func TestTheFirstEndsAreShown(t *testing.T) {
	n := assess(soundNode("a")).Nodes[0]
	rig.Equal(t, n.AgentExpires.Until, now.Add(19*day))
	rig.Equal(t, n.CAExpires.Until, now.Add(800*day))
}

func TestNoClaimMakesAStateBetter(t *testing.T) {
	statuses := rapid.SampledFrom([]string{consul.Passing, consul.Warning, consul.Critical})
	everything := soundReport("a")
	everything.RenewerHasStopped, everything.RenewedSince, everything.Trouble, everything.Words = true, now, heartbeat.NoLeader, "x"
	values := []string{"", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z/0001-01-02T00:00:00Z", "-1@-1,@,", "ok", "stale-check", "gate-down", "cannot-tell", "agent-expired"}
	keys := slices.Sorted(maps.Keys(everything.Meta()))
	for _, key := range keys {
		values = append(values, everything.Meta()[key])
	}
	claims := rapid.MapOf(rapid.SampledFrom(keys), rapid.OneOf(rapid.SampledFrom(values), rapid.String()))
	rig.Property(t, func(t *rapid.T) {
		silent := testNode{name: "a", own: statuses.Draw(t, "own"), verdict: statuses.Draw(t, "verdict")}
		liar := silent
		liar.meta = claims.Draw(t, "claims")
		report := assess(liar)
		if got, floor := report.Nodes[0].State, assess(silent).Nodes[0].State; byState(got, floor) > 0 {
			t.Fatalf("its checks make it %s, and its claims %s", floor, got)
		}
		var table, whole strings.Builder
		if report.PrintTable(&table) != nil || report.PrintNodes(&whole) != nil || strings.Count(table.String(), "\n") != 4 {
			t.Fatalf("the table is\n%s", &table)
		}
		if strings.ContainsFunc(table.String()+whole.String(), func(r rune) bool { return (r < ' ' && r != '\n') || r > '~' }) {
			t.Fatalf("%q is not plain text", table.String()+whole.String())
		}
	})
}
