package trust

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// maxRoots is about sixty times what a distribution ships.
const maxRoots = 10000

// A set is the distinct roots read so far.
type set struct {
	roots    map[string]root // by DER
	rejected map[string]bool // the same
	// contents has an entry for each file that holds a certificate, by its name.
	contents  map[string]content
	warnings  []string
	passwords []string
	now       time.Time
}

// A content is what one file holds.
type content struct {
	roots    []root
	rejected []string // as DER
	// forOtherUses counts the certificates that are neither.
	forOtherUses int
}

func (c content) count() int { return len(c.roots) + len(c.rejected) + c.forOtherUses }

func newSet(passwords []string, now time.Time) *set {
	return &set{roots: map[string]root{}, rejected: map[string]bool{}, contents: map[string]content{}, passwords: passwords, now: now}
}

func (l listing) read(passwords []string, now time.Time) (*set, error) {
	if l.err != nil {
		return nil, l.err
	}
	s := newSet(passwords, now)
	for _, src := range l.sources {
		if err := s.addSource(src); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *set) addSource(src source) error {
	total := 0
	var keystore error
	for _, f := range src.files {
		c, err := s.readFile(f, src.kind)
		switch total += c.count(); {
		case len(s.roots) > maxRoots:
			return fmt.Errorf("at %s the sources pass the limit of %d certificates; check that it is the right file", f.name, maxRoots)
		case err == nil:
		// A volume often has a keystore beside the same roots as PEM.
		case errors.Is(err, errKeystore) && f.discovered:
			keystore = err
			s.warnf("%v; it is left out", err)
		// A bad file in a system directory is only a warning. A bad system bundle is an
		// error, because the output would silently lack every public root.
		case src.kind == system && f.discovered, errors.Is(err, errNotRegular):
			s.warnf("%v; it is left out", err)
		default:
			return err
		}
	}
	switch {
	case total > 0 || src.kind == optional:
		return nil
	case src.kind == system:
		return fmt.Errorf("--system found no roots in /%s or /%s; run this in the application's own image, install ca-certificates there, or leave --system out",
			strings.Join(systemBundles, ", /"), strings.Join(systemDirs, ", /"))
	}
	return cmp.Or(keystore, fmt.Errorf("%s holds no certificate in PEM or DER form; check the path, or give it with --optional if it may be empty", src.path))
}

// restore adds what a file held at an earlier build.
func (s *set) restore(c content) {
	for _, r := range c.roots {
		s.roots[string(r.der)] = r
	}
	for _, der := range c.rejected {
		s.rejected[der] = true
	}
}

func (s *set) readFile(f file, k kind) (c content, err error) {
	if f.unusable != nil {
		return c, f.unusable
	}
	data, err := readfile.Bytes(f.path, readfile.MaxPEM)
	if err != nil {
		return c, err
	}
	blocks := pemfile.Blocks(data)
	if len(blocks) == 0 && k != system {
		return c, s.checkNonCertificate(f, bytes.TrimSpace(readfile.Decode(data)))
	}
	for _, b := range blocks {
		switch err := s.readBlock(&c, f, b, k); {
		case err == nil:
		case k == system || errors.Is(err, errNotCertificate):
			s.warnf("%s: %v; it is left out", f.name, err)
		default:
			return content{}, pemfile.InFile(f.name, err)
		}
		if len(s.roots) > maxRoots {
			break
		}
	}
	if c.count() > 0 {
		s.contents[f.name] = c
	}
	return c, nil
}

// checkNonCertificate handles a file with no PEM or DER in it. It returns an error if the
// file seems meant as a certificate. Other files are skipped, because a ConfigMap may also
// hold something like a README.
func (s *set) checkNonCertificate(f file, text []byte) error {
	switch {
	case len(text) == 0: // the kubelet writes an empty file for a missing optional bundle
		return nil
	case bytes.HasPrefix(text, []byte("LS0tLS1")), bytes.HasPrefix(text, []byte("MII")):
		return pemfile.InFile(f.name, pemfile.FormError{Form: "base64 with no BEGIN line", Command: "base64 -d -i <{in} >{out}"})
	case !f.discovered || slices.Contains(certificateExtensions, strings.ToLower(filepath.Ext(f.name))):
		return fmt.Errorf("%s holds no certificate in PEM or DER form; check that it is the right file", f.name)
	}
	s.warnf("%s holds no certificate; it is left out", f.name)
	return nil
}

var certificateExtensions = []string{".crt", ".pem", ".cer", ".der", ".p7b", ".p7c", ".p12", ".pfx"}

// readBlock adds the certificates of one block to c.
func (s *set) readBlock(c *content, f file, outer pemfile.Block, k kind) error {
	blocks, err := unpack(outer, k, s.passwords)
	if err != nil {
		return err
	}
	for _, b := range blocks {
		if err := checkLabel(b); err != nil {
			return err
		} else if known, ok := s.roots[string(b.Bytes)]; ok {
			c.roots = append(c.roots, known)
			continue
		}
		found, err := parseCandidate(b, k == system, s.now)
		switch {
		case err != nil:
			return err
		case found.verdict == rejected:
			c.rejected = append(c.rejected, string(found.der))
			s.rejected[string(found.der)] = true
			s.warnf("%s: %s is marked as rejected for TLS servers; it is left out, even if another source has it", f.name, found.name)
		case found.verdict == forOtherUses:
			c.forOtherUses++
			s.warnf("%s: %s is marked as trusted only for other uses than TLS servers; it is left out", f.name, found.name)
		default:
			c.roots = append(c.roots, found.root)
			s.roots[string(found.der)] = found.root
			for _, warning := range found.warnings {
				s.warnf("%s: %s; it is kept", f.name, warning)
			}
		}
	}
	return nil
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
