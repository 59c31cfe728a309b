package verify

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// A node is this machine, as its config and its record describe it.
type node struct {
	config *config.Config
	record.Setup
}

// forChecker returns what set-up would now render the checker's files from.
func (n node) forChecker() checker.Node { return n.forSpec(n.spec()) }

func (n node) forSpec(spec checker.Spec) checker.Node {
	c := checker.Node{Config: n.config, Agent: n.Agent, ConsulTokenFile: n.ConsulTokenFile, RelayListen: n.RelayListen, Gates: n.Gates, Publisher: n.Publisher}
	label := cmp.Or(spec.Label(n.config.HasAgent()), checker.HealthLabel)
	if i := slices.IndexFunc(n.config.Identities, func(id config.Identity) bool { return id.Label == label }); i >= 0 {
		c.Identity = n.config.Identities[i]
	}
	return c
}

// command returns a healthcert command for this node's config, in quotes.
func (n node) command(args ...string) string {
	if n.config.Path != config.DefaultPath {
		args = append([]string{"--config", n.config.Path}, args...)
	}
	return `"healthcert ` + shell.Join(args) + `"`
}

// setUpAgain returns the command that rewrites this node's files.
func (n node) setUpAgain() string {
	if n.Up {
		return n.command("up")
	}
	return n.command("bootstrap")
}

// row returns a check that verify makes for itself, with no identity.
func row(target, request string) Check {
	return Check{Caller: "verify", Target: target, Request: request}
}

// settle calls look until it returns true, for a few seconds at most. That is long enough for Consul to
// run a check again and to copy a change to its catalog, and for the renewer to notice a new config.
func settle(ctx context.Context, look func() (settled bool)) {
	ctx, cancel := context.WithTimeout(ctx, 6*time.Second)
	defer cancel()
	for !look() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// blame points each failed check to cause, if that has failed. A setting that is out of date makes healthy
// programs look broken, and the checks' own advice would be wrong. A leak stays as it is.
func blame(cause Check, checks ...Check) []Check {
	for i, c := range checks {
		if cause.Result == Fail && (c.Result == Fail || c.Result == Unknown) {
			checks[i] = c.withResult(c.Result, "first mend what the row %q names", cause.Request)
		}
	}
	return checks
}

// firstFailure returns the first check that has failed, or the zero Check.
func firstFailure(checks []Check) Check {
	if i := slices.IndexFunc(checks, func(c Check) bool { return c.Result == Fail }); i >= 0 {
		return checks[i]
	}
	return Check{}
}
