package trust

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
)

// A Job names the sources of roots and the directory to write them to.
type Job struct {
	Out string
	// System is the top of the file tree whose roots to include, or "" for none.
	System string
	// From and Optional are files and directories. Each path in From must hold a
	// certificate; a path in Optional may be missing or empty.
	From, Optional []string
	// PasswordFiles are each tried on every PKCS #12 store.
	PasswordFiles []string
}

// A Result describes one build.
type Result struct {
	Roots int
	// Changed is false if the output was already up to date, and nothing was written.
	Changed  bool
	Warnings []string
}

// Build brings the output up to date. An error leaves the output unchanged.
func (j Job) Build(ctx context.Context) (Result, error) {
	s, _ := j.collect(nil, readOptions{now: time.Now(), stopAtProblem: true})
	return j.checkAndWrite(ctx, s)
}

// checkAndWrite writes the set, unless a source has a problem or there is no root.
func (j Job) checkAndWrite(ctx context.Context, s *set) (Result, error) {
	switch {
	case len(s.problems) > 0:
		return Result{Warnings: s.warnings}, fmt.Errorf("%w; nothing was written", s.problems[0])
	case len(s.trustedRoots()) == 0:
		return Result{Warnings: s.warnings}, errors.New("no source holds a certificate for TLS servers, " +
			"so the output would trust nothing; add --system or --from; nothing was written")
	}
	return j.write(ctx, s)
}

func (j Job) write(ctx context.Context, s *set) (Result, error) {
	roots := s.trustedRoots()
	changed, err := publish(ctx, j.Out, roots)
	result := Result{Roots: len(roots), Changed: changed, Warnings: s.warnings}
	if err == nil {
		result.Warnings = append(result.Warnings, foreignFileWarnings(j.Out)...)
	}
	return result, err
}

// collect reads the passwords and the sources. earlier is the last listing of the same job, or nil.
func (j Job) collect(earlier listing, options readOptions) (*set, listing) {
	var problems []error
	for _, path := range j.PasswordFiles {
		password, err := keyfile.ReadPassword(path)
		if err != nil {
			problems = append(problems, err)
			continue
		}
		options.passwords = append(options.passwords, password)
	}
	options.passwordFiles = j.PasswordFiles
	options.output = statOutput(j.Out)
	s, sources, err := j.readUntilStable(earlier, options)
	if err != nil {
		problems = append(problems, err)
	}
	s.problems = slices.Concat(problems, s.problems)
	return s, sources
}

// readUntilStable reads the sources, and reads them again if the list of files changed meanwhile.
// The kubelet deletes a volume's old files right after it swaps in the new ones, so a single read
// could see only part of a directory. With an error, it returns what the last attempt read.
func (j Job) readUntilStable(earlier listing, options readOptions) (*set, listing, error) {
	const attempts = 5
	var s *set
	before := j.list(earlier)
	for range attempts {
		s = before.read(options)
		after := j.list(earlier)
		if slices.Equal(before.paths(), after.paths()) {
			return s, after, nil
		}
		before = after
	}
	return s, before, errUnstable
}

var errUnstable = errors.New("files kept coming and going while the sources were read; try again once they rest")
