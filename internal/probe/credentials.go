package probe

import (
	"cmp"
	"crypto/x509"
	"errors"
	"io/fs"
	"path/filepath"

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

// Current returns the files to read now. If the directory holds a Kubernetes TLS Secret
// and no identity, those are the Secret's files.
func (c Credentials) Current() Credentials {
	secret := Credentials{
		CAFile:   filepath.Join(c.dir, "ca.crt"),
		CertFile: filepath.Join(c.dir, "tls.crt"),
		KeyFile:  filepath.Join(c.dir, "tls.key"),
	}
	if c.dir != "" && isMissing(c.CertFile) && !isMissing(secret.CertFile) {
		return secret
	}
	return c
}

// isMissing gives up on a hung mount. With os.Stat, the heartbeat would never finish
// starting, and a daemon would not load its files again once the mount is replaced.
func isMissing(path string) bool {
	_, err := stall.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// ReadPair reads the certificate and its key. The kubelet can replace a Secret
// between the two reads, so a mismatch gets a second try.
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

// nameOf returns the name in a confined identity, and an error for any other certificate.
func nameOf(identity *x509.Certificate) (policy.Name, error) {
	if len(identity.URIs) != 1 {
		return policy.Name{}, errors.New("it has no healthcert:// URI")
	}
	return policy.ParseName(identity.URIs[0].String())
}
