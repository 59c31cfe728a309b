package trust

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A content is what one file holds.
type content struct {
	roots    map[string]root // by DER
	rejected map[string]bool // the same
	// forOtherUses counts the certificates that are neither trusted nor rejected for TLS servers.
	forOtherUses int
	// newRoots counts the roots that no earlier file has.
	newRoots int
	unlinked []unlinkedCert
	warnings []string
}

func (c *content) isEmpty() bool { return len(c.roots)+len(c.rejected)+c.forOtherUses == 0 }

func (c *content) warnf(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

var errNoCertificate = errors.New("holds no certificate in PEM or DER form")

// meansNoCertificate reports whether an error shows that a file is gone or has no certificate in it.
// After any other error, the file may hold one that cannot be read.
func meansNoCertificate(err error) bool {
	causes := []error{errNoCertificate, errMissing, errDangling, fs.ErrNotExist, syscall.ENOTDIR, syscall.ELOOP}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// readFile returns a file's content. With an error, it returns the part that could be read.
func (s *set) readFile(f file, kind sourceKind) (content, error) {
	c := content{roots: map[string]root{}, rejected: map[string]bool{}}
	if f.unusable != nil {
		return c, f.unusable
	}
	data, err := readfile.Bytes(f.path, readfile.MaxPEM)
	if err != nil {
		return c, err
	}
	blocks := pemfile.Blocks(data)
	if len(blocks) == 0 && kind != system {
		err := c.checkNonCertificate(f, bytes.TrimSpace(readfile.Decode(data)))
		return c, err
	}
	var firstErr error
	for _, b := range blocks {
		err := s.readBlock(&c, f, b, kind)
		switch {
		case err == nil:
		case kind == system || errors.Is(err, errNotCertificate):
			c.warnf("%s: %v; it is left out", f.name, err)
		case s.options.stopAtProblem:
			return c, pemfile.InFile(f.name, err)
		default:
			firstErr = cmp.Or(firstErr, pemfile.InFile(f.name, err))
		}
		if len(s.roots)+c.newRoots > maxRoots {
			const format = "at %s the sources pass the limit of %d certificates; check that it is the right file"
			return c, fmt.Errorf(format, f.name, maxRoots)
		}
	}
	return c, firstErr
}

// checkNonCertificate handles a file with no PEM or DER in it. It returns an error if the
// file seems meant as a certificate. Other files are skipped, because a ConfigMap may also
// hold something like a README.
func (c *content) checkNonCertificate(f file, text []byte) error {
	// A whole PEM file in base64 starts with the first prefix, and a certificate's DER with the second.
	isBase64 := bytes.HasPrefix(text, []byte("LS0tLS1")) || bytes.HasPrefix(text, []byte("MII"))
	switch {
	case len(text) == 0: // the kubelet writes an empty file for a missing optional bundle
		return nil
	case isBase64:
		form := pemfile.FormError{Form: "base64 with no BEGIN line", Command: "base64 -d -i <{in} >{out}"}
		return pemfile.InFile(f.name, form)
	case !f.discovered || slices.Contains(certificateExtensions, strings.ToLower(filepath.Ext(f.name))):
		return fmt.Errorf("%s %w; check that it is the right file", f.name, errNoCertificate)
	}
	c.warnf("%s holds no certificate; it is left out", f.name)
	return nil
}

var certificateExtensions = []string{".crt", ".pem", ".cer", ".der", ".p7b", ".p7c", ".p12", ".pfx"}

// readBlock adds the certificates of one block to c.
func (s *set) readBlock(c *content, f file, outer pemfile.Block, kind sourceKind) error {
	blocks, err := unpack(outer, kind, s.options)
	if err != nil {
		return err
	}
	for _, b := range blocks {
		if err := s.readCertificate(c, f, b, kind); err != nil {
			return err
		}
	}
	return nil
}

// readCertificate adds one certificate to c: as a root, as a rejection, or only as a warning.
func (s *set) readCertificate(c *content, f file, b pemfile.Block, kind sourceKind) error {
	if err := checkLabel(b); err != nil {
		return err
	}
	found, err := s.parseOnce(c, b, kind)
	if err != nil {
		return err
	}
	der := string(found.der)
	isInSystemDir := kind == system && f.discovered
	switch {
	case found.verdict == rejected:
		c.rejected[der] = true
		c.warnf("%s: %s is marked as rejected for TLS servers; it is left out, even if another source has it",
			f.name, found.name)
	case found.verdict == forOtherUses:
		c.forOtherUses++
		c.warnf("%s: %s is marked as trusted only for other uses than TLS servers; it is left out",
			f.name, found.name)
	case isInSystemDir && !f.isHashedNameOf(found.root, b):
		c.unlinked = append(c.unlinked, unlinkedCert{file: f.name, name: found.name, der: der})
	default:
		if _, isKnown := s.known(c, der); !isKnown {
			c.newRoots++
		}
		c.roots[der] = found.root
		for _, warning := range found.warnings {
			c.warnf("%s: %s; it is kept", f.name, warning)
		}
	}
	return nil
}

// parseOnce parses a certificate unless it is a known root, so that each root's warnings are given only once.
func (s *set) parseOnce(c *content, b pemfile.Block, kind sourceKind) (candidate, error) {
	if r, isKnown := s.known(c, string(b.Bytes)); isKnown {
		return candidate{root: r}, nil
	}
	return parseCandidate(b, kind == system, s.options.now)
}

// known finds a root in an earlier file, or in the part of this file that has been read.
func (s *set) known(c *content, der string) (root, bool) {
	if r, found := s.roots[der]; found {
		return r, true
	}
	r, found := c.roots[der]
	return r, found
}
