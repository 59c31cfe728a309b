package up

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/verify"
)

const retryInterval = 200 * time.Millisecond

// awaitWorking waits for the agent's verdict through the gate, and then until verify passes.
func (r *run) awaitWorking(ctx context.Context, written bootstrap.Result) error {
	asker := r.plan.Target // a checker such as Prometheus has an identity that may not ask for health
	identities, err := asker.Config.Select(bootstrap.IdentityLabel)
	if err != nil {
		return err
	}
	asker.Identity = identities[0]
	check, err := asker.Checker()
	if err != nil {
		return err
	}
	verdict, ok := retry(ctx, check.Check, func(v probe.Result) bool { return v.Outcome != probe.Unknown })
	if !ok {
		return fmt.Errorf("%w: there is no verdict from the agent: %s; journalctl -u healthgate", context.Cause(ctx), verdict.Cause)
	}
	if verdict.Outcome == probe.Unhealthy {
		r.log.Warn("the agent is unhealthy, and its checks will say so", "cause", verdict.Cause)
	}

	// A new file of Consul's does nothing until the operator has taken the remaining steps.
	confinementOnly := r.plan.Spec.DefinesServices && slices.ContainsFunc(written.Written, func(path string) bool { return slices.Contains(written.Files, path) })
	failed, ok := retry(ctx, func() []verify.Check { return r.failedChecks(ctx, confinementOnly) }, func(failed []verify.Check) bool {
		return len(failed) == 0 || slices.ContainsFunc(failed, func(c verify.Check) bool { return c.Result == verify.Leak })
	})
	if ok && len(failed) == 0 {
		printAction(r.out, "verified", "the agent is "+verdict.Outcome.String()+", and the identity can ask nothing else")
		return nil
	}
	errs := []error{context.Cause(ctx)}
	for _, c := range failed {
		err := fmt.Errorf("verify: %s to %s, %s: %s", c.Caller, c.Target, c.Request, c.Detail)
		errs, r.result.Problems = append(errs, err), append(r.result.Problems, asProblem(err))
	}
	return errors.Join(errs...)
}

// failedChecks runs verify, and returns the rows that did not pass.
func (r *run) failedChecks(ctx context.Context, confinementOnly bool) []verify.Check {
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
	return slices.DeleteFunc(report.Checks, func(c verify.Check) bool { return verify.NewReport([]verify.Check{c}).OK })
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
