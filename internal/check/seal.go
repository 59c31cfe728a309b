package check

import (
	"context"
	"slices"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// delegateIsSealed notes a delegate on this host that has no seal. That is no failure:
// the delegate works, and only the holder of the CA's key can replace it.
func delegateIsSealed(_ context.Context, p node.Plan) []node.Finding {
	local := p.Config().Issuer.Local
	if local == nil {
		return nil
	}
	certs, _ := pemfile.Certificates(local.CertFile) // other checks report a signer that cannot be read
	if !slices.ContainsFunc(certs, delegate.LacksSeal) {
		return nil
	}
	install := "run " + p.SetUpAgain() + " --delegate DIR here"
	if p.Spec.Stored.IsByHand() {
		install = "put its files in place of " + local.CertFile + " and " + local.KeyFile
	}
	c := p.Config()
	fix := "to seal it, " + node.MakeDelegate(c.Node, c.Agent.Region.String()) + " with a new DIR, and " + install
	return one(ask(toIssuer, "seal").note(fix,
		"the delegate is not sealed, so a Java server that trusts its CA would accept a client certificate from it"))
}
