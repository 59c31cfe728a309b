package heartbeat

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheLargestReportFitsInConsulsMeta(t *testing.T) {
	now := time.Now()
	life := validity.Period{From: now, Until: now.Add(time.Hour)}
	r := Report{Date: now, Version: "1", Settings: "2", RenewerHasStopped: true}
	r.Identity, r.Delegate, r.Agent, r.RenewedSince = life, life, life, now
	r.DelegateSerial, r.OwnKey, r.CRLNumber = "3", "4", strings.Repeat("9", 1000)
	r.VerifyHTTPSClient, r.Trouble, r.Words = nomad.On, NoLeader, "\xff"+strings.Repeat("é", 1000)
	r.CRLs = map[revocation.KeyID]revocation.Arrivals{"not a key": revocation.ParseArrivals("1@1")}
	for i := range 100 {
		r.CRLs[revocation.KeyID(fmt.Sprintf("%064x", i))] = revocation.ParseArrivals("1@1,2@2")
		r.CAs = append(r.CAs, validity.Period{From: now, Until: now.AddDate(100-i, 0, 0)})
	}
	r.AgentCAs = r.CAs

	meta := r.Meta()
	rig.Equal(t, len(meta) <= 64, true)
	for key, value := range meta {
		if strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" || len(key) > 128 || len(value) > 512 || !utf8.ValidString(value) {
			t.Errorf("Consul would refuse or change %q: %q", key, value)
		}
	}
	parsed := ParseReport(meta)
	rig.Equal(t, maps.Equal(parsed.Meta(), meta), true)
	rig.Equal(t, parsed.CAs[0].Until.Year(), now.Year()+1)
}

func TestNodesThatStartTogetherDateTheirReportsApart(t *testing.T) {
	const nodes = 5000
	start := time.Now()
	bySecond := map[int]int{}
	for range nodes {
		r := reporter{Options: Options{ReportEvery: DefaultReportEvery}}
		rig.Equal(t, r.needsNewDate(start), true)
		r.noteRegistration(start)
		rig.Equal(t, r.needsNewDate(start.Add(10*time.Minute)), false)
		rig.Equal(t, r.needsNewDate(start.Add(15*time.Minute+time.Second)), true)
		rig.Equal(t, r.needsNewDate(start.Add(-time.Second)), true)
		bySecond[int(r.dueAt.Sub(start).Seconds())]++
	}
	// The mean is 17 in a second, and chance gives over 100 less often than once in 1e30 runs.
	rig.Equal(t, slices.Max(slices.Collect(maps.Values(bySecond))) <= 100, true)
}

func TestOnlyAOneNodeDelegateIsANodesOwn(t *testing.T) {
	ca, name := rig.NewCA(t), rig.Name(t, "a", policy.Health)
	region, err := delegate.RegionScope("global")
	rig.Must(t, err)
	shared, err := delegate.New(ca.Pair, delegate.Request{Scope: region}, time.Now())
	rig.Must(t, err)
	nodeCA, err := delegate.NewNodeCA(name, time.Now())
	rig.Must(t, err)
	for what, c := range map[string]struct {
		signer            rig.Cert
		isDelegate, isOwn bool
		otherCAs          int
	}{
		"the node's delegate": {ca.Delegate(t, "a"), true, true, 1},
		"a node CA":           {rig.Save(t, nodeCA), true, true, 0},
		"Vault's delegate":    {rig.Save(t, shared), true, false, 1},
		"the CA itself":       {ca, false, false, 1},
	} {
		t.Run(what, func(t *testing.T) {
			dir := identitydir.Dir{Path: rig.Dir(t)}
			w, err := dir.Lock(t.Context())
			rig.Must(t, err)
			defer w.Unlock()
			anchor := ca.Leaf()
			if c.otherCAs == 0 {
				anchor = c.signer.Leaf()
			}
			rig.Must(t, w.Write(identitydir.Identity{Pair: c.signer.Identity(t, name).Pair, Roots: ca.Chain, Anchor: anchor.Raw}))
			credentials := probe.IdentityDir(dir.Path)
			r := newGatherer(Options{Checker: probe.Checker{Credentials: credentials}}).gather(evidence{}, "", time.Now())
			rig.Equal(t, r.OwnKey == revocation.KeyIDOf(c.signer.Leaf()), c.isOwn)
			rig.Equal(t, r.OwnKey == "", !c.isOwn)
			rig.Equal(t, r.Delegate == validity.Of(c.signer.Leaf()), c.isDelegate)
			rig.Equal(t, len(r.CAs), c.otherCAs)
			// The agent CA is there once, even if it is not above the identity.
			keys := slices.Compact([]revocation.KeyID{revocation.KeyIDOf(c.signer.Leaf()), revocation.KeyIDOf(ca.Leaf())})
			rig.Equal(t, formatKeys(r.CAKeys), formatKeys(keys))
		})
	}
}

func TestWhatLastsOnlyAMomentIsNotReported(t *testing.T) {
	g, start := newGatherer(Options{}), time.Now()
	at := func(after time.Duration, found evidence, problems string) Report {
		return g.gather(found, problems, start.Add(after))
	}
	gone := evidence{renewerIsGone: true}
	rig.Equal(t, at(0, gone, "").RenewerHasStopped, false)
	rig.Equal(t, at(4*time.Second, evidence{}, "").RenewerHasStopped, false)
	rig.Equal(t, at(11*time.Second, gone, "").RenewerHasStopped, false)
	rig.Equal(t, at(21*time.Second, gone, "").RenewerHasStopped, true)

	rig.Equal(t, at(30*time.Second, evidence{}, "port 1 is reset").Words, "port 1 is reset")
	rig.Equal(t, at(31*time.Second, evidence{}, "port 2 is reset").Words, "port 1 is reset")
	rig.Equal(t, at(90*time.Second, evidence{}, "port 3 is reset").Words, "port 3 is reset")
	rig.Equal(t, at(91*time.Second, evidence{}, "").Words, "")

	agent := rig.NewCA(t).Agent(t, "client.global.nomad").Leaf()
	fileEnds := func(end time.Time) evidence {
		health := map[nomad.Mode]probe.Result{nomad.Client: {AgentFileEnds: end}}
		return evidence{greeting: probe.Greeting{Chain: []*x509.Certificate{agent}}, health: health}
	}
	loaded, renewed, noGate := fileEnds(agent.NotAfter), fileEnds(agent.NotAfter.Add(time.Second)), fileEnds(time.Time{})
	rig.Equal(t, at(time.Hour, loaded, "").RenewedSince.IsZero(), true)
	for i, found := range []evidence{renewed, noGate, renewed} {
		rig.Equal(t, at(time.Duration(2+i)*time.Hour, found, "").RenewedSince, start.Add(2*time.Hour))
	}
	rig.Equal(t, at(5*time.Hour, loaded, "").RenewedSince.IsZero(), true)
}

func TestTheAgentsHealthIsKnownOnlyFromItsOwnAnswer(t *testing.T) {
	answers, silent := life{asked: time.Now(), answers: true}, life{asked: time.Now(), atBind: probe.AgentSilent}
	runs := life{asked: time.Now(), atBind: probe.AgentRuns}
	server := func(r probe.Result) map[nomad.Mode]probe.Result { return map[nomad.Mode]probe.Result{nomad.Server: r} }
	well := server(probe.Result{Outcome: probe.Healthy})
	for name, c := range map[string]struct {
		found           evidence
		metric, trouble string
	}{
		"nothing yet":          {evidence{}, "absent", " "},
		"healthy":              {evidence{life: answers, health: well}, "1", " "},
		"another agent's word": {evidence{life: runs, health: well}, "absent", " "},
		"frozen just now":      {evidence{life: silent, health: well}, "0", "agent-frozen "},
		"stopped":              {evidence{greeting: probe.Greeting{State: probe.AgentExited}}, "0", "agent-down "},
		"no leader":            {evidence{life: answers, health: server(probe.Result{Outcome: probe.Unhealthy, Complaint: "no leader"})}, "0", "no-leader no leader"},
		"no word of health":    {evidence{life: answers, health: server(probe.Result{Outcome: probe.Unhealthy, Cause: "too slow"})}, "0", "agent-unhealthy too slow"},
		"a slow gate":          {evidence{life: answers, health: server(probe.Result{Outcome: probe.Unknown, GateIsDown: true})}, "absent", " "},
		"no gate":              {evidence{life: runs, health: server(probe.Result{Outcome: probe.Unknown, GateIsDown: true})}, "absent", "gate-down "},
	} {
		t.Run(name, func(t *testing.T) {
			metric := "absent"
			if healthy, known := c.found.isHealthy(nomad.Server); known {
				metric = map[bool]string{true: "1", false: "0"}[healthy]
			}
			trouble, words := c.found.trouble("")
			rig.Equal(t, metric, c.metric)
			rig.Equal(t, string(trouble)+" "+words, c.trouble)
		})
	}
}
