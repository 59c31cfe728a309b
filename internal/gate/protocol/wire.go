// Package protocol is what the probe, the gate and the agent agree on: how an agent
// is recognised in TLS, how a GET is made and answered, and how the gate labels its answers.
// It imports only the standard library, pemfile and policy.
package protocol

// ResultHeader carries a Result on every answer from the gate.
const ResultHeader = "Healthgate-Result"

// A Result says who an answer from the gate comes from.
type Result string

// The results.
const (
	// FromAgent marks the agent's own status and body.
	FromAgent    Result = "agent"
	AgentDown    Result = "agent-down"
	AgentTimeout Result = "agent-timeout"
	// GateError is a fault of the gate's, which says nothing about the agent.
	GateError Result = "gate-error"
	Refused   Result = "refused"
)
