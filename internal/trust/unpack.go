package trust

import (
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/password"
	"github.com/healthcert/healthcert/internal/trust/pkcs"
)

// errKeystore is wrapped by the error for a file in one of Java's own forms.
var errKeystore = errors.New("which healthcert does not read")

// unpack returns a block for each certificate in a bundle or a store. It returns any other block as it is.
func unpack(b pemfile.Block, k kind, passwords []string) (blocks []pemfile.Block, err error) {
	// Active Directory's web enrolment labels a bundle as a certificate, and Netscape had a label of its own.
	if b.IsCertificate() && b.Err == nil && pkcs.IsBundle(b.Bytes) || b.Type == "PKCS #7 SIGNED DATA" {
		b.Type = pemfile.TypePKCS7
	}
	var certs [][]byte
	form := b.CertificateForm()
	switch {
	case form == nil || b.Type == pemfile.TypeTrusted || b.Err != nil:
		return []pemfile.Block{b}, nil //nolint:nilerr // the block carries its own error
	case b.Type == pemfile.TypeJKS || b.Type == pemfile.TypeJCEKS:
		return nil, fmt.Errorf("%w, %w", form, errKeystore)
	case k == system:
		return nil, fmt.Errorf("%s, which the system's own programs do not trust; to trust it, give it with --from", form.Error())
	case b.Type == pemfile.TypePKCS12:
		certs, err = pkcs.Store(b.Bytes, passwords)
	default:
		certs, err = pkcs.Bundle(b.Bytes)
	}
	switch {
	case errors.Is(err, password.ErrWrong) && len(passwords) == 0:
		return nil, fmt.Errorf("%s with a password; name a file that holds it with --password-file", form.Error())
	case errors.Is(err, password.ErrWrong):
		return nil, fmt.Errorf("%s, and no --password-file opens it; check the password, and that the file was copied whole", form.Error())
	case errors.Is(err, pkcs.ErrKey):
		return nil, fmt.Errorf("%w, and %w; give only certificates", form, err)
	case errors.Is(err, pkcs.ErrUnread):
		return nil, fmt.Errorf("%w that %w", form, err)
	case err != nil:
		return nil, fmt.Errorf("%s, but %w", form.Error(), err)
	case len(certs) == 0:
		return nil, fmt.Errorf("the block %q%s %w, and holds none", b.Type, atLine(b), errNotCertificate)
	}
	for _, der := range certs {
		blocks = append(blocks, pemfile.Block{Block: pem.Block{Type: pemfile.TypeCertificate, Bytes: der}, Line: b.Line})
	}
	return blocks, nil
}
