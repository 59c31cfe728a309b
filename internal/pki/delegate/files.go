package delegate

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// The files of a delegate's directory.
const (
	CertFile = "cert.pem"
	KeyFile  = "key.pem"
)

// Files returns a delegate's files. If d has no key, that is only the certificate.
func Files(d pemfile.Pair) ([]atomicfile.File, error) {
	cert := atomicfile.Public(CertFile, pemfile.EncodeCertificates(d.Chain...))
	if d.Key == nil {
		return []atomicfile.File{cert}, nil
	}
	key, err := pemfile.EncodeKey(d.Key)
	return []atomicfile.File{atomicfile.Private(KeyFile, key, atomicfile.NoGroup), cert}, err
}

// Save writes a delegate as plain files that can be copied to its node. It fails if one of
// them exists already.
func Save(dir string, d pemfile.Pair) error {
	files, err := Files(d)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name)
		_, err := os.Lstat(path)
		if err == nil {
			return fmt.Errorf("%s exists already; remove it, or name another directory", path)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, file := range files {
		if err := atomicfile.Write(dir, file); err != nil {
			return err
		}
	}
	return nil
}

// Saved returns the chain of the delegate in dir, or nil if there is none. It returns an error unless the
// delegate is still valid, and is what ca would sign for the request and the key. With a nil key, the
// directory must hold the delegate's key too. A missing seal is not an error.
func Saved(dir string, ca pemfile.Pair, r Request, key crypto.PublicKey, now time.Time) ([]*x509.Certificate, error) {
	certFile := filepath.Join(dir, CertFile)
	if _, err := os.Lstat(certFile); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	chain, err := pemfile.Certificates(certFile)
	if err != nil {
		return nil, err
	}
	if key != nil && policy.IsSealed(chain[0]) {
		return nil, errors.New("it is sealed, so Vault and step-ca cannot use it")
	}
	if key == nil {
		pair, err := pemfile.ReadPair(certFile, filepath.Join(dir, KeyFile))
		if err != nil {
			return nil, err
		}
		key = pair.Key.Public()
	}
	if err := r.checkMatches(chain, ca, key); err != nil {
		return nil, err
	}
	return chain, policy.Verified{Chain: chain}.ValidAt(now)
}

// checkMatches returns an error unless chain is what ca would have signed for the request and the key.
func (r Request) checkMatches(chain []*x509.Certificate, ca pemfile.Pair, key crypto.PublicKey) error {
	saved := chain[0]
	signedAt := saved.NotBefore.Add(backdate)
	want := r.templateUnder(ca.Leaf(), signedAt)
	switch {
	case !pemfile.HasPublicKey(saved, key):
		return errors.New("it is for another key")
	case !pemfile.HasSigned(ca.Leaf(), saved), !pemfile.SameCertificates(chain, pemfile.ChainOf(saved, ca.Chain)):
		return errors.New("it is from another CA")
	case !r.Scope.Covers(saved):
		return fmt.Errorf("it is not a delegate for %s", r.Scope)
	case !slices.Equal(saved.PermittedDNSDomains, want.PermittedDNSDomains),
		!slices.EqualFunc(saved.PermittedIPRanges, want.PermittedIPRanges, sameRange):
		return errors.New("it serves other hosts")
	case saved.NotAfter.Sub(want.NotAfter).Abs() > time.Second:
		return errors.New("it has another lifetime")
	}
	return nil
}

func sameRange(a, b *net.IPNet) bool { return a.String() == b.String() }
