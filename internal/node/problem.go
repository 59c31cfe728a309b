package node

import (
	"fmt"
	"slices"
)

// A Problem is an error with its remedy. Neither text holds a secret.
type Problem struct {
	What string `json:"what"`
	Fix  string `json:"fix"`
	// IsUsage is true for a mistake in the command line, for which healthcert exits 2.
	IsUsage bool `json:"-"`
	cause   error
}

func (p *Problem) Error() string { return p.What + "\n  fix: " + p.Fix }

// Unwrap returns the cause.
func (p *Problem) Unwrap() error { return p.cause }

// problemf returns a Problem whose cause is formatted as by fmt.Errorf.
func problemf(fix, format string, args ...any) *Problem {
	cause := fmt.Errorf(format, args...)
	return &Problem{What: cause.Error(), Fix: fix, cause: cause}
}

// usagef is problemf for a mistake in the command line.
func usagef(fix, format string, args ...any) *Problem {
	p := problemf(fix, format, args...)
	p.IsUsage = true
	return p
}

// ProblemsOf returns the problems that err is, or joins. An error that has no remedy of its own is kept whole.
func ProblemsOf(err error) []Problem {
	switch err := err.(type) { //nolint:errorlint // an error that wraps a Problem says more than that Problem
	case nil:
		return []Problem{}
	case *Problem:
		return []Problem{*err}
	case interface{ Unwrap() []error }:
		var all []Problem
		for _, each := range err.Unwrap() {
			all = slices.Concat(all, ProblemsOf(each))
		}
		return all
	}
	return []Problem{{What: err.Error(), Fix: "correct that, and run the command again"}}
}
