package pemfile

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"os"
	"time"
)

const year = 365 * 24 * time.Hour

// RootTemplate describes a throwaway agent CA with a random name, like the one from "nomad tls".
// It is for "bootstrap --dev" and for tests.
func RootTemplate() *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Throwaway Agent CA " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(5 * year),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
}

// AgentTemplate describes a throwaway agent's certificate for a name such as server.global.nomad.
func AgentTemplate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{name, "localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(year),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
}

// Sign makes a key and a certificate for it. If ca is the zero Pair, the certificate is
// self-signed.
func Sign(ca Pair, template *x509.Certificate) (Pair, error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	parent, signer := template, key
	if ca.Key != nil {
		parent, signer = ca.Leaf(), ca.Key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return Pair{}, fmt.Errorf("signing %q: %w", template.Subject.CommonName, err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return Pair{}, fmt.Errorf("signing %q: %w", template.Subject.CommonName, err)
	}
	return Pair{Chain: ChainOf(cert, ca.Chain), Key: key}, nil
}

// WritePair saves a throwaway pair as two PEM files. The writes are not atomic.
func WritePair(pair Pair, certFile, keyFile string) error {
	key, err := EncodeKey(pair.Key)
	if err != nil {
		return err
	}
	if err := os.WriteFile(keyFile, key, 0o600); err != nil {
		return err
	}
	return os.WriteFile(certFile, EncodeCertificates(pair.Chain...), 0o644)
}
