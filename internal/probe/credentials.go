package probe

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// Credentials names the files that a check presents and trusts.
type Credentials struct {
	CAFile, CertFile, KeyFile string
	// dir, if set, is the directory of those files. It may turn out to hold a Kubernetes Secret instead.
	dir string
}

// IdentityDir returns the credentials in an identity directory. Certificate and
// key come from one file, so a rotation cannot fall between them.
func IdentityDir(dir string) Credentials {
	combined := filepath.Join(dir, identitydir.CombinedFile)
	return Credentials{CAFile: filepath.Join(dir, identitydir.CAFile), CertFile: combined, KeyFile: combined, dir: dir}
}

// Current returns the files to read now. They are those of a Kubernetes TLS Secret if the directory holds one and no identity.
func (c Credentials) Current() Credentials {
	secret := Credentials{CAFile: filepath.Join(c.dir, "ca.crt"), CertFile: filepath.Join(c.dir, "tls.crt"), KeyFile: filepath.Join(c.dir, "tls.key")}
	if c.dir != "" && isMissing(c.CertFile) && !isMissing(secret.CertFile) {
		return secret
	}
	return c
}

func isMissing(path string) bool {
	_, err := stall.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// ReadPair reads the certificate and its key. A Secret's two files can be swapped between the reads, so a mismatch gets a second try.
func (c Credentials) ReadPair() (pemfile.Pair, error) {
	c = c.Current()
	pair, err := pemfile.ReadPair(c.CertFile, c.KeyFile)
	if errors.Is(err, pemfile.ErrMismatch) {
		return pemfile.ReadPair(c.CertFile, c.KeyFile)
	}
	return pair, err
}

// certSource and caSource name the certificate and the CAs in a message.
func (c Credentials) certSource() string { return cmp.Or(c.dir, c.CertFile) }
func (c Credentials) caSource() string   { return cmp.Or(c.dir, c.CAFile, "the system's roots") }

// Node returns the node that the certificate names, or "" if it cannot be read or is no identity.
func (c Credentials) Node() string {
	pair, err := c.ReadPair()
	if err != nil {
		return ""
	}
	name, _ := nameOf(pair.Leaf())
	return name.Node()
}

// loadedFiles is the content of a checker's files.
type loadedFiles struct {
	pair   pemfile.Pair   // zero for no client certificate
	roots  *x509.CertPool // nil for the system's
	header http.Header
}

// Files returns the paths that a check reads. One that is not in use is "".
func (c *Checker) Files() []string { return c.filesOf(c.Credentials) }

func (c *Checker) filesOf(files Credentials) []string {
	return slices.Compact([]string{files.CAFile, files.CertFile, files.KeyFile, c.HeaderFile})
}

func (c *Checker) load() (m loadedFiles, err error) {
	if c.lacksGateCredentials() {
		return m, errGateCredentials
	}
	files := c.Credentials.Current()
	if files.CertFile != "" {
		if m.pair, err = files.ReadPair(); err != nil {
			return m, err
		}
	}
	if files.CAFile != "" {
		roots, err := pemfile.ReadRoots(files.CAFile)
		if err != nil {
			return m, err
		}
		m.roots = roots.Pool()
	}
	m.header, err = c.headers()
	return m, err
}

// checkValidity refuses a certificate that the server would refuse with a less helpful alert.
func (c *Checker) checkValidity(pair pemfile.Pair, now time.Time) error {
	err := policy.Verified{Chain: pair.Chain}.ValidAt(now)
	if err == nil || c.PresentExpired {
		return nil
	}
	advice := "renew it"
	if _, unconfined := nameOf(pair.Leaf()); unconfined == nil {
		advice = `run "healthcert renew --once"`
	}
	return fmt.Errorf("%s: %w; %s", c.Credentials.certSource(), err, advice)
}

func nameOf(identity *x509.Certificate) (policy.Name, error) {
	if len(identity.URIs) != 1 {
		return policy.Name{}, errors.New("it has no healthcert:// URI")
	}
	return policy.ParseName(identity.URIs[0].String())
}
