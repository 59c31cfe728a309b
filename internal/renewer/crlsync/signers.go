package crlsync

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// eachCRL visits the CRLs in data that a known signer, or one of moreSigners, has signed. It returns every fault.
func (m *Mirror) eachCRL(data []byte, moreSigners []*x509.Certificate, visit func(*revocation.CRL) error) error {
	lists, err := revocation.SplitCRLs(data)
	signers, signerFileErr := m.knownSigners()
	errs := []error{err}
	for _, der := range lists {
		list, err := revocation.VerifyCRL(der, slices.Concat(signers, moreSigners))
		if errors.Is(err, revocation.ErrUnknownSigner) {
			const fix = "if that is a CA of yours, put its certificate in signer_file, which --crl-signer sets"
			err = errors.Join(fmt.Errorf("%w; %s", err, fix), signerFileErr)
		} else if err == nil {
			err = visit(list)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Try fetches a source, stores nothing, and returns an error unless it has a CRL that the node could store.
// moreSigners are CAs that the node does not know yet, but is about to.
func (m *Mirror) Try(ctx context.Context, source config.CRLSource, moreSigners []*x509.Certificate) error {
	data, err := fetch(ctx, m.config, source)
	if err != nil {
		return err
	}
	isUsable := false
	err = m.eachCRL(data, moreSigners, func(*revocation.CRL) error {
		isUsable = true
		return nil
	})
	if isUsable {
		return nil
	}
	return err
}

// knownSigners returns the CAs whose CRLs this node stores: those in signer_file and its CA files, those above its
// agent and its identities, and those that it has stored a CRL from. Knowing a signer gives no one access, since
// an entry counts only against what is below that signer. The error is that of signer_file.
func (m *Mirror) knownSigners() (signers []*x509.Certificate, err error) {
	c := m.config
	if path := c.Revocation.SignerFile; path != "" {
		signers, err = pemfile.Certificates(path)
	}
	files := []string{c.Agent.CertFile}
	if l := c.Issuer.Local; l != nil {
		files = append(files, l.CertFile)
	}
	for _, id := range c.Identities {
		files = append(files, filepath.Join(id.Dir, identitydir.CertFile))
	}
	signers = slices.Concat(signers, m.trustedCAs(), certificatesIn(files...))
	for _, stored := range m.Store().Signers() {
		if stored.Cert != nil {
			signers = append(signers, stored.Cert)
		}
	}
	return signers, err
}

// trustedCAs returns the CAs under which the gate admits an identity.
func (m *Mirror) trustedCAs() []*x509.Certificate {
	return certificatesIn(m.config.Agent.CAFile, m.config.IdentityCAFile, m.config.NodeCAFile)
}

// signersInUse returns the keys whose entries can apply to an identity that the gate admits: those
// of the trusted CAs, of the CAs below them, and of a CA that has signed a trusted one.
func (m *Mirror) signersInUse() map[revocation.KeyID]bool {
	known, _ := m.knownSigners() // a fetch reports the error
	known = slices.DeleteFunc(known, func(ca *x509.Certificate) bool { return time.Now().After(ca.NotAfter) })
	inUse := map[revocation.KeyID]bool{}
	for _, trusted := range m.trustedCAs() {
		for _, ca := range known {
			key := revocation.KeyIDOf(ca)
			if inUse[key] {
				continue
			}
			isTrusted := key == revocation.KeyIDOf(trusted)
			isAbove := pemfile.HasSigned(ca, trusted)
			if isTrusted || isAbove || revocation.ChainUpTo(trusted, ca, known) != nil {
				inUse[key] = true
			}
		}
	}
	return inUse
}

// certificatesIn returns the certificates in the files.
// It skips a file that cannot be read, since the file's main user reports that.
func certificatesIn(files ...string) (certs []*x509.Certificate) {
	for _, file := range files {
		if roots, err := pemfile.ReadRoots(file); err == nil {
			certs = append(certs, roots.Certs...)
		}
	}
	return certs
}
