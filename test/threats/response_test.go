package threats_test

import (
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// The comments with which the page says where a step runs.
const (
	atTheCA    = "where the agent CA's key lives"
	onThatHost = "on that host"
	onEachNode = "on each node"
)

// A response is the shell block under one heading of the page. Each comment in it starts a step, and says where
// that step runs. The test fails unless it runs every step, in order.
type response struct {
	steps []string
}

// respond reads a response. Pairs in replacements put the test's names in place of the page's.
func (c *cluster) respond(t *testing.T, heading string, replacements ...string) *response {
	t.Helper()
	block := strings.NewReplacer(replacements...).Replace(c.page.Block(t, heading, "sh"))
	steps := strings.Split("\n"+block, "\n# ")
	rig.Equal(t, steps[0], "")
	r := &response{steps: steps[1:]}
	t.Cleanup(func() {
		if len(r.steps) > 0 && !t.Failed() {
			t.Errorf("these steps under %q were not run: %q", heading, r.steps)
		}
	})
	return r
}

// next returns the commands of the next step, whose comment must start with the place.
func (r *response) next(t *testing.T, place string) string {
	t.Helper()
	if len(r.steps) == 0 || !strings.HasPrefix(r.steps[0], place) {
		t.Fatalf("the next step does not run %s: %q", place, r.steps)
	}
	_, commands, _ := strings.Cut(r.steps[0], "\n")
	r.steps = r.steps[1:]
	return commands
}

// run runs the next step on each machine, where it must succeed.
func (r *response) run(t *testing.T, place string, machines ...*machine) {
	t.Helper()
	commands := r.next(t, place)
	for _, m := range machines {
		m.Sh(t, commands).Must(t)
	}
}
