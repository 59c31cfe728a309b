// Package check holds the questions that are asked of a node: before set-up changes it, after up has started its
// programs, and by verify. One list serves all three. A check changes nothing, and gives each problem its remedy.
package check

import (
	"context"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// The checks whose failure explains others.
const (
	configCheck       = "config"
	filesCheck        = "files"
	consulCheck       = "Consul answers"
	tokenCheck        = "token"
	registrationCheck = "registration"
)

// All returns every check, each after those that can explain its failure.
func All() []node.Check {
	const static, before, after = node.Static, node.Before, node.After
	inConsul := []string{configCheck, filesCheck, consulCheck, tokenCheck, registrationCheck}
	return []node.Check{
		{Name: "Nomad's settings", When: static, Run: nomadSettings},
		{Name: "issuer", When: static, Run: issuerSettings},
		{Name: "allow", When: static, Run: allowedHosts},
		{Name: "writable", When: static, Run: writable},
		{Name: configCheck, When: after, Run: configIsCurrent},
		{Name: filesCheck, When: after, Run: filesAreCurrent},
		{Name: "agent", When: before, Run: agentAnswers},
		{Name: "confinement", When: after, Run: vital(Confinement), Causes: []string{configCheck}},
		{Name: "other gates", When: after, Run: otherGates},
		{Name: tokenCheck, When: static | after, Run: heartbeatToken},
		{Name: consulCheck, When: before | after, Run: vital(consulAnswers), Causes: []string{tokenCheck}},
		{Name: registrationCheck, When: before | after, Run: registration, Causes: []string{tokenCheck}},
		{Name: "checks in Consul", When: after, Run: vital(checksInConsul), Causes: inConsul},
		{Name: "heartbeat", When: after, Run: heartbeatRuns, Causes: inConsul},
		{Name: "catalog", When: after, Run: catalogAgrees, Causes: inConsul},
		{Name: "unchecked", When: after, Run: withoutHeartbeat},
		{Name: "stand-in", When: after, Run: standIn},
		{Name: "relay", When: after, Run: vital(relayAnswers), Causes: []string{configCheck, filesCheck}},
		{Name: "key publisher", When: after, Run: vital(publisherAnswers), Causes: []string{filesCheck}},
		{Name: "publisher's address", When: static, Run: publisherAddress},
		{Name: "unknown users", When: static, Run: unknownUsers},
		{Name: "access", When: static | after, Run: access},
		{Name: "sandbox", When: static, Run: sandbox},
		{Name: "ports", When: before, Run: portsAreFree},
		{Name: "boot", When: after, Run: startsAtBoot},
		{Name: "hooks", When: after, Run: hooksCanRun},
		{Name: "renewer", When: after, Run: renewerRuns},
		{Name: "renewals", When: after, Run: renewals, Causes: []string{configCheck}},
	}
}

const restartNomad = "systemctl restart nomad"

type checkFunc = func(context.Context, node.Plan) []node.Finding

// vital marks a check without which the node does not work, so that up puts the node back if it fails.
func vital(run checkFunc) checkFunc {
	return func(ctx context.Context, p node.Plan) []node.Finding {
		findings := run(ctx, p)
		for i := range findings {
			findings[i].IsVital = true
		}
		return findings
	}
}

// A row is one thing that a check asks. Its methods return the Finding for each answer.
type row struct{ caller, target, request string }

// ask returns a row that is asked with no identity.
func ask(target, request string) row { return row{target: target, request: request} }

// found formats the text on one line.
func (r row) found(result node.Result, fix, format string, args ...any) node.Finding {
	what := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	return node.Finding{Caller: r.caller, Target: r.target, Request: r.request, Result: result, What: what, Fix: fix}
}

func (r row) pass(format string, args ...any) node.Finding {
	return r.found(node.Pass, "", format, args...)
}

func (r row) skip(format string, args ...any) node.Finding {
	return r.found(node.Skipped, "", format, args...)
}

func (r row) note(fix, format string, args ...any) node.Finding {
	return r.found(node.Note, fix, format, args...)
}

func (r row) fail(fix, format string, args ...any) node.Finding {
	return r.found(node.Fail, fix, format, args...)
}

func (r row) leak(fix, format string, args ...any) node.Finding {
	return r.found(node.Leak, fix, format, args...)
}

func (r row) unknown(fix, format string, args ...any) node.Finding {
	return r.found(node.Unknown, fix, format, args...)
}

func one(f node.Finding) []node.Finding { return []node.Finding{f} }

// mayPass marks a problem that often goes by itself within seconds.
func mayPass(f node.Finding) node.Finding {
	f.MayPass = true
	return f
}

// rerun returns the command line that sets the node up, with a flag set to a value in place of any that it had.
func rerun(p node.Plan, flag, value string) string {
	line := p.Spec.CommandLine
	if len(line) == 0 {
		return p.SetUpAgain() + " " + render.Shell("--"+flag, value)
	}
	var words []string
	for i := 0; i < len(line); i++ {
		name, _, hasValue := strings.Cut(line[i], "=")
		if name != "--"+flag && name != "-"+flag {
			words = append(words, line[i])
		} else if !hasValue {
			i++
		}
	}
	return render.Shell(append(words, "--"+flag, value)...)
}

// rerunFor is rerun for a flag that applies to one checker. If the command is about others too, it names that one alone.
func rerunFor(p node.Plan, kind render.Kind, flag, value string) string {
	if len(p.Spec.Checkers) == 1 || len(p.Spec.Kinds) == 1 && p.Spec.Kinds[0] == kind {
		return rerun(p, flag, value)
	}
	return p.SetUpAgain() + " " + render.Shell("--checker", string(kind), "--"+flag, value)
}

func restart(unit node.Unit) string {
	return "systemctl restart " + strings.TrimSuffix(string(unit), ".service")
}
