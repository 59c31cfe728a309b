package probe

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// loadedFiles is the content of a checker's files.
type loadedFiles struct {
	pair   pemfile.Pair   // zero for no client certificate
	roots  *x509.CertPool // nil for the system's
	header http.Header
}

// Files returns the paths that a check reads. A path that is not in use is "".
func (c *Checker) Files() []string { return c.filesWith(c.Credentials) }

func (c *Checker) filesWith(credentials Credentials) []string {
	return slices.Compact([]string{credentials.CAFile, credentials.CertFile, credentials.KeyFile, c.HeaderFile})
}

// load reads the checker's files.
func (c *Checker) load() (*loadedFiles, error) {
	if c.lacksGateCredentials() {
		return nil, errGateCredentials
	}
	var loaded loadedFiles
	credentials := c.Credentials.Current()
	if credentials.CertFile != "" {
		pair, err := credentials.ReadPair()
		if err != nil {
			return nil, err
		}
		loaded.pair = pair
	}
	if credentials.CAFile != "" {
		roots, err := pemfile.ReadRoots(credentials.CAFile)
		if err != nil {
			return nil, err
		}
		loaded.roots = roots.Pool()
	}
	header, err := c.headers()
	if err != nil {
		return nil, err
	}
	loaded.header = header
	return &loaded, nil
}

// checkValidity refuses a certificate that the server would refuse with a less helpful alert.
func (c *Checker) checkValidity(pair pemfile.Pair, now time.Time) error {
	err := policy.Verified{Chain: pair.Chain}.ValidAt(now)
	if err == nil || c.PresentExpired {
		return nil
	}
	advice := "renew it"
	if _, nameErr := nameOf(pair.Leaf()); nameErr == nil { // healthcert issued the certificate
		advice = `run "healthcert renew --once"`
	}
	return fmt.Errorf("%s: %w; %s", c.Credentials.certSource(), err, advice)
}

// reloadPatience is the longest that a check waits for changed files, if the last good ones still work.
const reloadPatience = 250 * time.Millisecond

// watchedFiles returns the paths in which a change makes the session read its files again.
func (s *Session) watchedFiles() []string {
	if s.isSingleCheck() {
		return nil // nothing to watch, so spend no time on it
	}
	return s.checker.filesWith(s.checker.Credentials.Current())
}

// refreshFiles reads the files if they have changed. If they are broken, as a certificate
// and its key are between two writes, the last good ones stay in use while they are valid.
func (s *Session) refreshFiles() error {
	patience := max(s.checker.Timeout, s.checker.ConnectTimeout)
	if s.hasValidFiles() {
		patience = min(patience/4, reloadPatience)
	}
	loaded, err := s.files.Refresh(patience)
	if loaded != s.loaded {
		s.Close()
		s.loaded = loaded
	}
	isStillLoading := errors.Is(err, watch.ErrStillLoading)
	if err != nil && s.hasValidFiles() {
		if !isStillLoading && err.Error() != s.loggedFileError {
			s.loggedFileError = err.Error()
			s.log.Warn("keeping the last good files", "error", err)
		}
		return nil
	}
	s.loggedFileError = ""
	if isStillLoading {
		paths := slices.DeleteFunc(s.checker.Files(), func(path string) bool { return path == "" })
		return fmt.Errorf("the timeout ended while reading %s; "+
			"look for a pipe that nothing writes to, or a mount that hangs", strings.Join(paths, ", "))
	}
	return err
}

// hasValidFiles reports whether the session can go on with the files that it loaded earlier.
func (s *Session) hasValidFiles() bool {
	return !s.isSingleCheck() && s.loaded != nil && s.checker.checkValidity(s.loaded.pair, time.Now()) == nil
}
