package probe

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// Credentials names the files that a check presents and trusts.
type Credentials struct {
	CAFile, CertFile, KeyFile string
}

// IdentityDir returns the credentials in an identity directory. Certificate and
// key come from one file, so a rotation cannot fall between them.
func IdentityDir(dir string) Credentials {
	combined := filepath.Join(dir, identitydir.CombinedFile)
	return Credentials{CAFile: filepath.Join(dir, identitydir.CAFile), CertFile: combined, KeyFile: combined}
}

// Node returns the node that the certificate names, or "" if it cannot be read or is no identity.
func (c Credentials) Node() string {
	pair, err := pemfile.ReadPair(c.CertFile, c.KeyFile)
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
func (c *Checker) Files() []string {
	return []string{c.Credentials.CAFile, c.Credentials.CertFile, c.Credentials.KeyFile, c.HeaderFile}
}

func (c *Checker) load() (m loadedFiles, err error) {
	files := c.Credentials
	if c.Target.IsGate() && (files.CAFile == "" || files.CertFile == "") {
		return m, errGateCredentials
	}
	if files.CertFile != "" {
		if m.pair, err = pemfile.ReadPair(files.CertFile, files.KeyFile); err != nil {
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
	return fmt.Errorf("%s: %w; %s", c.Credentials.CertFile, err, advice)
}

func nameOf(identity *x509.Certificate) (policy.Name, error) {
	if len(identity.URIs) != 1 {
		return policy.Name{}, errors.New("it has no healthcert:// URI")
	}
	return policy.ParseName(identity.URIs[0].String())
}
