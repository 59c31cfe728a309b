package trust

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// maxRoots is about sixty times what a distribution ships.
const maxRoots = 10000

// A set is the distinct roots read so far, and what was wrong with their sources.
type set struct {
	roots    map[string]root // by DER
	rejected map[string]bool // the same
	// good has the content of each file that holds a certificate and has no problem, by the file's name.
	good map[string]content
	// broken has what could still be read in each file that is damaged or unreadable. None of that is trusted.
	broken map[string]content
	// unlinked holds the certificates in a system directory that OpenSSL would not find there.
	unlinked []unlinkedCert
	// problems are the errors that fail Job.Build. Job.Watch logs them and goes on.
	problems []error
	warnings []string

	options readOptions
}

type readOptions struct {
	// passwords are the contents of passwordFiles.
	passwords, passwordFiles []string
	now                      time.Time
	output                   outputDir
	// stopAtProblem ends the reading at the first problem.
	stopAtProblem bool
}

func newSet(options readOptions) *set {
	return &set{
		roots: map[string]root{}, rejected: map[string]bool{},
		good: map[string]content{}, broken: map[string]content{},
		options: options,
	}
}

func (l listing) read(options readOptions) *set {
	s := newSet(options)
	for _, src := range l {
		if src.err != nil {
			s.problems = append(s.problems, src.err)
		}
	}
	for _, src := range l {
		s.addSource(src)
	}
	s.warnOfUnlinked()
	return s
}

func (s *set) addSource(src source) {
	holdsCertificate := false
	hasProblem := src.err != nil
	var keystoreErr error
	for _, f := range src.files {
		if s.options.stopAtProblem && len(s.problems) > 0 {
			return
		}
		if s.isLinkIntoOutput(f) {
			continue // a removed root would come back through this link
		}
		c, err := s.readFile(f, src.kind)
		switch {
		case err == nil:
			holdsCertificate = holdsCertificate || !c.isEmpty()
			s.add(f, c)
		case f.discovered && errors.Is(err, errKeystore):
			// A volume often has a keystore beside the same roots as PEM.
			keystoreErr = err
			s.warnf("%v; it is left out", err)
		case f.discovered && src.kind == system, errors.Is(err, errNotRegular):
			// A bad file in a system directory is only a warning. A bad system bundle is an
			// error, because the output would silently lack every public root.
			s.warnf("%v; it is left out", err)
		default:
			hasProblem = true
			s.addProblem(f, c, err)
		}
	}
	if !holdsCertificate && !hasProblem && src.kind != optional {
		s.problems = append(s.problems, cmp.Or(keystoreErr, src.emptyError()))
	}
}

func (s *set) isLinkIntoOutput(f file) bool {
	return f.discovered && f.unusable == nil && s.options.output.contains(f.path)
}

// addProblem records a file's error. readable is the part of the file that could be read.
func (s *set) addProblem(f file, readable content, err error) {
	s.problems = append(s.problems, err)
	if !meansNoCertificate(err) {
		s.broken[f.name] = readable
	}
}

// add takes in the content of a file that has no problem.
func (s *set) add(f file, c content) {
	maps.Copy(s.roots, c.roots)
	maps.Copy(s.rejected, c.rejected)
	s.unlinked = append(s.unlinked, c.unlinked...)
	s.warnings = append(s.warnings, c.warnings...)
	switch {
	case !c.isEmpty():
		s.good[f.name] = c
	case f.isPipe:
		// A pipe gives its content only once, so an empty read must not remove its roots.
		s.broken[f.name] = c
	}
}

func (s *set) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

// trustedRoots returns the roots that no source rejects, in an order that depends on their bytes alone.
func (s *set) trustedRoots() []root {
	all := slices.SortedFunc(maps.Values(s.roots), func(a, b root) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), bytes.Compare(a.der, b.der))
	})
	return slices.DeleteFunc(all, func(r root) bool { return s.rejected[string(r.der)] })
}
