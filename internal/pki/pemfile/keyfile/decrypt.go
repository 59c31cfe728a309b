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

	"github.com/youmark/pkcs8"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// encryptAgain encrypts a key with AES, under a password that OpenSSL asks for.
	encryptAgain   = "openssl pkey -aes256 " + pemfile.LegacyProviders + " -in {in} -out {out}"
	changePassword = encryptAgain + " -passin file:{password}"
	// changeCipher keeps the password. Given "file:" twice, OpenSSL would take the new password from line 2.
	changeCipher = changePassword + " -passout stdin <{password}"
)

// traditionalCiphers are the ones that x509.DecryptPEMBlock knows.
var traditionalCiphers = []string{"DES-CBC", "DES-EDE3-CBC", "AES-128-CBC", "AES-192-CBC", "AES-256-CBC"}

// ReadPassword returns a file's text without the white space around it. The result may be empty.
func ReadPassword(path string) (string, error) {
	text, err := readfile.Text(path, readfile.MaxSecret)
	return strings.TrimSpace(string(text)), err
}

// decrypt opens an encrypted key. It blames the password only if the encryption is supported.
func decrypt(block pemfile.Block, passwordFile string) (crypto.Signer, error) {
	password, err := ReadPassword(passwordFile)
	if err != nil {
		return nil, err
	}
	if password == "" {
		form := pemfile.FormError{Form: "under an empty password", Command: encryptAgain + " -passin pass:"}
		const format = "%s is empty; write the key's password into it. If OpenSSL opens the key without one, %w"
		return nil, fmt.Errorf(format, passwordFile, form)
	}
	open := openTraditional
	if block.Type == pemfile.TypeEncryptedKey {
		open = openPKCS8
	}
	key, err := open(block, password)
	if cause, ok := errors.AsType[UnsupportedError](err); ok {
		return nil, pemfile.FormError{Form: cause.Error(), Command: changeCipher, PasswordFile: passwordFile}
	}
	if errors.Is(err, ErrWrongPassword) {
		return nil, wrongPasswordError(passwordFile)
	}
	return key, err
}

// wrongPasswordError also names two rarer causes. The library cannot tell a wrong password from a type of key that
// Go does not read. And OpenSSL's "file:" takes the first line byte for byte, which may not be what ReadPassword takes.
func wrongPasswordError(passwordFile string) error {
	form := pemfile.FormError{
		Form:         "under a password that differs from the file's text, as by a space or a CR",
		Command:      changePassword,
		PasswordFile: passwordFile,
	}
	const format = "the password in %s does not open the private key, or the key is not %s. " +
		"If OpenSSL opens such a key with that file, %w, and needs a new one, alone in a file"
	return fmt.Errorf(format, passwordFile, pemfile.KeyTypes, form)
}

func openPKCS8(block pemfile.Block, password string) (crypto.Signer, error) {
	var envelope struct {
		Algorithm  pkix.AlgorithmIdentifier
		Ciphertext []byte
	}
	if _, err := asn1.Unmarshal(block.Bytes, &envelope); err != nil {
		return nil, errDamaged
	}
	if _, err := ParseEncrypted(envelope.Algorithm, envelope.Ciphertext); err != nil {
		return nil, err
	}
	key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password))
	signer, canSign := key.(crypto.Signer)
	if err != nil || !canSign {
		return nil, ErrWrongPassword
	}
	return signer, nil
}

// openTraditional opens OpenSSL's older form, which names its cipher in a header.
func openTraditional(block pemfile.Block, password string) (crypto.Signer, error) {
	cipher, _, _ := strings.Cut(block.Headers["DEK-Info"], ",")
	if !slices.Contains(traditionalCiphers, cipher) {
		return nil, UnsupportedError(fmt.Sprintf("%.20q, which healthcert does not read", cipher))
	}
	//nolint:staticcheck // the form is weak, but operators have such keys
	der, err := x509.DecryptPEMBlock(&block.Block, []byte(password))
	switch {
	case errors.Is(err, x509.IncorrectPasswordError):
		return nil, ErrWrongPassword
	case err != nil:
		return nil, errDamaged
	case !isOneSequence(der):
		return nil, ErrWrongPassword
	}
	block.Block = pem.Block{Type: block.Type, Bytes: der}
	return block.Key()
}
