package trust

import (
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
)

// errKeystore is wrapped by the error for a file in one of Java's own forms.
var errKeystore = errors.New("which healthcert does not read")

// unpack returns a block for each certificate in a bundle or a store. It returns any other block as it is.
func unpack(b pemfile.Block, kind sourceKind, options readOptions) ([]pemfile.Block, error) {
	if isMislabelledPKCS7(b) {
		b.Type = pemfile.TypePKCS7
	}
	// form names the kind of container. An error that wraps form gains the command that converts the file.
	form := b.CertificateForm()
	isContainer := form != nil && b.Type != pemfile.TypeTrusted
	if !isContainer || b.Err != nil {
		return []pemfile.Block{b}, nil //nolint:nilerr // the block carries its own error
	}
	var certs [][]byte
	var err error
	switch {
	case b.Type == pemfile.TypeJKS || b.Type == pemfile.TypeJCEKS:
		return nil, fmt.Errorf("%w, %w", form, errKeystore)
	case kind == system:
		const format = "%s, which the system's own programs do not trust; to trust it, give it with --from"
		return nil, fmt.Errorf(format, form.Error())
	case b.Type == pemfile.TypePKCS12:
		certs, err = readPKCS12(b.Bytes, options.passwords)
	default:
		certs, err = readPKCS7(b.Bytes)
	}
	if err != nil {
		return nil, containerError(form, err, options.passwordFiles)
	}
	if len(certs) == 0 {
		return nil, fmt.Errorf("the block %q%s %w, and holds none", b.Type, atLine(b), errNotCertificate)
	}
	var blocks []pemfile.Block
	for _, der := range certs {
		blocks = append(blocks, pemfile.Block{Block: pem.Block{Type: pemfile.TypeCertificate, Bytes: der}, Line: b.Line})
	}
	return blocks, nil
}

// isMislabelledPKCS7 recognises a bundle under Netscape's label,
// and one that Active Directory's web enrolment has labelled as a certificate.
func isMislabelledPKCS7(b pemfile.Block) bool {
	if b.Type == "PKCS #7 SIGNED DATA" {
		return true
	}
	return b.IsCertificate() && b.Err == nil && isPKCS7(b.Bytes)
}

// containerError explains why a bundle or a store did not open. It wraps form only if converting the file may help.
func containerError(form, cause error, passwordFiles []string) error {
	isLocked := errors.Is(cause, keyfile.ErrWrongPassword)
	switch {
	case isLocked && len(passwordFiles) == 0:
		return fmt.Errorf("%s with a password; name a file that holds it with --password-file", form.Error())
	case isLocked:
		// OpenSSL takes a file's first line byte for byte. No one could type a CR or a byte-order mark at its prompt.
		if conversion, ok := errors.AsType[pemfile.FormError](form); ok && len(passwordFiles) == 1 {
			conversion.Command += " -passin file:{password}"
			conversion.PasswordFile = passwordFiles[0]
			form = conversion
		}
		return fmt.Errorf("%w, and no --password-file opens it; check the password, and that the file was copied whole. "+
			"If the password starts or ends with white space, healthcert cannot open the store", form)
	case errors.Is(cause, errStoreHasKey):
		return fmt.Errorf("%w, and %w; give only certificates", form, cause)
	case errors.Is(cause, errUnsupported):
		return fmt.Errorf("%w that %w", form, cause)
	}
	return fmt.Errorf("%s, but %w", form.Error(), cause)
}
