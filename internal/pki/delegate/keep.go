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

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// Saved returns the chain of the delegate in dir, or nil if there is none. It is an error
// unless that one is still valid, and is what ca would sign for the request. With a nil
// key, the directory must hold the delegate's key too. A delegate that only lacks the seal is kept.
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
	saved := chain[0]
	want := r.templateUnder(ca.Leaf(), saved.NotBefore.Add(backdate))
	switch public, _ := key.(interface{ Equal(crypto.PublicKey) bool }); {
	case public == nil || !public.Equal(saved.PublicKey):
		return nil, errors.New("it is for another key")
	case !HasIssuer(saved, ca.Chain[:1]) || !pemfile.SameCertificates(chain, pemfile.ChainOf(saved, ca.Chain)):
		return nil, errors.New("it is from another CA")
	case !r.Scope.Covers(saved):
		return nil, fmt.Errorf("it is not a delegate for %s", r.Scope)
	case !slices.Equal(saved.PermittedDNSDomains, want.PermittedDNSDomains) || !slices.EqualFunc(saved.PermittedIPRanges, want.PermittedIPRanges, sameRange):
		return nil, errors.New("it serves other hosts")
	case saved.NotAfter.Sub(want.NotAfter).Abs() > time.Second:
		return nil, errors.New("it has another lifetime")
	}
	return chain, policy.Verified{Chain: chain}.ValidAt(now)
}

func sameRange(a, b *net.IPNet) bool { return a.String() == b.String() }
