package heartbeat

import (
	"cmp"
	"crypto/x509"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
)

const (
	// renewerPatience is how long the renewer may be gone before it counts as stopped. It restarts in 2 s.
	renewerPatience = 10 * time.Second
	// rewordEvery is how often the words for one trouble may change. They can quote
	// an error that differs each time, and each change is a write to Consul's catalog.
	rewordEvery = time.Minute
)

// A gatherer puts together the Report, apart from its date.
type gatherer struct {
	credentials       probe.Credentials
	dir               identitydir.Dir
	version, settings string
	files             watch.Value[identityFiles]

	// last is the previous Report.
	last Report
	// wordedAt is when last.Words were chosen, and renewerGoneSince when the renewer was first missed.
	wordedAt, renewerGoneSince time.Time
	// agentCAs were found from agentChain and trusted. Finding them takes signature checks, so they are kept.
	agentCAs            []validity.Period
	agentChain, trusted []*x509.Certificate
}

// identityFiles is the content of the identity's directory.
type identityFiles struct {
	IdentityFacts
	trusted []*x509.Certificate
}

func newGatherer(o Options) *gatherer {
	c := o.Checker.Credentials
	g := &gatherer{credentials: c, dir: identityDirOf(c), version: daemon.Version(), settings: o.Digest()}
	g.files.Paths = func() []string {
		current := g.credentials.Current()
		return []string{current.CertFile, current.CAFile, filepath.Join(g.dir.Path, identitydir.CRLFile)}
	}
	g.files.Read = func(identityFiles) (identityFiles, error) { return g.readFiles() }
	g.files.Partial = true
	return g
}

func identityDirOf(c probe.Credentials) identitydir.Dir {
	return identitydir.Dir{Path: filepath.Dir(c.CertFile)}
}

// gather returns as much of the Report as is known. problems say what keeps the heartbeat from watching the agent.
func (g *gatherer) gather(found evidence, problems string, now time.Time) Report {
	files, _ := g.files.Refresh(filePatience) // the checks through the gate report an unreadable identity
	r := Report{Version: g.version, Settings: g.settings, IdentityFacts: files.IdentityFacts}
	r.AgentFacts = g.agentFacts(found, files.trusted, now)

	r.Trouble, r.Words = found.trouble(problems)
	if r.Trouble == g.last.Trouble && now.Sub(g.wordedAt) < rewordEvery {
		r.Words = g.last.Words
	} else if r.Words != g.last.Words {
		g.wordedAt = now
	}

	if found.renewerIsGone {
		g.renewerGoneSince = cmp.Or(g.renewerGoneSince, now)
		r.RenewerHasStopped = now.Sub(g.renewerGoneSince) >= renewerPatience
	} else {
		g.renewerGoneSince = time.Time{}
	}
	g.last = r
	return r
}

// agentFacts describes the certificate that the agent showed last.
func (g *gatherer) agentFacts(found evidence, trusted []*x509.Certificate, now time.Time) (facts AgentFacts) {
	chain := found.greeting.Chain
	if len(chain) == 0 {
		return facts
	}
	facts.Agent, facts.VerifyHTTPSClient = validity.Of(chain[0]), found.greeting.VerifyHTTPSClient
	if !pemfile.SameCertificates(chain, g.agentChain) || !pemfile.SameCertificates(trusted, g.trusted) {
		g.agentChain, g.trusted, g.agentCAs = chain, trusted, lives(validity.CAsInUse(chain, trusted))
	}
	facts.AgentCAs = g.agentCAs
	fileEnds := found.fileEnds()
	switch {
	case fileEnds.After(facts.Agent.Until):
		facts.RenewedSince = cmp.Or(g.last.RenewedSince, now)
	case fileEnds.IsZero() && facts.Agent == g.last.Agent: // as while the gate restarts
		facts.RenewedSince = g.last.RenewedSince
	}
	return facts
}

// readFiles returns what it could read, even with an error.
func (g *gatherer) readFiles() (files identityFiles, err error) {
	crls := g.dir.CRLs()
	files.CRLNumber, files.CRLs = crls.Numbers, crls.BySigner
	trusted, caErr := pemfile.Certificates(g.credentials.Current().CAFile)
	files.trusted = trusted
	pair, err := g.credentials.ReadPair()
	if err != nil {
		return files, errors.Join(err, caErr)
	}
	received, anchor := g.dir.Origin()
	files.Identity = validity.Period{
		From:  cmp.Or(received, pair.Leaf().NotBefore),
		Until: policy.Verified{Chain: pair.Chain}.NotAfter(),
	}
	if len(pair.Chain) > 1 {
		files.DelegateSerial = string(revocation.SerialOf(pair.Chain[1]))
	}
	above := validity.CAsInUse(pair.Chain, append(anchor, trusted...))
	for _, ca := range slices.Concat(above, trusted) {
		if key := revocation.KeyIDOf(ca); !slices.Contains(files.CAKeys, key) {
			files.CAKeys = append(files.CAKeys, key)
		}
	}
	if len(above) > 0 && delegate.Is(above[0]) {
		files.Delegate = validity.Of(above[0])
		if revocation.ServesOneNode(above[0]) {
			files.OwnKey = revocation.KeyIDOf(above[0])
		}
		above = above[1:]
	}
	files.CAs = lives(above)
	return files, caErr
}

func lives(certs []*x509.Certificate) (periods []validity.Period) {
	for _, cert := range certs {
		periods = append(periods, validity.Of(cert))
	}
	return periods
}
