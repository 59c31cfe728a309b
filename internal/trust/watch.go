package trust

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/watch"
)

// Pace is the timing of Watch.
type Pace struct {
	// Interval is the time between checks of the sources.
	Interval time.Duration
	// Grace is how long a file must stay empty or gone before its roots are dropped.
	// Many programs empty or remove a file first, and fetch its new content afterwards.
	Grace time.Duration
}

// rereadEvery is the number of intervals after which the sources are read even if they seem unchanged.
// "cp -p" can give a file new content of the same size and date.
const rereadEvery = 60

var errTrustsNothing = errors.New("no source holds a certificate for TLS servers, so the output trusts nothing")

// Watch builds the output, and rebuilds it whenever a source changes, until ctx ends. It returns
// only the first build's error. Later problems are logged, and never delay a change to another file.
func (j Job) Watch(ctx context.Context, pace Pace, log *slog.Logger) error {
	w := watcher{job: j, log: log, memory: memory{grace: pace.Grace}}
	if err := w.start(ctx); err != nil && ctx.Err() == nil {
		return err
	}
	var files watch.Files
	outputs := []string{j.Out, filepath.Join(j.Out, bundleNames[0]), filepath.Join(j.Out, javaStore)}
	ticker := time.NewTicker(pace.Interval)
	defer ticker.Stop()
	for round := 1; ; round++ {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if w.memory.isWaiting() || round%rereadEvery == 0 {
			watch.Forget(&files)
		}
		paths := slices.Concat(j.list(w.sources).paths(), j.PasswordFiles, outputs)
		_, _ = files.Follow(func() error { return w.rebuild(ctx, time.Now()) }, paths...) // rebuild logs its errors
	}
}

// A watcher holds what one build of Watch leaves for the next.
type watcher struct {
	job     Job
	log     *slog.Logger
	sources listing
	memory  memory
	// The last build's messages are kept so that each is logged only once.
	lastWarnings, lastErrors []string
}

// start makes the first build, which fails in the same cases as Job.Build.
func (w *watcher) start(ctx context.Context) error {
	s, sources := w.job.collect(nil, readOptions{now: time.Now(), stopAtProblem: true})
	result, err := w.job.checkAndWrite(ctx, s)
	logNew(w.log.Warn, result.Warnings, nil)
	w.lastWarnings = result.Warnings
	if err != nil {
		return err
	}
	w.sources = sources
	w.memory.carryOver(s)
	w.log.Info("up to date", "out", w.job.Out, "roots", result.Roots)
	return nil
}

// rebuild writes whatever the sources now allow, even if that is no root at all.
// It returns every problem, so that Watch tries again: a problem may end though no file changes.
func (w *watcher) rebuild(ctx context.Context, now time.Time) error {
	s, sources := w.job.collect(w.sources, readOptions{now: now})
	w.sources = sources
	w.memory.carryOver(s)
	result, err := w.job.write(ctx, s)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	problems := s.problems
	switch {
	case err != nil:
		problems = append(problems, err)
	case result.Roots == 0:
		problems = append(problems, errTrustsNothing)
	}
	var messages []string
	for _, problem := range problems {
		messages = append(messages, problem.Error())
	}
	hasRecovered := len(w.lastErrors) > 0 && len(problems) == 0
	logNew(w.log.Error, messages, w.lastErrors)
	logNew(w.log.Warn, result.Warnings, w.lastWarnings)
	w.lastErrors, w.lastWarnings = messages, result.Warnings
	if result.Changed || hasRecovered {
		w.log.Info("up to date", "out", w.job.Out, "roots", result.Roots)
	}
	return errors.Join(problems...)
}

// logNew logs the messages that are not among the earlier ones.
func logNew(write func(string, ...any), messages, earlier []string) {
	for _, message := range messages {
		if !slices.Contains(earlier, message) {
			write(message)
		}
	}
}
