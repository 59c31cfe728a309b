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
	warnings []string
	now      time.Time
}

func (l listing) read(now time.Time) (*set, error) {
	if l.err != nil {
		return nil, l.err
	}
	s := &set{roots: map[string]root{}, now: now}
	for _, src := range l.sources {
		if err := s.addSource(src); err != nil {
			return nil, err
		}
	}
	if len(s.roots) == 0 {
		return nil, errors.New("no source holds a certificate, so the output would trust nothing; add --system or --from")
	}
	return s, nil
}

func (s *set) addSource(src source) error {
	total := 0
	for _, f := range src.files {
		count, err := s.addFile(f, src.kind)
		switch total += count; {
		case len(s.roots) > maxRoots:
			return fmt.Errorf("at %s the sources pass the limit of %d certificates; check that it is the right file", f.name, maxRoots)
		case err == nil:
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
	return fmt.Errorf("%s holds no certificate in PEM or DER form; check the path, or give it with --optional if it may be empty", src.path)
}

// addFile returns how many certificates the file holds, new or not.
func (s *set) addFile(f file, k kind) (count int, err error) {
	if f.unusable != nil {
		return 0, f.unusable
	}
	data, err := readfile.Bytes(f.path, readfile.MaxPEM)
	if err != nil {
		return 0, err
	}
	blocks := pemfile.Blocks(data)
	if len(blocks) == 0 && k != system {
		return 0, s.checkNonCertificate(f, bytes.TrimSpace(readfile.Decode(data)))
	}
	for _, b := range blocks {
		switch err := s.addBlock(f, b, k); {
		case err == nil:
			count++
		case k == system || errors.Is(err, errNotCertificate):
			s.warnf("%s: %v; it is left out", f.name, err)
		default:
			return 0, fmt.Errorf("%s: %w", f.name, err)
		}
		if len(s.roots) > maxRoots {
			break
		}
	}
	return count, nil
}

// checkNonCertificate handles a file with no PEM or DER in it. It returns an error if the
// file seems meant as a certificate. Other files are skipped, because a ConfigMap may also
// hold something like a README.
func (s *set) checkNonCertificate(f file, text []byte) error {
	switch {
	case len(text) == 0: // the kubelet writes an empty file for a missing optional bundle
		return nil
	case bytes.HasPrefix(text, []byte("LS0tLS1")), bytes.HasPrefix(text, []byte("MII")):
		return fmt.Errorf(`%s is base64 with no BEGIN line; decode it with "base64 -d"`, f.name)
	case !f.discovered || slices.Contains([]string{".crt", ".pem", ".cer", ".der"}, strings.ToLower(filepath.Ext(f.name))):
		return fmt.Errorf("%s holds no certificate in PEM or DER form; check that it is the right file", f.name)
	}
	s.warnf("%s holds no certificate; it is left out", f.name)
	return nil
}

func (s *set) addBlock(f file, b pemfile.Block, k kind) error {
	if err := checkLabel(b); err != nil {
		return err
	}
	if _, known := s.roots[string(b.Bytes)]; known {
		return nil
	}
	r, warnings, err := parseRoot(b, k == system, s.now)
	if err != nil {
		return err
	}
	s.roots[string(r.der)] = r
	for _, warning := range warnings {
		s.warnf("%s: %s; it is kept", f.name, warning)
	}
	return nil
}

func (s *set) warnf(format string, args ...any) {
	s.warnings = append(s.warnings, fmt.Sprintf(format, args...))
}

// sorted returns the roots in an order that depends on their bytes alone.
func (s *set) sorted() []root {
	return slices.SortedFunc(maps.Values(s.roots), func(a, b root) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), bytes.Compare(a.der, b.der))
	})
}
