package check

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
)

func mirror(p node.Plan) *crlsync.Mirror {
	return crlsync.New(p.Config(), slog.New(slog.DiscardHandler))
}

// newSourcesAnswer refuses a new source that gives no usable CRL, before anything is written.
func newSourcesAnswer(ctx context.Context, p node.Plan) (findings []node.Finding) {
	// With Vault or step-ca, the node may learn of the CRL's signer only from the chain
	// of an identity that has yet to be issued. Set-up fetches the CRL again after issuing.
	mayLearnSigner := p.Issues() && p.Config().Issuer.Local == nil
	for _, source := range p.NewSources() {
		err := mirror(p).Try(ctx, source, p.Want.Signer.Chain)
		isTooEarly := mayLearnSigner && errors.Is(err, revocation.ErrUnknownSigner)
		if err != nil && !isTooEarly {
			findings = append(findings, ask(toRenewer, "fetch "+string(source)).fail(
				"correct that, or name another source with --crl", "%s gives no usable CRL: %.600s", source, err))
		}
	}
	if len(findings) == 0 {
		return nil
	}
	for _, ignored := range node.ProblemsOf(p.Spec.IgnoredVariables()) {
		findings = append(findings, ask(toRenewer, "variables").fail(ignored.Fix, "%s", ignored.What))
	}
	return findings
}

// sourcesDeliver fails a source from which no revocation can be expected. A source that has worked before
// gets only a warning, since anyone on the network path to it can make a fetch fail.
func sourcesDeliver(_ context.Context, p node.Plan) (findings []node.Finding) {
	for _, source := range mirror(p).Statuses() {
		r := ask(toRenewer, "fetch "+string(source.Source))
		warning := source.Warning()
		switch {
		case source.Fault != "":
			finding := r.fail(source.Fix, "%.600s", source.Fault)
			finding.IsTransient = source.Error == "" // the renewer may be about to fetch it
			findings = append(findings, finding)
		case warning != "":
			findings = append(findings, r.finding(node.Warning, "", "%.600s", warning))
		default:
			findings = append(findings, r.pass("it has %s", source.Edition))
		}
	}
	return findings
}

// gateReadsTheStore finds a gate that is still running from before an upgrade. Such a gate reads only
// the CRL copies of format 2, which today's renewer does not update, so it silently misses revocations.
func gateReadsTheStore(ctx context.Context, p node.Plan) []node.Finding {
	c := p.Config()
	if !c.HasRevocationBlock || !c.HasGate() || len(c.Identities) == 0 {
		return nil
	}
	id := c.Identities[0]
	who, err := asIdentity(c, id)
	if err != nil { // Confinement reports it
		return nil
	}
	reply, err := who.request(ctx, c.Gate.Listen.Local(), http.MethodGet, id.Profile.Name.Role().Path())
	if err != nil || protocol.ResultOf(reply.Header) != protocol.FromAgent { // Confinement reports it
		return nil
	}
	if reply.Header.Get(protocol.AgentHeader) != "" { // only a gate that reads the store sends this header
		return nil
	}
	return one(ask(toGate, "revocations").fail(restart(node.GateUnit),
		"it is of an earlier release, which gets no new revocation from today's renewer"))
}

// storeIsSound checks that the store has lost no entry, and can take more.
func storeIsSound(_ context.Context, p node.Plan) (findings []node.Finding) {
	dir := p.Config().StoreDir()
	r := ask(toDisk, "read "+dir)
	renewNow := p.Spec.Command("healthcert", "renew", "--once")
	store, err := revocation.ReadStore(dir)
	if errors.Is(err, fs.ErrPermission) {
		return one(r.unknown("run this as root", "%v", err))
	}
	if err != nil {
		findings = one(r.fail("run "+renewNow+"; if no source has that CA's CRL any more, "+
			"restore the file from another node", "%v", err))
	}
	if store.NeedsMigration() {
		findings = append(findings, transient(r.fail("run "+renewNow, "%v", revocation.ErrNotMigrated)))
	}
	for _, signer := range store.Signers() {
		if signer.Len() >= revocation.MaxEntries {
			findings = append(findings, r.fail(
				"once the certificates that the CRL no longer lists have expired, stop the renewer, "+
					"delete that file, and start the renewer",
				"%s has reached the limit of %d entries, so new revocations are left out",
				signer.Path, revocation.MaxEntries))
		}
	}
	return findings
}
