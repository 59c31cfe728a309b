package probe

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

// An Outcome is a check's verdict. Its value is the exit code that Consul expects for it.
type Outcome int

// The outcomes.
const (
	Healthy Outcome = iota
	// Unknown means that the checker or the gate is broken, not the target. It exists
	// so that a fleet-wide certificate fault cannot take a healthy fleet out of DNS.
	Unknown
	Unhealthy
)

// String returns the outcome in words.
func (o Outcome) String() string { return [...]string{"healthy", "cannot tell", "unhealthy"}[o] }

// State returns Consul's word for the outcome.
func (o Outcome) State() string { return [...]string{"passing", "warning", "critical"}[o] }

// ParseState is the inverse of State.
func ParseState(s string) (Outcome, error) {
	for _, o := range []Outcome{Healthy, Unknown, Unhealthy} {
		if o.State() == s {
			return o, nil
		}
	}
	return Unknown, errors.New("use passing, warning or critical")
}

// Or returns onUnknown in place of Unknown.
func (o Outcome) Or(onUnknown Outcome) Outcome {
	if o == Unknown {
		return onUnknown
	}
	return o
}

// OnUnknown is the operator's choice of what to report in place of Unknown. The zero value is no choice.
type OnUnknown struct {
	Chosen   Outcome
	IsChosen bool
}

// For returns the choice, or else the default. A liveness check that
// cannot tell passes, since a restart of the target would fix nothing.
func (u OnUnknown) For(c Checker) Outcome {
	switch {
	case u.IsChosen:
		return u.Chosen
	case c.Liveness:
		return Healthy
	}
	return Unknown
}

// A Stage is how far a check got.
type Stage int

// The stages, in order.
const (
	Unconnected Stage = iota
	Connected
	// Answered means that the target, or the agent behind a gate, said something.
	Answered
	// Reported means that the answer was a gRPC health status.
	Reported
)

// A Result is an outcome with its cause.
type Result struct {
	Outcome Outcome
	Cause   string
	Stage   Stage
	// Agent is the address at which a gate says that it asked its agent.
	Agent string
	// Complaint is what an unhealthy agent has said through its gate, such as "No cluster leader".
	Complaint string
	// GateIsDown is true if nothing answers at the gate's address.
	GateIsDown bool
	// AgentFileEnds is when a gate says that the certificate in its agent's file ends.
	AgentFileEnds time.Time
}

// Resultf returns a result whose cause is one line of text, whatever the arguments hold.
func Resultf(outcome Outcome, format string, args ...any) Result {
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }
	text := strings.ToValidUTF8(fmt.Sprintf(format, args...), string(unicode.ReplacementChar))
	words := strings.FieldsFunc(text, isSeparator)
	return Result{Outcome: outcome, Cause: strings.Join(words, " ")}
}

func (r Result) at(stage Stage) Result {
	r.Stage = stage
	return r
}

// isUnansweredFailure reports whether the target counts as unhealthy only because no answer came.
func (r Result) isUnansweredFailure() bool { return r.Outcome == Unhealthy && r.Stage < Answered }

// Liveness returns the result with any answer from the target counted as healthy.
func (r Result) Liveness() Result {
	if r.Stage >= Answered {
		r.Outcome = Healthy
	}
	return r
}

// String returns the line to print.
func (r Result) String() string { return r.Outcome.String() + ": " + r.Cause }
