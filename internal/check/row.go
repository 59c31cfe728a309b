package check

import (
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/node"
)

// A target is what a check puts its question to. It is the column TO of verify's table.
type target string

// The targets. A gate on another node is toGate followed by its address.
const (
	toAgent     target = "agent"
	toAgentHTTP target = "agent HTTP"
	toAgentRPC  target = "agent RPC"
	toCA        target = "CA"
	toConsul    target = "Consul"
	toDisk      target = "disk"
	toGate      target = "gate"
	toHeartbeat target = "heartbeat"
	toIssuer    target = "issuer"
	toNomad     target = "Nomad"
	toPort      target = "port"
	toPublisher target = "key publisher"
	toRelay     target = "relay"
	toRenewer   target = "renewer"
	toSystemd   target = "systemd"
	toUsers     target = "users"
)

// A row is one question of a check, and one line of verify's table. Its methods return the Finding for
// each possible result. They take the remedy first, and then what was found, formatted as by fmt.Sprintf.
type row struct {
	caller  string
	target  target
	request string
}

// ask returns a row for a question that needs no client certificate.
func ask(to target, request string) row { return row{target: to, request: request} }

func (r row) finding(result node.Result, fix, format string, args ...any) node.Finding {
	oneLine := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	return node.Finding{
		Caller: r.caller, Target: string(r.target), Request: r.request,
		Result: result, What: oneLine, Fix: fix,
	}
}

func (r row) pass(format string, args ...any) node.Finding {
	return r.finding(node.Pass, "", format, args...)
}

func (r row) skip(format string, args ...any) node.Finding {
	return r.finding(node.Skipped, "", format, args...)
}

func (r row) note(fix, format string, args ...any) node.Finding {
	return r.finding(node.Note, fix, format, args...)
}

func (r row) fail(fix, format string, args ...any) node.Finding {
	return r.finding(node.Fail, fix, format, args...)
}

func (r row) leak(fix, format string, args ...any) node.Finding {
	return r.finding(node.Leak, fix, format, args...)
}

func (r row) unknown(fix, format string, args ...any) node.Finding {
	return r.finding(node.Unknown, fix, format, args...)
}

// one returns a list of one finding.
func one(f node.Finding) []node.Finding { return []node.Finding{f} }

// transient marks a problem that often goes away within seconds, so that the checks are repeated for a while.
func transient(f node.Finding) node.Finding {
	f.IsTransient = true
	return f
}

// effect marks a problem that another finding of the same check explains.
func effect(f node.Finding) node.Finding {
	f.IsEffect = true
	return f
}

// dueTo names earlier checks that can explain this one problem, though not all that its check finds.
func dueTo(f node.Finding, causes ...string) node.Finding {
	f.Causes = causes
	return f
}

// cannotTell marks a checker's report that it gets no verdict, as when its identity or the gate is at fault.
func cannotTell(f node.Finding) node.Finding { return dueTo(f, expiredCheck, gateCheck, agentCheck) }

// vital marks a problem with which the node does not work, so that up rolls back.
func vital(f node.Finding) node.Finding {
	f.IsVital = true
	return f
}
