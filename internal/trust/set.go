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
	// sound has the content of each file that holds a certificate and has no fault, by the file's name.
	sound map[string]content
	// broken has what could still be read in each file that is damaged or unreadable. None of that is trusted.
	broken map[string]content
	// unlinked holds the certificates that merely lie in a system directory.
	unlinked []unlinked
	// problems would each fail a single build.
	problems []error
	warnings []string

	options readOptions
}

type readOptions struct {
	passwords []string
	now       time.Time
	output    outputDir
	// isStrict ends the reading at the first problem.
	isStrict bool
}

func newSet(options readOptions) *set {
	return &set{
		roots: map[string]root{}, rejected: map[string]bool{},
		sound: map[string]content{}, broken: map[string]content{},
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
	holdsCertificate, hasProblem := false, src.err != nil
	var keystore error
	for _, f := range src.files {
		if s.options.isStrict && len(s.problems) > 0 {
			return
		}
		if f.discovered && f.unusable == nil && s.options.output.contains(f.path) {
			continue // through this link a removed root would come back
		}
		c, err := s.readFile(f, src.kind)
		switch {
		case err == nil:
			holdsCertificate = holdsCertificate || !c.isEmpty()
			s.add(f, c)
		// A volume often has a keystore beside the same roots as PEM.
		case errors.Is(err, errKeystore) && f.discovered:
			keystore = err
			s.warnf("%v; it is left out", err)
		// A bad file in a system directory is only a warning. A bad system bundle is an
		// error, because the output would silently lack every public root.
		case src.kind == system && f.discovered, errors.Is(err, errNotRegular):
			s.warnf("%v; it is left out", err)
		default:
			hasProblem = true
			s.problems = append(s.problems, err)
			if !meansNoCertificate(err) {
				s.broken[f.name] = c
			}
		}
	}
	if !holdsCertificate && !hasProblem && src.kind != optional {
		s.problems = append(s.problems, cmp.Or(keystore, src.emptyError()))
	}
}

// add takes in the content of a file that has no fault.
func (s *set) add(f file, c content) {
	maps.Copy(s.roots, c.roots)
	maps.Copy(s.rejected, c.rejected)
	s.unlinked = append(s.unlinked, c.unlinked...)
	s.warnings = append(s.warnings, c.warnings...)
	switch {
	case !c.isEmpty():
		s.sound[f.name] = c
	case f.isPipe: // it gives its content only once, so its silence removes nothing
		s.broken[f.name] = c
	}
}

func (s *set) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

// sorted returns the roots that no source rejects, in an order that depends on their bytes alone.
func (s *set) sorted() []root {
	all := slices.SortedFunc(maps.Values(s.roots), func(a, b root) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), bytes.Compare(a.der, b.der))
	})
	return slices.DeleteFunc(all, func(r root) bool { return s.rejected[string(r.der)] })
}
