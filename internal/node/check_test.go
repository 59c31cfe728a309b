package node

import (
	"context"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAnEffectGetsTheRemedyOfItsCauseButALeakKeepsItsOwn(t *testing.T) {
	finds := func(name string, result Result, causes ...string) Check {
		run := func(context.Context, Plan) []Finding { return []Finding{{Result: result, Fix: "fix " + name}} }
		return Check{Name: name, When: After, Run: run, Causes: causes}
	}
	h := Host{Checks: []Check{
		finds("cause", Fail),
		finds("sound", Pass),
		finds("effect", Unknown, "cause"),
		finds("leak", Leak, "cause"),
		finds("unrelated", Fail, "sound"),
	}}
	var fixes []string
	for _, f := range h.runChecks(t.Context(), After, Plan{}) {
		fixes = append(fixes, f.Fix)
	}
	rig.Equal(t, strings.Join(fixes, ", "), "fix cause, fix sound, fix cause, fix leak, fix unrelated")
}
