package check

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

const (
	// gatesAtOnce keeps a few silent gates from holding up the report on hundreds.
	gatesAtOnce = 32
	gateLog     = "journalctl -u healthgate"
	startGate   = "see that healthgate is running: systemctl restart healthgate; " + gateLog
	notOurGate  = "see that healthgate is what listens there"
)

// A gate is this node's gate, or another node's.
type gate struct {
	target  target
	address network.Address
}

// gateAnswers finds that this node's gate is stopped or frozen. Confinement rates what a running gate answers.
func gateAnswers(ctx context.Context, p node.Plan) []node.Finding {
	who, err := anonymous(p.Config())
	if !p.Config().HasAgent() || err != nil { // agentAnswers reports the error
		return nil
	}
	r, at := ask(toGate, "running"), p.Config().Gate.Listen.Local()
	_, err = who.request(ctx, at, http.MethodGet, policy.Health.Path())
	switch {
	case errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist):
		return one(r.unknown(startGate, "the gate is not running: nothing listens at %s", at))
	case network.IsTimeout(err):
		return one(r.unknown(startGate, "the gate at %s does not answer within %s", at, who.timeout))
	}
	return nil
}

// routes checks that the gate serves an identity its role's route, and refuses
// it similar requests. The first finding that it returns is for the role's route.
func (g gate) routes(ctx context.Context, who caller, role policy.Role) []node.Finding {
	reply, err := who.request(ctx, g.address, http.MethodGet, role.Path())
	findings := one(rateOwnRoute(who.ask(g.target, "GET "+role.Path()), role, reply, err))
	if err != nil {
		return findings
	}
	return append(findings, g.forbiddenRoutes(ctx, who, role)...)
}

// forbiddenRoutes checks that the gate refuses an identity the requests that are similar to its role's route.
func (g gate) forbiddenRoutes(ctx context.Context, who caller, role policy.Role) (findings []node.Finding) {
	tryForbidden := func(method, path string) {
		reply, err := who.request(ctx, g.address, method, path)
		findings = append(findings, rateForbiddenRoute(who.ask(g.target, method+" "+path), reply, err))
	}
	paths := []string{"/v1/jobs"}
	for _, other := range []policy.Role{policy.Health, policy.Metrics, policy.JWKS} {
		if other != role {
			paths = append(paths, other.Paths()...)
		}
	}
	for _, path := range append(paths, role.Path()+"/../self", role.Path()+"?region=other") {
		tryForbidden(http.MethodGet, path)
	}
	tryForbidden(http.MethodOptions, role.Path())
	return findings
}

// rateOwnRoute finds no problem in an answer that is Nomad's, even an unhealthy one.
func rateOwnRoute(r row, role policy.Role, reply httpclient.Reply, err error) node.Finding {
	result := protocol.ResultOf(reply.Header)
	isDown := result == protocol.AgentDown
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case network.IsAlert(err):
		return r.fail(`see the gate's log, and "healthcert status"`, "the gate refused the identity (%v)", err)
	case errors.Is(err, protocol.ErrExpired):
		return r.unknown(onGatesNode(r, "give the agent a new certificate, and run "+reloadNomad),
			"the gate presents its agent's certificate, and %v", errors.Unwrap(unverified))
	case isUnverified:
		return r.unknown("see that this is the right gate, and that its agent's certificate is valid", "%v", err)
	case errors.Is(err, syscall.ECONNREFUSED) && r.target != toGate:
		return r.unknown("see that healthgate is running on that node; "+
			"it may listen on loopback only, which --gate-listen there changes", "%v", err)
	case err != nil:
		return r.unknown(startGate, "%v", err)
	case isDown && bytes.Contains(reply.Body, []byte(protocol.ErrExpired.Error())):
		return r.fail(onGatesNode(r, reloadNomad), "%d %.200s", reply.Status, reply.Body)
	case isDown:
		return r.fail(onGatesNode(r, startNomad), "the Nomad agent is not running: %d %.200s", reply.Status, reply.Body)
	case result == protocol.AgentTimeout:
		return r.fail(onGatesNode(r, restartNomad), "%d %.200s", reply.Status, reply.Body)
	case result != protocol.FromAgent:
		return r.fail(gateLog, "%d %.200s", reply.Status, reply.Body)
	case !isFromNomad(role, reply):
		return r.fail("see that agent.address in that node's config is Nomad's HTTP port",
			"%d from behind the gate, which is not how Nomad answers: %.200q", reply.Status, reply.Body)
	case reply.Status != http.StatusOK:
		return rateUnhealthy(r, reply)
	}
	return r.pass("%d from the agent", reply.Status)
}

// rateUnhealthy rates an agent's error, which shows that its gate works. agentIsHealthy fails this node's own
// agent. Another node's is only a note: this host is well if its checker learns the truth about that agent.
func rateUnhealthy(r row, reply httpclient.Reply) node.Finding {
	if r.target == toGate {
		return r.skip("the gate works, and the agent says %.200q", complaint(reply))
	}
	return r.note(onGatesNode(r, healthRemedy(reply)),
		"the gate works, and its agent is not healthy: %.200q", complaint(reply))
}

// onGatesNode says where to apply a remedy, if the row is about another node's gate.
func onGatesNode(r row, fix string) string {
	if r.target == toGate {
		return fix
	}
	return "on that node: " + fix
}

// isFromNomad reports whether a reply is one that Nomad gives on a role's route, whether or not it is healthy.
func isFromNomad(role policy.Role, reply httpclient.Reply) bool {
	isOK := reply.Status == http.StatusOK
	isError := reply.Status == http.StatusInternalServerError
	if role != policy.Health { // these routes give an error as plain text
		return isError || (isOK && json.Valid(reply.Body))
	}
	var health struct{ Server, Client json.RawMessage }
	if err := json.Unmarshal(reply.Body, &health); err != nil {
		return false
	}
	return (isOK || isError) && (health.Server != nil || health.Client != nil)
}

// rateForbiddenRoute passes only the gate's own refusal. If the agent refused, the request got through the gate.
func rateForbiddenRoute(r row, reply httpclient.Reply, err error) node.Finding {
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
	reply, err := who.request(ctx, g.address, http.MethodGet, policy.Health.Path())
	return rateForbiddenCaller(who.ask(g.target, "GET "+policy.Health.Path()), reply, err)
}

func rateForbiddenCaller(r row, reply httpclient.Reply, err error) node.Finding {
	switch {
	case network.IsAlert(err):
		return r.pass(refusedInHandshake)
	case err != nil:
		return r.unknown(gateLog, "%v", err)
	}
	return r.leak(notOurGate, "%d: the handshake succeeded", reply.Status)
}

// scrape makes the request that Prometheus makes. Nomad serves that format only if its telemetry block says so.
// If the request does not reach the agent, scrape returns nothing, because routes reports that.
func (g gate) scrape(ctx context.Context, who caller) []node.Finding {
	path := policy.Metrics.Path() + "?format=prometheus"
	r := who.ask(g.target, "GET "+path)
	reply, err := who.request(ctx, g.address, http.MethodGet, path)
	switch {
	case err != nil || protocol.ResultOf(reply.Header) != protocol.FromAgent:
		return nil
	case reply.Status == http.StatusUnsupportedMediaType:
		const fix = "add telemetry { prometheus_metrics = true } to Nomad's config, and restart Nomad"
		return one(r.fail(onGatesNode(r, fix),
			"%d from the agent: its Prometheus metrics are off, so every scrape fails", reply.Status))
	case reply.Status != http.StatusOK:
		return one(r.fail(onGatesNode(r, nomadLog), "%d from the agent: %.200q", reply.Status, reply.Body))
	}
	return one(r.pass("%d from the agent", reply.Status))
}

// ownGateCanBeScraped tries a scrape of this node's gate, if the node has the checker prometheus for that gate.
func ownGateCanBeScraped(ctx context.Context, p node.Plan) []node.Finding {
	in, has := p.InputFor(render.Prometheus)
	if !has || !p.Spec.HasAgent || len(in.Gates) > 0 {
		return nil
	}
	who, err := asIdentity(p.Config(), in.Identity)
	if err != nil { // Confinement reports it
		return nil
	}
	return gate{toGate, p.Config().Gate.Listen.Local()}.scrape(ctx, who)
}

// otherGates asks the gates that --gate named, with each checker's identity.
func otherGates(ctx context.Context, p node.Plan) (findings []node.Finding) {
	for _, c := range p.Spec.Checkers {
		if p.Spec.LacksGates(c) {
			findings = append(findings, ask(toGate, "any").note(
				"to prove one, name it with --gate in "+p.SetUpAgain(), "%s knows of no gate", c.Kind))
		} else if len(c.Gates) > 0 {
			findings = append(findings, askGatesOf(ctx, p, c)...)
		}
	}
	return findings
}

// askGatesOf checks the routes of each gate that one checker asks.
func askGatesOf(ctx context.Context, p node.Plan, c node.Checker) []node.Finding {
	in := p.Input(c)
	if in.Identity.Label == "" {
		return nil // configIsCurrent reports that the identity is missing
	}
	who, err := asIdentity(p.Config(), in.Identity)
	if err != nil {
		return one(unreadableIdentity(p, in.Identity, err))
	}
	who.serverNames = []string{c.Kind.GateName(in)}
	byGate := make([][]node.Finding, len(c.Gates))
	scrapes := make([][]node.Finding, len(c.Gates))
	var requests errgroup.Group
	requests.SetLimit(gatesAtOnce)
	for i, address := range c.Gates {
		requests.Go(func() error {
			other := gate{toGate + target(" "+address), network.TCP(address)}
			byGate[i] = askOtherGate(ctx, p, c, who, other)
			if c.Kind == render.Prometheus && byGate[i][0].Result == node.Pass {
				scrapes[i] = other.scrape(ctx, who)
			}
			return nil
		})
	}
	_ = requests.Wait() // each failure is in a finding

	// In a large fleet some node is always down. So up rolls back only for a leak, or if no gate answers.
	answers := func(routes []node.Finding) bool { return !routes[0].Result.IsProblem() }
	anyAnswers := slices.ContainsFunc(byGate, answers)
	findings := slices.Concat(byGate...)
	for i, f := range findings {
		findings[i].IsVital = !anyAnswers || f.Result == node.Leak
	}
	return append(findings, slices.Concat(scrapes...)...)
}

// askOtherGate is gate.routes with the remedies for another node's gate
// that is of the wrong type of agent, or that refuses the identity.
func askOtherGate(ctx context.Context, p node.Plan, c node.Checker, who caller, other gate) []node.Finding {
	in := p.Input(c)
	name := in.Identity.Profile.Name
	role := name.Role()
	r := who.ask(other.target, "GET "+role.Path())
	reply, err := who.request(ctx, other.address, http.MethodGet, role.Path())
	if mode := rejectedMode(in, who, err); mode != "" {
		return one(r.fail(leaveOut(p, c, other, mode), "it is a %s's gate, and %s accepts only the name %s",
			mode, programName(c.Kind), c.Kind.GateName(in)))
	}
	finding := rateOwnRoute(r, role, reply, err)
	if err == nil {
		return append(one(finding), other.forbiddenRoutes(ctx, who, role)...)
	}
	if network.IsAlert(err) {
		finding.Fix = fmt.Sprintf(`unless it is revoked, on that node add --allow %s=%s to "healthcert up"`,
			role, name.Node())
		if slices.ContainsFunc(who.pair.Chain, policy.IsSealed) {
			finding.Fix += "; if it has that, upgrade it, since an older gate refuses a sealed delegate"
		}
	}
	return one(finding)
}

// rejectedMode returns the type of a gate's agent, if a request failed only because the caller wants the other type.
func rejectedMode(in render.Input, who caller, err error) nomad.Mode {
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	if !isUnverified || errors.Is(err, protocol.ErrExpired) {
		return ""
	}
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		if protocol.VerifyAgent(unverified.UnverifiedCertificates, who.roots, []string{in.GateNameOf(mode)}) == nil {
			return mode
		}
	}
	return ""
}

// leaveOut returns the remedy for a gate whose agent has a mode that the checker does not ask.
func leaveOut(p node.Plan, c node.Checker, other gate, mode nomad.Mode) string {
	if c.Kind == render.JWKS {
		return "leave it out of --gate, since only a server may answer for the keys"
	}
	kind := string(c.Kind)
	forget := ""
	if p.Spec.Stored.Has(c.Kind) { // without the flag, set-up would keep the stored gates
		forget = fmt.Sprintf(`, after "%s"`, p.Spec.Command("healthcert", "down", "--checker", kind))
	}
	printConfig := p.Spec.Command("healthcert", "config", kind,
		"--agent-type", string(mode), "--gate", other.address.String())
	return fmt.Sprintf("leave it out of --gate (if no gate is left, set %s up with no --gate%s), "+
		"and print a separate config for the %ss: %s", kind, forget, mode, printConfig)
}
