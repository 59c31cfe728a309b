package trust

import (
	"maps"
	"slices"
	"time"
)

// A memory holds what each file held when it last had no problem. It decides
// which of those roots stay while the file is empty, gone or broken.
type memory struct {
	grace time.Duration
	files map[string]remembered // by name
}

type remembered struct {
	roots    map[string]root // by DER
	rejected map[string]bool // the same
	// missingSince has, by DER, when a certificate was first found to be missing from the file.
	missingSince map[string]time.Time
}

// carryOver adds to s what stays of each file that is no longer good, and remembers the good files.
func (m *memory) carryOver(s *set) {
	files := map[string]remembered{}
	for name, c := range s.good {
		files[name] = remembered{roots: c.roots, rejected: c.rejected}
	}
	for _, name := range slices.Sorted(maps.Keys(m.files)) {
		if _, isGood := s.good[name]; isGood {
			continue
		}
		kept := m.whatStays(name, s)
		if len(kept.roots)+len(kept.rejected) == 0 {
			continue
		}
		files[name] = kept
		maps.Copy(s.roots, kept.roots)
		maps.Copy(s.rejected, kept.rejected)
		if _, isBroken := s.broken[name]; isBroken {
			s.warnf("%s cannot be used; its earlier roots are kept until it is fixed, or they are removed from it", name)
		} else {
			s.warnf("%s is empty or gone; what it held is kept for %s, in case it is being written", name, m.grace)
		}
	}
	m.files = files
}

// whatStays returns what a file held, less the certificates that have been missing from it for the grace period.
// A broken file keeps all its rejections. If no certificate in it can be read, it also keeps all its roots.
func (m *memory) whatStays(name string, s *set) remembered {
	before := m.files[name]
	readable, isBroken := s.broken[name]
	kept := remembered{roots: map[string]root{}, rejected: map[string]bool{}, missingSince: map[string]time.Time{}}
	// noteMissing starts or continues a certificate's grace period, and reports whether that is still running.
	noteMissing := func(der string) (isWithinGrace bool) {
		since, wasMissing := before.missingSince[der]
		if !wasMissing {
			since = s.options.now
		}
		if s.options.now.Sub(since) >= m.grace {
			return false
		}
		kept.missingSince[der] = since
		return true
	}
	for der, r := range before.roots {
		_, isReadable := readable.roots[der]
		mayBeThere := isBroken && (isReadable || readable.isEmpty())
		if mayBeThere || noteMissing(der) {
			kept.roots[der] = r
		}
	}
	for der := range before.rejected {
		if isBroken || noteMissing(der) {
			kept.rejected[der] = true
		}
	}
	return kept
}

// isWaiting reports whether a grace period is running. Its end needs a build, though no file changes.
func (m *memory) isWaiting() bool {
	for _, f := range m.files {
		if len(f.missingSince) > 0 {
			return true
		}
	}
	return false
}
