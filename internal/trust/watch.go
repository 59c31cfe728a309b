package trust

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/watch"
)

// Pace is the timing of Watch.
type Pace struct {
	// Interval is the time between looks at the sources.
	Interval time.Duration
	// Grace is how long a file must stay empty or gone before its roots are dropped.
	// Many programs empty or remove a file first, and fetch its new content afterwards.
	Grace time.Duration
}

// Watch builds the output, and rebuilds it whenever a source changes, until ctx ends. It
// returns only the first build's error. Later errors are logged, and the last good output
// stays in place.
func (j Job) Watch(ctx context.Context, pace Pace, log *slog.Logger) error {
	var files watch.Files
	var warned []string
	earlier := recent{grace: pace.Grace}
	outputs := []string{filepath.Join(j.Out, bundleNames[0]), filepath.Join(j.Out, javaStore)}
	ticker := time.NewTicker(pace.Interval)
	defer ticker.Stop()
	for first := true; ; first = false {
		sources := j.list()
		if sources.err != nil || earlier.isBridging() {
			watch.Forget(&files)
		}
		var result Result
		outcomeChanged, err := files.Follow(func() (err error) {
			if result, err = j.build(ctx, &earlier); err == nil {
				for _, warning := range result.Warnings {
					if !slices.Contains(warned, warning) {
						log.Warn(warning)
					}
				}
				warned = result.Warnings
			}
			return err
		}, slices.Concat(sources.paths(), j.PasswordFiles, outputs)...)
		switch {
		case ctx.Err() != nil:
		case err != nil && first:
			return err
		case err != nil && outcomeChanged:
			log.Error("keeping the previous roots", "error", err)
		case err == nil && (first || outcomeChanged || result.Changed):
			log.Info("up to date", "out", j.Out, "roots", result.Roots)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

// recent remembers what each file held when it last held a certificate.
type recent struct {
	grace    time.Duration
	contents map[string]content
	// emptySince has the files that hold none now.
	emptySince map[string]time.Time
}

// bridge puts back into s the content of each file that has been empty or gone for less than the grace.
func (r *recent) bridge(s *set) {
	contents, emptySince := maps.Clone(s.contents), map[string]time.Time{}
	for _, name := range slices.Sorted(maps.Keys(r.contents)) {
		since, known := r.emptySince[name]
		if !known {
			since = s.now
		}
		if _, present := s.contents[name]; !present && s.now.Sub(since) < r.grace {
			contents[name], emptySince[name] = r.contents[name], since
			s.restore(contents[name])
			s.warnf("%s is empty or gone; what it held is kept for %s, in case it is being written", name, r.grace)
		}
	}
	r.contents, r.emptySince = contents, emptySince
}

func (r *recent) isBridging() bool { return len(r.emptySince) > 0 }
