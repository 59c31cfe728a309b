package fleet

import (
	"slices"

	"github.com/healthcert/healthcert/internal/heartbeat"
)

// A State is how a node stands. What a node says of itself can make its state worse than its checks do, never better.
type State string

// The states.
const (
	OK State = "ok"
	// Warning is a node whose agent is healthy and watched, and on which something will break.
	Warning State = "warning"
	// Unchecked is a node with a service of Nomad's on which healthcert has no check.
	Unchecked State = "unchecked"
	// Unwatched is a node whose checks are there, but have no current answer from the agent.
	Unwatched State = "unwatched"
	// Unhealthy is a node whose agent fails a check, or is gone.
	Unhealthy State = "unhealthy"
)

func worstFirst() []State { return []State{Unhealthy, Unwatched, Unchecked, Warning, OK} }

// byState orders the worse state first.
func byState(a, b State) int { return slices.Index(worstFirst(), a) - slices.Index(worstFirst(), b) }

// A Cause is one kind of thing that can be wrong with a node. It is a label in the metrics, so it must not change.
type Cause string

// The causes.
const (
	agentDown      = Cause(heartbeat.AgentDown)
	agentFrozen    = Cause(heartbeat.AgentFrozen)
	agentExpired   = Cause(heartbeat.AgentExpired)
	noLeader       = Cause(heartbeat.NoLeader)
	agentUnhealthy = Cause(heartbeat.AgentUnhealthy)
	gateDown       = Cause(heartbeat.GateDown)
	cannotTell     = Cause(heartbeat.CannotTell)

	staleCheck       Cause = "stale-check"
	consulDown       Cause = "consul-down"
	heartbeatDown    Cause = "heartbeat-down"
	reportOverdue    Cause = "report-overdue"
	noCheck          Cause = "no-check"
	notReloaded      Cause = "not-reloaded"
	agentExpiring    Cause = "agent-expiring"
	delegateExpiring Cause = "delegate-expiring"
	caExpiring       Cause = "ca-expiring"
	renewerDown      Cause = "renewer-down"
	renewalOverdue   Cause = "renewal-overdue"
	cloned           Cause = "cloned"
	crlMissing       Cause = "crl-missing"
	crlBehind        Cause = "crl-behind"
	settingOff       Cause = "client-certificates-off"
)

// A meaning is the state that a cause gives a node, and what to do about it.
type meaning struct {
	cause Cause
	state State
	fix   string
}

const runVerify = `run "healthcert verify" on the node`

// meanings has the causes in the order in which they are shown: the worst, or the likelier root of others, first.
var meanings = []meaning{
	{agentExpired, Unhealthy, `renew it, unless that is done, and run "systemctl reload nomad" (docs/operating.md)`},
	{agentDown, Unhealthy, `see "systemctl status nomad" on the node, and start it; ` +
		`if the node is retired, run "healthcert down" there`},
	{agentFrozen, Unhealthy, `see whether the node is out of memory or disk, and run "systemctl restart nomad" there`},
	{noLeader, Unhealthy, `bring back a majority of Nomad's servers; "nomad server members" lists them`},
	{agentUnhealthy, Unhealthy, `see "journalctl -u nomad" on the node`},
	{staleCheck, Unhealthy, `run "systemctl restart nomad" on the node; a reload does not remove the check`},

	{consulDown, Unwatched, `start Consul on the node; if the node is gone for good, retire it (docs/operating.md)`},
	{heartbeatDown, Unwatched, `run "systemctl restart healthprobe-heartbeat" on the node, and see its log`},
	{reportOverdue, Unwatched, runVerify + `, which prints the command for a new token; if it passes, set the clock`},
	{gateDown, Unwatched, `run "systemctl restart healthgate" on the node, and see its log`},
	{cannotTell, Unwatched, runVerify},

	{noCheck, Unchecked, `install healthcert on the node, and run "healthcert up --checker consul" there`},

	{notReloaded, Warning, `run "systemctl reload nomad" on the node`},
	{agentExpiring, Warning, `renew it, and run "systemctl reload nomad" on the node (docs/operating.md)`},
	{caExpiring, Warning, `rotate the CA (docs/ca-rotation.md)`},
	{delegateExpiring, Warning, `replace it (docs/operating.md); "healthcert verify" on the node prints the commands`},
	{renewerDown, Warning, `run "systemctl enable --now healthcert" on the node, and see its log`},
	{renewalOverdue, Warning, `run "healthcert renew --once" on the node, which prints why renewal fails`},
	{cloned, Warning, `give the clone a key of its own: run "healthcert up --node NEW-NAME" there, ` +
		`with a new --delegate if it has one (docs/operating.md)`},
	{crlMissing, Warning, `publish the current CA's CRL (docs/ca-rotation.md), ` +
		`or run "healthcert up --crl SOURCE" on the node, with its present sources and the one that it lacks`},
	{crlBehind, Warning, `run "healthcert status" on the node, which shows what each of its CRL sources gives`},
	{settingOff, Warning, `turn verify_https_client on (docs/client-certificates.md)`},
}

// rank returns the cause's place in meanings.
func (c Cause) rank() int {
	return slices.IndexFunc(meanings, func(m meaning) bool { return m.cause == c })
}

func (c Cause) state() State { return meanings[c.rank()].state }
func (c Cause) fix() string  { return meanings[c.rank()].fix }

// A finding is one thing that is wrong with a node. why may quote what the node has said.
type finding struct {
	cause Cause
	why   string
}

// inOrder sorts findings as meanings does, and keeps the first of each cause. An expiry replaces its warnings.
func inOrder(findings []finding) []finding {
	if slices.ContainsFunc(findings, func(f finding) bool { return f.cause == agentExpired }) {
		isItsWarning := func(f finding) bool { return f.cause == agentExpiring || f.cause == notReloaded }
		findings = slices.DeleteFunc(findings, isItsWarning)
	}
	slices.SortStableFunc(findings, func(a, b finding) int { return a.cause.rank() - b.cause.rank() })
	return slices.CompactFunc(findings, func(a, b finding) bool { return a.cause == b.cause })
}
