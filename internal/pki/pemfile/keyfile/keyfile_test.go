package keyfile_test

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/test/rig"
)

const secret = "correct horse"

func openssl(t testing.TB, words string, args ...string) string {
	t.Helper()
	return rig.Command(slices.Concat([]string{rig.Peer(t, "openssl")}, strings.Fields(words), args)...).Must(t)
}

// file has a name that a suggested command must quote.
func file[T string | []byte](t testing.TB, content T) string {
	t.Helper()
	return rig.Write(t, filepath.Join(t.TempDir(), "it's a $file {out}"), content)
}

func read(certFile, keyFile, passwordFile string) error {
	_, err := keyfile.ReadPair(certFile, keyFile, passwordFile, "--password-file")
	return err
}

func TestEveryEncryptionIsReadOrNamed(t *testing.T) {
	t.Parallel()
	ca, right, wrong := rig.NewCA(t), file(t, secret+"\n"), file(t, "wrong")
	const pkcs8, traditional = "pkcs8 -topk8 ", "pkey -traditional "
	// The value is the name in the refusal, or "" for a scheme that is read.
	schemes := map[string]string{
		pkcs8 + "-outform DER":                       "",
		pkcs8 + "-iter 1":                            "",
		pkcs8 + "-scrypt":                            "",
		pkcs8 + "-scrypt -scrypt_N 16 -scrypt_p 4":   "",
		pkcs8 + "-v2 aes-128-cbc":                    "",
		pkcs8 + "-v2 aes-192-cbc":                    "",
		pkcs8 + "-v2 des3":                           "",
		pkcs8 + "-v2 des-cbc":                        "the cipher 1.3.14.3.2.7",
		traditional + "-aes128":                      "",
		traditional + "-aes192":                      "",
		traditional + "-des3":                        "",
		traditional + "-des":                         "",
		pkcs8 + "-v2 aes-256-cbc -v2prf hmacWithMD5": "the hash 1.2.840.113549.2.6",
		pkcs8 + "-outform DER -v2 camellia-256-cbc":  "the cipher 1.2.392.200011.61.1.1.1.4",
		pkcs8 + "-v2 aes-128-ofb":                    "the cipher 2.16.840.1.101.3.4.1.3",
		traditional + "-camellia256":                 "CAMELLIA-256-CBC",
		traditional + "-aes-256-cfb":                 "AES-256-CFB",
	}
	for _, hash := range strings.Fields("1 224 256 384 512 512-224 512-256") {
		schemes[pkcs8+"-v2 aes-256-cbc -v2prf hmacWithSHA"+hash] = ""
	}
	for _, name := range strings.Fields("CAMELLIA-128-CBC CAMELLIA-192-CBC ARIA-128-CBC ARIA-192-CBC ARIA-256-CBC SM4-CBC SEED-CBC RC2-CBC BF-CBC CAST5-CBC AES-256-OFB AES-256-CFB") {
		schemes[pkcs8+"-v2 "+name] = "the cipher "
	}
	for _, name := range strings.Fields("MD5-DES MD5-RC2-64 SHA1-DES SHA1-RC2-64 SHA1-RC4-128 SHA1-RC4-40 SHA1-3DES SHA1-2DES SHA1-RC2-128 SHA1-RC2-40") {
		schemes[pkcs8+"-v1 PBE-"+name] = "the legacy scheme 1.2.840.113549.1."
	}
	for flags, name := range schemes {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			key := file(t, openssl(t, flags+" "+pemfile.LegacyProviders, "-in", ca.KeyFile, "-passout", "file:"+right))
			if name != "" {
				err := read(ca.CertFile, key, right)
				rig.Fails(t, err, "is encrypted with", name)
				rig.Lacks(t, err.Error(), "password", secret)
				key = rig.Convert(t, err.Error(), "")
			}
			rig.Must(t, read(ca.CertFile, key, right))
			rig.Fails(t, read(ca.CertFile, key, wrong), "does not open the private key")
		})
	}
}

func TestEveryTypeOfKeyIsReadOrRefused(t *testing.T) {
	t.Parallel()
	ca, password := rig.NewCA(t), file(t, secret)
	const ec = "-algorithm EC -pkeyopt ec_paramgen_curve:"
	for flags, isRead := range map[string]bool{
		ec + "P-521":           true,
		ec + "P-224":           true,
		ec + "secp256k1":       false,
		ec + "prime192v1":      false,
		ec + "brainpoolP256r1": false,
		ec + "brainpoolP384r1": false,
		ec + "brainpoolP512r1": false,
		"-algorithm SM2":       false,
		"-algorithm Ed448":     false,
		"-algorithm X25519":    false,
		"-algorithm X448":      false,
		"-algorithm RSA-PSS -pkeyopt rsa_keygen_bits:1024": false,
		"-algorithm RSA -pkeyopt rsa_keygen_primes:3":      true,
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			key := file(t, openssl(t, "genpkey "+flags))
			forms := []string{key, file(t, openssl(t, "pkey -aes256", "-in", key, "-passout", "file:"+password))}
			if strings.HasPrefix(flags, ec) {
				forms = append(forms, file(t, openssl(t, "ec -conv_form compressed", "-in", key)))
			}
			for _, form := range forms {
				if isRead {
					rig.Must(t, read(file(t, openssl(t, "req -x509 -subj /CN=a", "-key", key)), form, password))
				} else {
					rig.Fails(t, read(ca.CertFile, form, password), "is not", "RSA, P-256, P-384, P-521 or Ed25519")
				}
			}
			if !isRead {
				rig.Fails(t, read(ca.CertFile, key, ""), "make a key")
			}
		})
	}
}

// Each form is refused by name, and the command in the refusal gives a file that is read.
func TestOtherFormsOfKeyAreConverted(t *testing.T) {
	t.Parallel()
	ca, password := rig.NewCA(t), file(t, secret)
	rsaKey := file(t, openssl(t, "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:1024"))
	rsaCert := file(t, openssl(t, "req -x509 -subj /CN=a", "-key", rsaKey))
	export := func(flags string) string {
		return openssl(t, "pkcs12 -export "+flags, "-in", ca.CertFile, "-inkey", ca.KeyFile, "-passout", "file:"+password)
	}
	for name, c := range map[string]struct{ cert, key, want string }{
		"explicit PKCS #8": {ca.CertFile, openssl(t, "pkey -ec_param_enc explicit", "-in", ca.KeyFile), "spells out its curve"},
		"explicit SEC 1":   {ca.CertFile, openssl(t, "ec -param_enc explicit", "-in", ca.KeyFile), "spells out its curve"},
		"PKCS #12":         {ca.CertFile, export(""), "PKCS #12"},
		"old PKCS #12":     {ca.CertFile, export("-legacy"), "PKCS #12"},
		"PVK":              {rsaCert, openssl(t, "rsa -outform PVK -pvk-none", "-in", rsaKey), "PVK"},
		"MSBLOB":           {rsaCert, openssl(t, "rsa -outform MSBLOB", "-in", rsaKey), "MSBLOB"},
	} {
		t.Run(name, func(t *testing.T) {
			err := read(c.cert, file(t, c.key), "")
			rig.Fails(t, err, c.want)
			rig.Must(t, read(c.cert, rig.Convert(t, err.Error(), secret+"\n"), ""))
		})
	}
	t.Run("JKS", func(t *testing.T) {
		store := filepath.Join(t.TempDir(), "store")
		rig.Command(rig.Peer(t, "keytool"), "-importkeystore", "-srckeystore", file(t, export("")), "-srcstorepass:file", password,
			"-destkeystore", store, "-deststoretype", "JKS", "-deststorepass:file", password).Must(t)
		for _, step := range []string{"JKS", "PKCS #12"} {
			err := read(ca.CertFile, store, "")
			rig.Fails(t, err, step)
			store = rig.Convert(t, err.Error(), strings.Repeat(secret+"\n", 3))
		}
		rig.Must(t, read(ca.CertFile, store, ""))
	})
	t.Run("encrypted where no password can be given", func(t *testing.T) {
		_, err := pemfile.ReadPair(ca.CertFile, file(t, openssl(t, "pkcs8 -topk8", "-in", ca.KeyFile, "-passout", "file:"+password)))
		rig.Fails(t, err, "no password file can be given")
		rig.Load(t, ca.CertFile, rig.Convert(t, err.Error(), secret+"\n"))
	})
}

func TestOtherFormsOfCertificateAreConverted(t *testing.T) {
	t.Parallel()
	ca, other := rig.NewCA(t), rig.NewCA(t)
	both := file(t, rig.Read(t, other.CertFile)+rig.Read(t, ca.CertFile))
	marked := func(c rig.Cert) string { return openssl(t, "x509 -addtrust serverAuth", "-in", c.CertFile) }
	for name, c := range map[string]struct{ content, want string }{
		"PKCS #7":        {openssl(t, "crl2pkcs7 -nocrl", "-certfile", both), "PKCS #7"},
		"PKCS #7 in DER": {openssl(t, "crl2pkcs7 -nocrl -outform DER", "-certfile", both), "PKCS #7"},
		"CMS":            {openssl(t, "cms -sign -outform PEM", "-in", both, "-signer", other.CertFile, "-inkey", other.KeyFile, "-certfile", ca.CertFile), "PKCS #7"},
		"PKCS #12":       {openssl(t, "pkcs12 -export -nokeys -passout pass:", "-in", both), "PKCS #12"},
		"trusted":        {marked(other) + marked(ca), "trusted form"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := pemfile.ReadRoots(file(t, c.content))
			rig.Fails(t, err, c.want)
			roots, err := pemfile.ReadRoots(rig.Convert(t, err.Error(), "\n"))
			rig.Must(t, err)
			rig.Equal(t, len(roots.Certs), 2)
		})
	}
	mixed := file(t, rig.Read(t, other.CertFile)+marked(ca))
	rig.Must(t, read(mixed, other.KeyFile, ""))
	rig.Fails(t, read(mixed, ca.KeyFile, ""), "does not match", "skipped", "trusted form")
}

func TestAPasswordFileIsReadAsText(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	lock := func(password string) string {
		return file(t, openssl(t, "pkcs8 -topk8", "-in", ca.KeyFile, "-passout", password))
	}
	for _, content := range []string{"caf\xe9\n", "日本 😀", "two words\n"} {
		password := file(t, content)
		rig.Must(t, read(ca.CertFile, lock("file:"+password), password))
	}
	// OpenSSL takes the first line of these byte for byte, so the error's command gives the key a new password.
	for _, content := range []string{" padded \n", "windows\r\n", "\ufeffmarked\n", "first\nsecond\n", "\n"} {
		password := file(t, content)
		err := read(ca.CertFile, lock("file:"+password), password)
		rig.Fails(t, err, "If OpenSSL opens")
		converted := rig.Convert(t, err.Error(), strings.Repeat(secret+"\n", 2))
		rig.Must(t, read(ca.CertFile, converted, file(t, secret)))
	}
	typed := lock("pass:" + secret)
	for _, saved := range rig.Saved(secret + "\n") {
		rig.Must(t, read(ca.CertFile, typed, file(t, saved)))
	}
	rig.Fails(t, read(ca.CertFile, typed, file(t, "\n")), "is empty")
	rig.Fails(t, read(ca.CertFile, typed, file(t, strings.Repeat("a", 64<<10+1))), "over the limit of 64 KiB")
}

// lockedKey returns a PBES2 key with AES-128, the given derivation and any ciphertext.
func lockedKey[P any](t testing.TB, derivation asn1.ObjectIdentifier, params P, ivSize, size int) []byte {
	t.Helper()
	algorithm := func(id asn1.ObjectIdentifier, der []byte, err error) pkix.AlgorithmIdentifier {
		rig.Must(t, err)
		return pkix.AlgorithmIdentifier{Algorithm: id, Parameters: asn1.RawValue{FullBytes: der}}
	}
	derivationParams, err := asn1.Marshal(params)
	iv, ivErr := asn1.Marshal(make([]byte, ivSize))
	scheme, schemeErr := asn1.Marshal([]pkix.AlgorithmIdentifier{algorithm(derivation, derivationParams, err), algorithm(asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 1, 2}, iv, ivErr)})
	der, err := asn1.Marshal(struct {
		Scheme     pkix.AlgorithmIdentifier
		Ciphertext []byte
	}{algorithm(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 13}, scheme, schemeErr), make([]byte, size)})
	rig.Must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeEncryptedKey, Bytes: der})
}

func TestCostAndDamageAreNotCalledAWrongPassword(t *testing.T) {
	t.Parallel()
	ca, password := rig.NewCA(t), file(t, secret)
	pbkdf2 := func(iterations, ivSize, size int) []byte {
		return lockedKey(t, asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 12}, struct {
			Salt       []byte
			Iterations int
		}{[]byte("salt"), iterations}, ivSize, size)
	}
	scrypt := func(n, r, p int) []byte {
		return lockedKey(t, asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11591, 4, 11}, struct {
			Salt    []byte
			N, R, P int
		}{[]byte("salt"), n, r, p}, 16, 32)
	}
	for want, keys := range map[string][][]byte{
		"does not open":             {pbkdf2(1, 16, 32), scrypt(2, 1, 1)},
		"over the limit of 5000000": {pbkdf2(5_000_001, 16, 32)},
		"over the limit of 1048576": {scrypt(1<<18, 8, 1), scrypt(2, 1<<10, 1<<10), scrypt(1<<30, 1<<30, 1<<30)},
		"is damaged":                {pbkdf2(0, 16, 32), pbkdf2(1, 15, 32), pbkdf2(1, 16, 31), pbkdf2(1, 16, 0), scrypt(3, 1, 1), scrypt(2, 0, 1)},
	} {
		for _, key := range keys {
			rig.Fails(t, read(ca.CertFile, file(t, key), password), want)
		}
	}
}

// A key is accepted only if it belongs to the certificate, and nothing panics or takes long.
func FuzzReadPair(f *testing.F) {
	ca, password := rig.NewCA(f), file(f, secret)
	for _, flags := range []string{"pkcs8 -topk8 -iter 1 -outform DER", "pkcs8 -topk8 -scrypt -scrypt_N 2 -outform DER", "pkey -traditional -des3", "ec -param_enc explicit -outform DER"} {
		f.Add([]byte(openssl(f, flags, "-in", ca.KeyFile, "-passout", "file:"+password)))
	}
	f.Fuzz(func(t *testing.T, key []byte) {
		if pair, err := keyfile.ReadPair(ca.CertFile, file(t, key), password, ""); err == nil {
			_, err = pemfile.NewPair(ca.Chain, pair.Key)
			rig.Must(t, err)
		} else {
			rig.Lacks(t, err.Error(), secret)
		}
	})
}

func FuzzRequest(f *testing.F) {
	for _, form := range []string{"PEM", "DER"} {
		f.Add([]byte(openssl(f, "req -new -subj /CN=a -outform "+form, "-key", rig.NewCA(f).KeyFile)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if csr, err := pemfile.ReadRequest(file(t, data)); err == nil {
			rig.Must(t, csr.CheckSignature())
		}
	})
}
