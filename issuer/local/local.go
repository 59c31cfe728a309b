// Package local signs with a CA whose key is a file on this machine, normally a
// delegate that can sign nothing but this node's confined identities.
package local

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
)

// An Issuer signs with the CA in CertFile and KeyFile. It reads them on every
// call, so they can be replaced at any time.
type Issuer struct {
	CertFile string
	KeyFile  string
	// KeyPasswordFile is needed only if the key is encrypted.
	KeyPasswordFile string
}

// Sign implements issuer.Issuer. It takes only the public key from the request.
func (i Issuer) Sign(ctx context.Context, csr *x509.CertificateRequest, p policy.Profile) ([]*x509.Certificate, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := csr.CheckSignature(); err != nil {
		return nil, fmt.Errorf("the request's signature is wrong: %w", err)
	}
	ca, err := keyfile.ReadPair(i.CertFile, i.KeyFile, i.KeyPasswordFile, "key_password_file")
	if err != nil {
		return nil, err
	}
	now := time.Now()
	signer := ca.Leaf()
	switch {
	case !pemfile.IsCA(signer):
		return nil, fmt.Errorf(`%s is not a CA certificate; name a delegate made by "healthcert delegate"`, i.CertFile)
	case now.After(signer.NotAfter):
		return nil, fmt.Errorf(`%s expired at %s; make a new one with "healthcert delegate"`,
			i.CertFile, signer.NotAfter.UTC().Format(time.RFC3339))
	}
	template := p.Template(now)
	if template.NotAfter.After(signer.NotAfter) {
		template.NotAfter = signer.NotAfter
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer, csr.PublicKey, ca.Key)
	if err != nil {
		return nil, fmt.Errorf("signing with %s: %w", i.CertFile, err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("signing with %s: %w", i.CertFile, err)
	}
	return pemfile.ChainOf(leaf, ca.Chain), nil
}

// Describe implements issuer.Describer.
func (i Issuer) Describe(policy.Profile) issuer.Description {
	d := issuer.Description{
		Name: "the CA in " + i.CertFile,
		Fix: `Make a delegate for this node from the agent CA with "healthcert delegate", ` +
			`and install it with "healthcert bootstrap --delegate", or in a pod by replacing its Secret`,
	}
	if certs, err := pemfile.Certificates(i.CertFile); err == nil {
		d.ID = fmt.Sprintf("local %x", sha256.Sum256(pemfile.EncodeCertificates(certs...)))
	}
	return d
}
