package keyfile

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/password"
)

// decrypt opens an encrypted key. It blames the password only if it knows the scheme.
func decrypt(block pemfile.Block, passwordFile string) (crypto.Signer, error) {
	passwords, err := password.Read(passwordFile)
	if err != nil {
		return nil, err
	}
	open := openTraditional
	if block.Type == pemfile.TypeEncryptedKey {
		open = openPKCS8
	}
	for _, candidate := range passwords {
		der, err := open(block.Block, candidate)
		if unread, ok := errors.AsType[password.UnreadError](err); ok {
			// Given one file for both passwords, OpenSSL would take the new one from its second line.
			return nil, pemfile.FormError{
				Form:         unread.Error(),
				Command:      "openssl pkey -aes256 " + pemfile.LegacyProviders + " -in {in} -out {out} -passin file:{password} -passout stdin <{password}",
				PasswordFile: passwordFile,
			}
		} else if err == nil {
			block.Block = pem.Block{Type: strings.TrimPrefix(block.Type, "ENCRYPTED "), Bytes: der}
			return block.Key()
		} else if !errors.Is(err, password.ErrWrong) {
			return nil, err
		}
	}
	if passwords[0] == "" {
		return nil, fmt.Errorf("%s is empty; write the key's password into it", passwordFile)
	}
	return nil, fmt.Errorf("the password in %s does not open the private key", passwordFile)
}

func openPKCS8(block pem.Block, candidate string) ([]byte, error) {
	var encrypted struct {
		Algorithm  pkix.AlgorithmIdentifier
		Ciphertext []byte
	}
	if _, err := asn1.Unmarshal(block.Bytes, &encrypted); err != nil {
		return nil, password.ErrDamaged
	}
	scheme, err := password.ParseScheme(encrypted.Algorithm)
	if err != nil {
		return nil, err
	}
	return scheme.Decrypt(encrypted.Ciphertext, candidate)
}

// openTraditional opens OpenSSL's older form, which names its cipher in a header.
func openTraditional(block pem.Block, candidate string) ([]byte, error) {
	cipher, _, _ := strings.Cut(block.Headers["DEK-Info"], ",")
	if !slices.Contains([]string{"DES-CBC", "DES-EDE3-CBC", "AES-128-CBC", "AES-192-CBC", "AES-256-CBC"}, cipher) {
		return nil, password.UnreadError(fmt.Sprintf("%.20q, which healthcert does not read", cipher))
	}
	der, err := x509.DecryptPEMBlock(&block, []byte(candidate)) //nolint:staticcheck // the form is weak, but operators have such keys
	switch {
	case errors.Is(err, x509.IncorrectPasswordError), err == nil && !password.IsDER(der):
		return nil, password.ErrWrong
	case err != nil:
		return nil, password.ErrDamaged
	}
	return der, nil
}
