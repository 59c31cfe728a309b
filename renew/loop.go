package renew

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// pollInterval is the longest sleep. One long timer until the renewal would not be enough: timers stop
	// while a machine is suspended, they ignore clock changes, and files can be damaged at any time.
	pollInterval = 10 * time.Second
	// warningInterval is how often a warning that still holds is logged again.
	warningInterval = 24 * time.Hour
)

// Run does what Once does whenever it is needed, backing off after failures,
// until ctx ends. After each check of the directory, at least every ten seconds
// unless a CA or the hook is slow, it calls afterCheck if that is not nil.
//
// If a required field is not set, it logs that, to slog.Default if there is no Log, and returns at once.
func (r *Renewer) Run(ctx context.Context, afterCheck func()) {
	if err := r.checkFields(); err != nil {
		cmp.Or(r.Log, slog.Default()).Error("nothing is renewed", "identity", r.Name, "error", err)
		return
	}
	l := loop{Renewer: r}
	for ctx.Err() == nil {
		wake := l.step(ctx)
		if afterCheck != nil {
			afterCheck()
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(wake.Sub(now()), pollInterval)):
		}
	}
}

// A loop backs off from the CA and from the hook separately, so that a failing
// hook never delays a certificate.
type loop struct {
	*Renewer
	issueJob, hookJob job
	// warnings were last logged at warnedAt.
	warnings []string
	warnedAt time.Time
}

// A job is the retry state of issuing or of running the hook.
type job struct {
	backoff
	err error
}

// step makes one pass, and returns the time at which there will next be work to do.
func (l *loop) step(ctx context.Context) time.Time {
	start := now()
	result := l.pass(ctx, plan{mayIssue: l.issueJob.ready(start), mayRunHook: l.hookJob.ready(start)})
	if ctx.Err() != nil {
		return start
	}
	if result.issued {
		l.hookJob = job{}
	}
	l.updateJob(&l.issueJob, result.issueErr, result.isDue(), result.snapshot, "renewal failed")
	l.updateJob(&l.hookJob, result.hookErr, result.hookPending, result.snapshot, "reload hook failed")
	// A pass that only waits out a backoff is neither a new failure nor a success.
	err := errors.Join(l.issueJob.err, l.hookJob.err)
	hasJustFailed := result.issueErr != nil || result.hookErr != nil
	if hasJustFailed || err == nil {
		l.recordResult(ctx, err)
	}
	l.warn(result.snapshot)
	return l.nextWake(result)
}

// nextWake returns when the next certificate or the next run of the hook is due.
func (l *loop) nextWake(result passResult) time.Time {
	end := now()
	wake := l.issueJob.next(end, result.due)
	if result.issued && result.isDue() {
		// The new certificate is due already, so the issuer or the CA file keeps changing. Avoid a busy loop.
		wake = end.Add(pollInterval)
	}
	if retry := l.hookJob.next(end, end); result.hookPending && retry.Before(wake) {
		wake = retry
	}
	return wake
}

// updateJob logs a job's failure and backs off, or resets the job once it is no longer needed.
func (l *loop) updateJob(j *job, err error, stillNeeded bool, s snapshot, message string) {
	switch {
	case err != nil:
		j.err = err
		lifetime, expires := s.lifetime(l.Profile.TTL)
		j.fail(now(), err, lifetime, expires, rand.Float64()) //nolint:gosec // jitter need not be unpredictable
		l.log().Error(message, "error", err, "retry_in", j.until.Sub(j.since).Round(time.Millisecond))
	case !stillNeeded:
		*j = job{}
	}
}

// warn logs the warnings when they change, and again after each warningInterval.
func (l *loop) warn(s snapshot) {
	warnings := s.warnings(l.Profile.TTL)
	if slices.Equal(warnings, l.warnings) && s.at.Sub(l.warnedAt) < warningInterval {
		return
	}
	l.warnings, l.warnedAt = warnings, s.at
	for _, warning := range warnings {
		l.log().Warn(warning)
	}
}
