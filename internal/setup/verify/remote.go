package verify

import (
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// gatesAtOnce keeps a few silent gates from holding up the report on hundreds.
const gatesAtOnce = 32

// checkCheckersGates asks the gates that --gate named, for a checker that asks those.
func (n node) checkCheckersGates() []Check {
	switch {
	case !n.Checker.AsksGates() || len(n.Gates) == 0 && n.config.HasAgent():
		return nil
	case len(n.Gates) == 0:
		return []Check{row("gate", "any").withResult(Skipped, "this host knows of no gate; to prove one, name it with --gate in %s", n.setUpAgain())}
	}
	return n.checkRemoteGates(n.spec(), n.Gates, n.config.Agent.Names())
}

// checkRemoteGates asks each gate with a checker's identity. A gate must show one of names.
func (n node) checkRemoteGates(spec checker.Spec, gates, names []string) []Check {
	id := n.forSpec(spec).Identity
	if id.Label == "" {
		return []Check{row("disk", "read the identity").withResult(Fail, "the config has no identity for the checker %s; run %s", spec.Kind, n.setUpAgain())}
	}
	who, unreadable := readIdentity(id)
	if unreadable != nil {
		return unreadable
	}
	roots, err := pemfile.ReadRoots(n.config.Agent.CAFile)
	if err != nil {
		return []Check{row("disk", "read the agent CA").withResult(Unknown, "%v", err)}
	}
	v, name := verifier{n.config, n.Setup, roots.Pool(), names}, id.Profile.Name
	checks := make([][]Check, len(gates))
	var requests errgroup.Group
	requests.SetLimit(gatesAtOnce)
	for i, address := range gates {
		requests.Go(func() error {
			checks[i] = v.gateRoutes(gate{"gate " + address, network.TCP(address)}, who, name.Role())
			if own := checks[i][0]; len(checks[i]) == 1 && own.Result == Fail {
				checks[i][0] = own.withResult(Fail, `the gate refused the identity, and its log says why; unless it is revoked, on that node add --allow %s=%s to "healthcert up"`, name.Role(), name.Node())
			}
			return nil
		})
	}
	_ = requests.Wait() // each failure is in a check
	all := slices.Concat(checks...)
	for i := range all {
		all[i].Remote = true
	}
	return all
}
