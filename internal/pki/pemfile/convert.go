package pemfile

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// LegacyProviders are the flags with which OpenSSL 3 also reads the ciphers that it has retired.
const LegacyProviders = "-provider legacy -provider default"

// A FormError is about a file that is undamaged, but in a form that is not read.
type FormError struct {
	// Form completes the sentence "it is ...".
	Form string
	// Command converts the file {in} to the file {out}. It may name PasswordFile as {password}.
	Command, PasswordFile string
}

func formError(form, command string) error { return FormError{Form: form, Command: command} }

func (e FormError) Error() string { return "it is " + e.Form }

// InFile puts a file's path in front of an error about its content.
// For a FormError it adds the command that converts that file, into the current directory.
func InFile(path string, err error) error {
	form, isFormError := errors.AsType[FormError](err)
	if !isFormError {
		return fmt.Errorf("%s: %w", path, err)
	}
	in := orPlaceholder(path, "FILE")
	files := strings.NewReplacer(
		"{in}", quote(in),
		"{out}", quote(filepath.Base(in)+".converted.pem"),
		"{password}", quote(orPlaceholder(form.PasswordFile, "PASSWORD_FILE")),
	)
	return fmt.Errorf(`%s: %w; convert it with "%s"`, path, err, files.Replace(form.Command))
}

// orPlaceholder returns path, unless it is gone when this command ends, as that of a shell's <(command) is.
func orPlaceholder(path, placeholder string) string {
	if readfile.IsInherited(path) {
		return placeholder
	}
	return path
}

// quote makes a path one word for the shell.
func quote(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }

// CertificateForm returns a FormError if the block holds certificates in a form other than the plain one.
func (b Block) CertificateForm() error {
	switch b.Type {
	case TypePKCS7, TypeCMS:
		command := "openssl pkcs7 -print_certs -in {in} -out {out}"
		if b.Line == 0 {
			command += " -inform DER"
		} else if b.Type == TypeCMS {
			command = "openssl cms -cmsout -noout -inform PEM -in {in} -certsout {out}"
		}
		return formError("a PKCS #7 bundle", command)
	case TypePKCS12:
		return formError("a PKCS #12 store", "openssl pkcs12 -nokeys "+LegacyProviders+" -in {in} -out {out}")
	case TypeJKS, TypeJCEKS:
		command := "keytool -list -rfc -storetype " + b.Type + " -keystore {in} >{out}"
		return formError("a Java keystore in "+b.Type+" form", command)
	case TypeTrusted:
		// "openssl x509" would convert only the first certificate, and would trust one that is rejected.
		const command = "healthcert trust --from {in} --out {out}.d && cp {out}.d/ca-certificates.crt {out}"
		return formError("in OpenSSL's trusted form", command)
	}
	return nil
}

// keyForm returns a FormError if the block may hold a private key in a form that is not read.
func (b Block) keyForm() error {
	switch b.Type {
	case TypePKCS12:
		return formError("a PKCS #12 store", "openssl pkcs12 -nodes "+LegacyProviders+" -in {in} -out {out}")
	case TypeJKS, TypeJCEKS:
		// keytool cannot write a key as PEM. The error for the PKCS #12 store gives the second step.
		command := "keytool -importkeystore -srcstoretype " + b.Type +
			" -srckeystore {in} -deststoretype PKCS12 -destkeystore {out}.p12"
		return formError("a Java keystore in "+b.Type+" form", command)
	case typePVK, typeMSBLOB:
		command := "openssl rsa -inform " + b.Type + " " + LegacyProviders + " -in {in} -out {out}"
		return formError("a key in Microsoft's "+b.Type+" form", command)
	}
	return nil
}
