package pemfile

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// ErrMismatch is returned for a key that belongs to none of the certificates.
var ErrMismatch = errors.New("the private key does not match the certificate")

// A Pair is a key with its certificate.
type Pair struct {
	// Chain is the key's certificate, then its issuers in order, without a root above it.
	Chain []*x509.Certificate
	Key   crypto.Signer
}

// NewPair finds the key's certificate and its issuers among certs, which may be
// in any order. Of several certificates for the key, the one that lasts longest counts.
func NewPair(certs []*x509.Certificate, key crypto.Signer) (Pair, error) {
	var leaf *x509.Certificate
	for _, c := range certs {
		if !HasPublicKey(c, key.Public()) {
			continue
		}
		hasStarted := !c.NotBefore.After(time.Now())
		if leaf == nil || hasStarted && c.NotAfter.After(leaf.NotAfter) {
			leaf = c
		}
	}
	if leaf == nil {
		return Pair{}, ErrMismatch
	}
	return Pair{Chain: ChainOf(leaf, certs), Key: key}, nil
}

// HasPublicKey reports whether cert is a certificate for key.
func HasPublicKey(cert *x509.Certificate, key crypto.PublicKey) bool {
	comparableKey, ok := key.(interface{ Equal(crypto.PublicKey) bool })
	return ok && comparableKey.Equal(cert.PublicKey)
}

// ChainOf returns cert and then the intermediates above it that are among others.
func ChainOf(cert *x509.Certificate, others []*x509.Certificate) []*x509.Certificate {
	// The limit bounds the work. It is one more than a verifier accepts, so a chain that is too long is still refused.
	const longest = 11
	chain := []*x509.Certificate{cert}
	for i := 0; i < len(chain); i++ {
		for _, c := range others {
			isIntermediateAbove := bytes.Equal(c.RawSubject, chain[i].RawIssuer) && !IsRoot(c)
			if isIntermediateAbove && len(chain) < longest && !slices.ContainsFunc(chain, c.Equal) {
				chain = append(chain, c)
			}
		}
	}
	return chain
}

// IsRoot reports whether a certificate names itself as its issuer.
func IsRoot(c *x509.Certificate) bool {
	namesOtherKey := len(c.AuthorityKeyId) > 0 && !bytes.Equal(c.AuthorityKeyId, c.SubjectKeyId)
	return bytes.Equal(c.RawSubject, c.RawIssuer) && !namesOtherKey
}

// HasSigned reports whether ca has issued cert.
func HasSigned(ca, cert *x509.Certificate) bool {
	return bytes.Equal(ca.RawSubject, cert.RawIssuer) &&
		ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}

// IsCA reports whether a trusted certificate may sign others. Before version 3 there was no extension
// in which to say so, and Nomad's verifier, crypto/x509, accepts such a certificate as a root.
func IsCA(c *x509.Certificate) bool { return c.IsCA || c.Version == 1 || c.Version == 2 }

// ReadPair reads a certificate and its key. If they share a file, it is read once.
func ReadPair(certFile, keyFile string) (Pair, error) {
	return ReadPairWith(readfile.Bytes, certFile, keyFile, ParseCertificates, parsePlainKey)
}

// ReadForeignPair is ReadPair for files in a directory that another user may own. See readfile.Foreign.
func ReadForeignPair(certFile, keyFile string) (Pair, error) {
	return ReadPairWith(readfile.ForeignBytes, certFile, keyFile, ParseCertificates, parsePlainKey)
}

func parsePlainKey(data []byte) (crypto.Signer, error) {
	key, err := ParseKey(data)
	if errors.Is(err, ErrEncrypted) {
		err = formError("encrypted, and no password file can be given for this key",
			"openssl pkey "+LegacyProviders+" -in {in} -out {out}")
	}
	return key, err
}

// ReadPairWith is ReadPair with other ways to read and parse the two files.
func ReadPairWith(
	read func(string, readfile.Limit) ([]byte, error), certFile, keyFile string,
	parseCerts func([]byte) ([]*x509.Certificate, error), parseKey func([]byte) (crypto.Signer, error),
) (Pair, error) {
	data, err := read(certFile, readfile.MaxPEM)
	if err != nil {
		return Pair{}, err
	}
	certs, err := parseCerts(data)
	if err != nil {
		return Pair{}, InFile(certFile, err)
	}
	if keyFile != certFile {
		data, err = read(keyFile, readfile.MaxPEM)
		if err != nil {
			return Pair{}, err
		}
	}
	key, err := parseKey(data)
	if err != nil {
		return Pair{}, InFile(keyFile, err)
	}
	pair, err := NewPair(certs, key)
	if err != nil {
		return Pair{}, fmt.Errorf("%s: %w in %s; name the two files that were made together", keyFile, err, certFile)
	}
	return pair, nil
}

// Leaf returns the key's own certificate.
func (p Pair) Leaf() *x509.Certificate { return p.Chain[0] }

// TLS returns the pair in the form that crypto/tls takes.
func (p Pair) TLS() *tls.Certificate {
	cert := &tls.Certificate{PrivateKey: p.Key, Leaf: p.Leaf()}
	for _, c := range p.Chain {
		cert.Certificate = append(cert.Certificate, c.Raw)
	}
	return cert
}

// Present returns a GetClientCertificate that always offers the pair. Left to
// itself, crypto/tls sends nothing when the server names other CAs, and the
// refusal would then be for the wrong reason.
func (p Pair) Present() func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	cert := p.TLS()
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
}
