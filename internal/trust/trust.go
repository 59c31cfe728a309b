// Package trust is the "healthcert trust" command. It merges an image's own roots with
// private CAs into a directory that OpenSSL, GnuTLS and Go can use as their only trust
// store. It needs no root privilege, runs no other program, and imports no CA client.
package trust

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/watch"
)

// A Job names the sources of roots and the directory to write them to.
type Job struct {
	Out string
	// System is the top of the file tree whose roots to include, or "" for none.
	System string
	// From and Optional are files and directories. Each path in From must hold a
	// certificate; a path in Optional may be missing or empty.
	From, Optional []string
}

// A Result describes one build.
type Result struct {
	Roots int
	// Changed is false if the output was right already, and nothing was written.
	Changed  bool
	Warnings []string
}

// Build brings the output up to date. An error leaves the output unchanged.
func (j Job) Build(ctx context.Context) (Result, error) {
	set, err := j.collect(time.Now())
	if err != nil {
		return Result{}, fmt.Errorf("%w; nothing was written", err)
	}
	changed, err := publish(ctx, j.Out, set.sorted())
	return Result{Roots: len(set.roots), Changed: changed, Warnings: set.warnings}, err
}

// collect reads the sources, and reads them again if the list of files changed meanwhile.
// The kubelet deletes a volume's old files right after it swaps in the new ones, so a
// single read could see only part of a directory.
func (j Job) collect(now time.Time) (*set, error) {
	const attempts = 5
	before := j.list()
	for range attempts {
		s, err := before.read(now)
		after := j.list()
		if slices.Equal(before.paths(), after.paths()) {
			return s, err
		}
		before = after
	}
	return nil, errors.New("files kept coming and going while the sources were read; run it again")
}

// Watch builds the output, and rebuilds it whenever a source changes, until ctx ends. It
// returns only the first build's error. Later errors are logged, and the last good output
// stays in place.
func (j Job) Watch(ctx context.Context, interval time.Duration, log *slog.Logger) error {
	var files watch.Files
	var warned []string
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for first := true; ; first = false {
		sources := j.list()
		if sources.err != nil {
			watch.Forget(&files)
		}
		var result Result
		outcomeChanged, err := files.Follow(func() (err error) {
			if result, err = j.Build(ctx); err == nil {
				for _, warning := range result.Warnings {
					if !slices.Contains(warned, warning) {
						log.Warn(warning)
					}
				}
				warned = result.Warnings
			}
			return err
		}, append(sources.paths(), filepath.Join(j.Out, bundleNames[0]))...)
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
