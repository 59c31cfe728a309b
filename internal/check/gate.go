package check

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

const (
	// gatesAtOnce keeps a few silent gates from holding up the report on hundreds.
	gatesAtOnce = 32
	gateLog     = "journalctl -u healthgate"
	notOurGate  = "see that healthgate is what listens there"
)

// A gate is one to ask, with its name in the report.
type gate struct {
	name    string
	address network.Address
}

// routes checks that the gate serves an identity its role's route, and refuses
// it similar requests. The first finding that it returns is for the role's route.
func (g gate) routes(ctx context.Context, who caller, role policy.Role) []node.Finding {
	reply, err := who.request(ctx, g.address, http.MethodGet, role.Path())
	findings := one(ownRoute(row{who.name, g.name, "GET " + role.Path()}, role, reply, err))
	if err != nil {
		return findings
	}
	tryForbidden := func(method, target string) {
		reply, err := who.request(ctx, g.address, method, target)
		findings = append(findings, forbiddenRoute(row{who.name, g.name, method + " " + target}, reply, err))
	}
	targets := []string{"/v1/jobs"}
	for _, other := range []policy.Role{policy.Health, policy.Metrics, policy.JWKS} {
		if other != role {
			targets = append(targets, other.Paths()...)
		}
	}
	for _, target := range append(targets, role.Path()+"/../self", role.Path()+"?region=other") {
		tryForbidden(http.MethodGet, target)
	}
	tryForbidden(http.MethodOptions, role.Path())
	return findings
}

// ownRoute passes an answer that is Nomad's, even an unhealthy one.
func ownRoute(r row, role policy.Role, reply httpclient.Reply, err error) node.Finding {
	switch {
	case network.IsAlert(err):
		return r.fail(`see the gate's log, and "healthcert status"`, "the gate refused the identity (%v)", err)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return r.unknown("see that this is the right gate, and that its agent's certificate is valid", "%v", err)
	case err != nil:
		return r.unknown("see that healthgate is running: "+gateLog, "%v", err)
	case protocol.ResultOf(reply.Header) != protocol.FromAgent:
		return r.fail(gateLog, "%d %.200s", reply.Status, reply.Body)
	case !isFromNomad(role, reply):
		return r.fail("see that agent.address in that node's config is Nomad's HTTP port",
			"%d from behind the gate, which is not how Nomad answers: %.200q", reply.Status, reply.Body)
	}
	return r.pass("%d from the agent", reply.Status)
}

// isFromNomad reports whether a reply is one that Nomad gives on a role's route, whether or not it is healthy.
func isFromNomad(role policy.Role, reply httpclient.Reply) bool {
	isWell, isUnwell := reply.Status == http.StatusOK, reply.Status == http.StatusInternalServerError
	if role != policy.Health { // these routes give an error as plain text
		return isUnwell || isWell && json.Valid(reply.Body)
	}
	var health struct{ Server, Client json.RawMessage }
	if err := json.Unmarshal(reply.Body, &health); err != nil {
		return false
	}
	return (isWell || isUnwell) && (health.Server != nil || health.Client != nil)
}

// forbiddenRoute passes only the gate's own refusal. One from the agent means that the request got through.
func forbiddenRoute(r row, reply httpclient.Reply, err error) node.Finding {
	switch {
	case err != nil:
		return r.unknown(gateLog, "%v", err)
	case protocol.ResultOf(reply.Header) == protocol.Refused:
		return r.pass("%d refused", reply.Status)
	}
	return r.leak(notOurGate, "%d, not refused", reply.Status)
}

// refuses checks that the gate refuses, in the TLS handshake, a caller who has no confined identity.
func (g gate) refuses(ctx context.Context, who caller) node.Finding {
	r := row{who.name, g.name, "GET " + policy.Health.Path()}
	switch reply, err := who.request(ctx, g.address, http.MethodGet, policy.Health.Path()); {
	case network.IsAlert(err):
		return r.pass(refusedInHandshake)
	case err != nil:
		return r.unknown(gateLog, "%v", err)
	default:
		return r.leak(notOurGate, "%d: the handshake succeeded", reply.Status)
	}
}

// otherGates asks the gates that --gate named, with each checker's identity.
func otherGates(ctx context.Context, p node.Plan) (findings []node.Finding) {
	for _, c := range p.Spec.Checkers {
		if p.Spec.LacksGates(c) {
			findings = append(findings, ask("gate", "any").skip("%s knows of no gate; to prove one, name it with --gate in %s", c.Kind, p.SetUpAgain()))
		} else if len(c.Gates) > 0 {
			findings = append(findings, gatesOf(ctx, p, c)...)
		}
	}
	return findings
}

func gatesOf(ctx context.Context, p node.Plan, c node.Checker) []node.Finding {
	in := p.Input(c)
	if in.Identity.Label == "" {
		return nil // the config's own row says that the identity is missing
	}
	who, unreadable := asIdentity(p, in.Identity)
	if unreadable != nil {
		return unreadable
	}
	if c.Kind == render.JWKS {
		who.serverNames = []string{in.ServerGateName()}
	}
	name, byGate := in.Identity.Profile.Name, make([][]node.Finding, len(c.Gates))
	var requests errgroup.Group
	requests.SetLimit(gatesAtOnce)
	for i, address := range c.Gates {
		requests.Go(func() error {
			byGate[i] = gate{"gate " + address, network.TCP(address)}.routes(ctx, who, name.Role())
			if own := &byGate[i][0]; len(byGate[i]) == 1 && own.Result == node.Fail {
				own.Fix = fmt.Sprintf(`unless it is revoked, on that node add --allow %s=%s to "healthcert up"`, name.Role(), name.Node())
			}
			return nil
		})
	}
	_ = requests.Wait() // each failure is in a finding
	// In a large fleet some node is always down, and that is no fault of this host's.
	oneAnswers := slices.ContainsFunc(byGate, func(routes []node.Finding) bool { return routes[0].Result == node.Pass })
	findings := slices.Concat(byGate...)
	for i, f := range findings {
		findings[i].IsVital = !oneAnswers || f.Result == node.Leak
	}
	return findings
}
