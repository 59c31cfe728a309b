package threats_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// The comments with which the page says where a step runs.
const (
	atTheCA    = "where the agent CA's key lives"
	onThatHost = "on that host"
	onEachNode = "on each node"
)

// A response is the shell block under one heading of the page.
type response struct{ *rig.Steps }

// respond reads a response. Pairs in replacements put the test's names in place of the page's.
func (c *cluster) respond(t *testing.T, heading string, replacements ...string) *response {
	t.Helper()
	return &response{c.page.Steps(t, heading, replacements...)}
}

// run runs the next step on each machine, where it must succeed.
func (r *response) run(t *testing.T, place string, machines ...*machine) {
	t.Helper()
	commands := r.Next(t, place)
	for _, m := range machines {
		m.Sh(t, commands).Must(t)
	}
}
