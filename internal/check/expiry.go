package check

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/internal/render"
)

const (
	expiryRequest = "expiry"
	rotateCA      = `make a new CA, as with "nomad tls ca create", and move every node to it by docs/ca-rotation.md`
)

// A term is a certificate that the node depends on, and that a person must replace before it ends.
type term struct {
	cert   *x509.Certificate
	holder target
	// name is the subject of a sentence about the certificate.
	name string
	fix  string
}

func (t term) hasEnded(now time.Time) bool { return validity.Of(t.cert).HasEnded(now) }

func (t term) rate(now time.Time) node.Finding {
	r := ask(t.holder, expiryRequest)
	if validity.Of(t.cert).EndsSoon(now) {
		return r.fail(t.fix, "%s %s", t.name, ending(validity.Of(t.cert), now))
	}
	return r.pass("%s %s", t.name, ending(validity.Of(t.cert), now))
}

// ending completes a sentence about a certificate, as in "expires in 12 days, at 2027-01-12T10:00:00Z".
func ending(life validity.Period, now time.Time) string {
	return life.Ending(now) + ", at " + life.Until.UTC().Format(time.RFC3339)
}

// nothingEndsSoon rates the certificates that have not expired. agentAnswers
// and identitiesHaveNotExpired report the others, which explain further failures.
func nothingEndsSoon(_ context.Context, p node.Plan) (findings []node.Finding) {
	c, now := p.Config(), time.Now()
	loaded := p.Facts.GreetingToGate.Chain
	terms := distinct(slices.Concat(agentTerms(p, loaded), servedTerms(p, loaded), issuerTerms(p)))
	for _, t := range terms {
		if !t.hasEnded(now) {
			findings = append(findings, t.rate(now))
		}
	}
	return append(findings, reloadIsNotOverdue(c, loaded, now)...)
}

// identitiesHaveNotExpired finds an identity that has expired, or else the CAs above it that have.
func identitiesHaveNotExpired(_ context.Context, p node.Plan) (findings []node.Finding) {
	now := time.Now()
	for _, t := range distinct(issuerTerms(p)) {
		if t.hasEnded(now) {
			findings = append(findings, t.rate(now))
		}
	}
	if len(findings) > 0 {
		return findings
	}
	for _, id := range p.Config().Identities {
		chain := chainOf(id)
		if len(chain) > 0 && validity.Of(chain[0]).HasEnded(now) {
			findings = append(findings, ask(toDisk, expiryRequest).fail(
				"run "+p.Spec.Command("healthcert", "renew", "--once"),
				"the identity %s %s", id.Label, ending(validity.Of(chain[0]), now)))
		}
	}
	return findings
}

// agentHasExpired finds an expired certificate on the chain that the agent has loaded.
func agentHasExpired(p node.Plan) (f node.Finding, found bool) {
	now := time.Now()
	for _, t := range slices.Backward(agentTerms(p, p.Facts.GreetingToGate.Chain)) {
		if !t.hasEnded(now) {
			continue
		}
		f = t.rate(now)
		if slices.ContainsFunc(issuerTerms(p), t.isSame) {
			f = dueTo(f, expiredCheck)
		}
		return f, true
	}
	return f, false
}

// AgentFileWarnings says whether the certificate in the agent's file, or a CA above it, ends soon.
// It asks no server, so it cannot tell which certificate Nomad has loaded.
func AgentFileWarnings(c *config.Config) (warnings []string) {
	if !c.HasAgent() {
		return nil
	}
	chain := certificatesIn(c.Agent.CertFile)
	if len(chain) == 0 {
		return nil
	}
	now := time.Now()
	own := term{cert: chain[0], name: "the agent's certificate in " + c.Agent.CertFile}
	for _, t := range append([]term{own}, caTerms(validity.CAsInUse(chain, certificatesIn(c.Agent.CAFile)))...) {
		if f := t.rate(now); f.Result == node.Fail {
			warnings = append(warnings, f.What+`; "healthcert verify" says what to do`)
		}
	}
	return warnings
}

// agentTerms returns the certificate that the agent has loaded, and then the CAs above it.
func agentTerms(p node.Plan, loaded []*x509.Certificate) []term {
	if len(loaded) == 0 {
		return nil
	}
	agent := p.Config().Agent
	own := term{loaded[0], toAgent, "the agent's certificate", replaceAgentCertificate(p)}
	if isRenewedOnDisk(agent.CertFile, loaded[0], time.Now()) {
		own.name = "the agent's certificate is " + notLoadedYet + ". The one that Nomad has"
		own.fix = reloadNomad
	}
	return append([]term{own}, caTerms(validity.CAsInUse(loaded, certificatesIn(agent.CAFile)))...)
}

// servedTerms returns the certificates in the agent's and the gate's files. The gate presents
// them without waiting for Nomad, so they count even if Nomad has loaded a better one.
func servedTerms(p node.Plan, loaded []*x509.Certificate) (terms []term) {
	c := p.Config()
	// While the agent shows no certificate, the one in its file is what it will load.
	if chain := certificatesIn(c.Agent.CertFile); len(chain) > 0 && !slices.ContainsFunc(loaded, chain[0].Equal) {
		name := "the agent's certificate in " + c.Agent.CertFile
		terms = append(terms, term{chain[0], toDisk, name, replaceAgentCertificate(p)})
	}
	if chain := certificatesIn(c.Gate.CertFile); len(chain) > 0 && c.Gate.CertFile != c.Agent.CertFile {
		fix := "put a new certificate in " + c.Gate.CertFile + ", and its key in " + c.Gate.KeyFile
		terms = append(terms, term{chain[0], toDisk, "the gate's certificate", fix})
	}
	return terms
}

// issuerTerms returns the CAs above each identity, and those that will be above the next one from a local issuer.
func issuerTerms(p node.Plan) (terms []term) {
	c := p.Config()
	trusted := slices.Concat(
		certificatesIn(c.Agent.CAFile), certificatesIn(c.IdentityCAFile), certificatesIn(c.NodeCAFile))
	for _, id := range c.Identities {
		if chain := chainOf(id); len(chain) > 0 {
			terms = append(terms, signerTerms(p, validity.CAsInUse(chain, trusted))...)
		}
	}
	if c.Issuer.Local == nil {
		return terms
	}
	// A file of several certificates may be a bundle, in which the first need not be the one that signs.
	if signer := certificatesIn(c.Issuer.Local.CertFile); len(signer) > 0 && delegate.Is(signer[0]) {
		terms = append(terms, signerTerms(p, append(signer[:1:1], validity.CAsInUse(signer, trusted)...))...)
	}
	return terms
}

// signerTerms returns the terms of the CAs above an identity, which come nearest first.
func signerTerms(p node.Plan, cas []*x509.Certificate) []term {
	if len(cas) == 0 || !delegate.Is(cas[0]) {
		return caTerms(cas)
	}
	signer, above := cas[0], cas[1:]
	endsNoLater := func(ca *x509.Certificate) bool {
		return validity.Of(ca).EndsSoon(time.Now()) && !ca.NotAfter.After(signer.NotAfter)
	}
	switch {
	case delegate.IsNodeCA(signer):
		return []term{{signer, toIssuer, "the node CA", "run " + p.SetUpAgain() + " --node-ca"}}
	case slices.ContainsFunc(above, endsNoLater): // a new delegate from that CA would last no longer
		return caTerms(above)
	}
	return append([]term{{signer, toIssuer, "the delegate", replaceDelegate(p)}}, caTerms(above)...)
}

func caTerms(cas []*x509.Certificate) (terms []term) {
	for _, ca := range cas {
		terms = append(terms, term{ca, toCA, fmt.Sprintf("the CA %.100q", ca.Subject.CommonName), rotateCA})
	}
	return terms
}

func (t term) isSame(other term) bool { return t.cert.Equal(other.cert) }

// distinct keeps the first term of each certificate.
func distinct(terms []term) (kept []term) {
	for _, t := range terms {
		if !slices.ContainsFunc(kept, t.isSame) {
			kept = append(kept, t)
		}
	}
	return kept
}

const notLoadedYet = "renewed on disk, and Nomad has not loaded it"

// isRenewedOnDisk reports whether a file has a newer certificate than the loaded one, and one that is worth loading.
func isRenewedOnDisk(file string, loaded *x509.Certificate, now time.Time) bool {
	chain := certificatesIn(file)
	if len(chain) == 0 || validity.Of(chain[0]).EndsSoon(now) {
		return false
	}
	return chain[0].NotAfter.After(loaded.NotAfter) || chain[0].NotBefore.After(loaded.NotBefore)
}

// reloadIsNotOverdue finds a renewal of the agent's certificate that nothing has made Nomad load.
func reloadIsNotOverdue(c *config.Config, loaded []*x509.Certificate, now time.Time) []node.Finding {
	if len(loaded) == 0 || !isRenewedOnDisk(c.Agent.CertFile, loaded[0], now) {
		return nil
	}
	life := validity.Of(loaded[0])
	if life.EndsSoon(now) { // the loaded certificate's own finding says it all
		return nil
	}
	r := ask(toAgent, "reload")
	rate := r.note
	if info, err := os.Stat(c.Agent.CertFile); err == nil && now.Sub(info.ModTime()) > validity.ReloadPatience {
		rate = r.fail
	}
	return one(rate(reloadNomad,
		"the agent's certificate is %s. The one that Nomad has %s", notLoadedYet, ending(life, now)))
}

// certificatesIn returns nothing for a file that is not set or cannot be read. Other checks report such a file.
func certificatesIn(path string) []*x509.Certificate {
	if path == "" {
		return nil
	}
	certs, _ := pemfile.Certificates(path)
	return certs
}

// chainOf returns nothing for an identity that cannot be read. Other checks report that.
func chainOf(id config.Identity) []*x509.Certificate {
	stored, _ := identitydir.Dir{Path: id.Dir, Group: id.Group}.Read()
	return stored.Chain
}

func replaceAgentCertificate(p node.Plan) string {
	agent, mode := p.Config().Agent, "-client"
	if p.Facts.Agent.Server {
		mode = "-server"
	}
	create := render.Shell("nomad", "tls", "cert", "create", mode, "-region", agent.Region.String())
	return fmt.Sprintf(`beside the agent CA's certificate and key, run "%s"; put the result in %s and %s, and run %s`,
		create, agent.CertFile, agent.KeyFile, reloadNomad)
}

// replaceDelegate returns the remedy that gives the node's issuer a new delegate.
func replaceDelegate(p node.Plan) string {
	c := p.Config()
	region := c.Agent.Region.String()
	local := c.Issuer.Local
	if local == nil {
		server, page := "Vault", "docs/vault.md"
		if c.Issuer.StepCA != nil {
			server, page = "step-ca", "docs/step-ca.md"
		}
		sign := render.Shell("healthcert", "delegate", "--region", region) +
			" --csr FILE --ca-cert FILE --ca-key FILE --out DIR"
		return fmt.Sprintf(`give %s a new delegate with "%s" (%s), and then run %s here`,
			server, sign, page, p.Spec.Command("healthcert", "issue"))
	}
	install := "run " + p.SetUpAgain() + " --delegate DIR here"
	if p.Spec.Stored.IsByHand() {
		install = "put its files in place of " + local.CertFile + " and " + local.KeyFile
	}
	return node.MakeDelegate(c.Node, region) + " with a new DIR, and " + install
}
