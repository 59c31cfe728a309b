package up

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/verify"
)

const retryInterval = 200 * time.Millisecond

// awaitVerdict waits until the gate says how the agent is.
func (r *run) awaitVerdict(ctx context.Context) (probe.Outcome, error) {
	asker := r.plan.Target // a checker such as Prometheus has an identity that may not ask for health
	identities, err := asker.Config.Select(checker.HealthLabel)
	if err != nil {
		return probe.Unknown, err
	}
	asker.Identity = identities[0]
	check, err := asker.Checker()
	if err != nil {
		return probe.Unknown, err
	}
	verdict, ok := retry(ctx, check.Check, func(v probe.Result) bool { return v.Outcome != probe.Unknown })
	if !ok {
		return probe.Unknown, fmt.Errorf("%w: there is no verdict from the agent: %s; journalctl -u healthgate", context.Cause(ctx), verdict.Cause)
	}
	if verdict.Outcome == probe.Unhealthy {
		r.log.Warn("the agent is unhealthy, and its checks will say so", "cause", verdict.Cause)
	}
	return verdict.Outcome, nil
}

// awaitWorking waits for the agent's verdict, if the node has an agent, and then until verify passes.
func (r *run) awaitWorking(ctx context.Context, written bootstrap.Result) error {
	proved := "the identity is valid and is being renewed"
	if !r.plan.NoAgent {
		outcome, err := r.awaitVerdict(ctx)
		if err != nil {
			return err
		}
		proved = "the agent is " + outcome.String() + ", and the identity can ask nothing else"
	} else if len(r.plan.Gates) > 0 || checker.Publishes(r.plan.Target.Config) {
		proved = "a gate answers the identity, which can ask nothing else"
	}

	// A new file of Consul's does nothing until the operator has taken the remaining steps.
	confinementOnly := r.plan.Spec.DefinesServices && slices.ContainsFunc(written.Written, func(path string) bool { return slices.Contains(written.Files, path) })
	checks, ok := retry(ctx, func() []verify.Check { return r.verify(ctx, confinementOnly) }, func(checks []verify.Check) bool {
		failed, _ := sortFailures(checks)
		return len(failed) == 0 || slices.ContainsFunc(failed, func(c verify.Check) bool { return c.Result == verify.Leak })
	})
	failed, excused := sortFailures(checks)
	if ok && len(failed) == 0 {
		for _, c := range excused {
			r.log.Warn(c.Target + ": " + c.Detail)
		}
		bootstrap.PrintAction(r.out, "verified", proved)
		return nil
	}
	errs := []error{context.Cause(ctx)}
	for _, c := range failed {
		err := fmt.Errorf("verify: %s to %s, %s: %s", c.Caller, c.Target, c.Request, c.Detail)
		errs, r.result.Problems = append(errs, err), append(r.result.Problems, asProblem(err))
	}
	return errors.Join(errs...)
}

// sortFailures returns the rows that did not pass. If one remote gate answers, it excuses
// the others: in a large fleet some node is always down, and that is no fault of this host's.
func sortFailures(checks []verify.Check) (failed, excused []verify.Check) {
	oneAnswers := slices.ContainsFunc(checks, func(c verify.Check) bool { return c.Remote && c.Result == verify.Pass })
	for _, c := range checks {
		switch {
		case !c.Result.IsProblem():
		case c.Remote && oneAnswers && c.Result != verify.Leak:
			excused = append(excused, c)
		default:
			failed = append(failed, c)
		}
	}
	return failed, excused
}

func (r *run) verify(ctx context.Context, confinementOnly bool) []verify.Check {
	conf := r.plan.Target.Config
	var report verify.Report
	setup, err := record.LoadSetup(conf, record.Choices{})
	if err == nil && confinementOnly {
		report.Checks, err = verify.Confinement(conf, setup)
	} else if err == nil {
		report, err = verify.Run(ctx, conf, setup)
	}
	if err != nil {
		return []verify.Check{{Caller: "verify", Target: "disk", Request: "read", Result: verify.Unknown, Detail: err.Error()}}
	}
	return report.Checks
}

// retry calls try until its result is final. If ctx ends first, it returns the last whole result
// at once, without waiting for a call that is under way.
func retry[T probe.Result | []verify.Check](ctx context.Context, try func() T, isFinal func(T) bool) (last T, ok bool) {
	for pause := time.Duration(0); ; pause = retryInterval {
		result := make(chan T, 1)
		timer := time.AfterFunc(pause, func() { result <- try() })
		select {
		case <-ctx.Done():
			timer.Stop()
			return last, false
		case last = <-result:
			if isFinal(last) {
				return last, true
			}
		}
	}
}
