// Package trust is the "healthcert trust" command. It merges an image's own roots with
// private CAs into a directory that OpenSSL, GnuTLS, Go and Java can use as their only trust
// store. It needs no root privilege, runs no other program, and imports no CA client.
package trust

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile/password"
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
	// Changed is false if the output was right already, and nothing was written.
	Changed  bool
	Warnings []string
}

// Build brings the output up to date. An error leaves the output unchanged.
func (j Job) Build(ctx context.Context) (Result, error) { return j.build(ctx, &recent{}) }

func (j Job) build(ctx context.Context, earlier *recent) (Result, error) {
	set, err := j.collect(time.Now())
	if err != nil {
		return Result{}, fmt.Errorf("%w; nothing was written", err)
	}
	earlier.bridge(set)
	roots := set.sorted()
	if len(roots) == 0 {
		return Result{Warnings: set.warnings}, errors.New("no source holds a certificate for TLS servers, so the output would trust nothing; add --system or --from; nothing was written")
	}
	result := Result{Roots: len(roots), Warnings: set.warnings}
	if hasForeignJavaStore(j.Out) {
		result.Warnings = append(result.Warnings, foreignJavaWarning(j.Out))
	}
	result.Changed, err = publish(ctx, j.Out, roots)
	return result, err
}

// collect reads the sources, and reads them again if the list of files changed meanwhile.
// The kubelet deletes a volume's old files right after it swaps in the new ones, so a
// single read could see only part of a directory.
func (j Job) collect(now time.Time) (*set, error) {
	var passwords []string
	for _, path := range j.PasswordFiles {
		found, err := password.Read(path)
		if err != nil {
			return nil, err
		}
		passwords = append(passwords, found...)
	}
	const attempts = 5
	before := j.list()
	for range attempts {
		s, err := before.read(passwords, now)
		after := j.list()
		if slices.Equal(before.paths(), after.paths()) {
			return s, err
		}
		before = after
	}
	return nil, errors.New("files kept coming and going while the sources were read; run it again")
}
