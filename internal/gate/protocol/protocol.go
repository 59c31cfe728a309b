// Package protocol is what the gate and its callers agree on: how an agent's
// certificate is recognised, and how the gate labels its answers.
package protocol

import "net/http"

// ResultHeader carries a Result on the gate's answers.
const ResultHeader = "Healthgate-Result"

// A Result says who an answer from the gate comes from.
type Result string

// The results.
const (
	FromAgent    Result = "agent" // the status and the body are the agent's own
	AgentDown    Result = "agent-down"
	AgentTimeout Result = "agent-timeout"
	GateError    Result = "gate-error" // a fault of the gate's, which says nothing about the agent
	Refused      Result = "refused"
)

// ResultOf returns the label on an answer, or "" if it has none.
func ResultOf(header http.Header) Result { return Result(header.Get(ResultHeader)) }
