package pemfile_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/test/rig"
)

func openssl(t *testing.T, args ...string) string {
	t.Helper()
	return rig.Command(append([]string{rig.Peer(t, "openssl")}, args...)...).Must(t)
}

func file[T string | []byte](t *testing.T, content T) string {
	t.Helper()
	return rig.Write(t, filepath.Join(t.TempDir(), "file"), content)
}

func sameChain(t *testing.T, got, want []*x509.Certificate) {
	t.Helper()
	rig.Equal(t, string(pemfile.EncodeCertificates(got...)), string(pemfile.EncodeCertificates(want...)))
}

func TestPairHoweverItWasSaved(t *testing.T) {
	root := rig.NewCA(t)
	leaf := root.Sign(t, pemfile.RootTemplate()).Sign(t, pemfile.RootTemplate()).Agent(t, "server.global.nomad")
	chain, key := rig.Read(t, leaf.CertFile), rig.Read(t, leaf.KeyFile)
	one := func(i int) string { return string(pemfile.EncodeCertificates(leaf.Chain[i])) }
	bundle := file(t, "")
	openssl(t, "pkcs12", "-export", "-in", leaf.CertFile, "-inkey", leaf.KeyFile, "-passout", "pass:", "-out", bundle)

	forms := rig.Saved(chain + key)
	for way, text := range map[string]string{
		"key first":                    key + chain,
		"wrong order, with the root":   rig.Read(t, root.CertFile) + one(2) + one(0) + key + one(1),
		"a certificate twice":          chain + one(1) + key,
		"joined with no final newline": strings.ReplaceAll(chain+key, "-----\n-----", "----------"),
		"joined with byte-order marks": "\ufeff" + chain + "\ufeff" + key,
		"on one line":                  strings.ReplaceAll(chain+key, "\n", " "),
		"after openssl x509 -text":     openssl(t, "x509", "-text", "-in", leaf.CertFile) + one(1) + one(2) + key,
		"with Bag Attributes":          openssl(t, "pkcs12", "-in", bundle, "-passin", "pass:", "-nodes"),
		"text that starts with a zero": "0 s:CN = server\n" + chain + key,
	} {
		forms[way] = []byte(text)
	}
	for way, data := range forms {
		t.Run(way, func(t *testing.T) {
			path := file(t, data)
			pair, err := pemfile.ReadPair(path, path)
			rig.Must(t, err)
			sameChain(t, pair.Chain, leaf.Chain)
		})
	}
}

func TestEveryKindOfKey(t *testing.T) {
	for kind, generate := range map[string][]string{
		"RSA":                       {"genpkey", "-algorithm", "RSA"},
		"P-256 with its parameters": {"ecparam", "-genkey", "-name", "prime256v1"},
		"P-384":                     {"ecparam", "-genkey", "-noout", "-name", "secp384r1"},
		"Ed25519":                   {"genpkey", "-algorithm", "Ed25519"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			key, password := file(t, openssl(t, generate...)), file(t, "correct horse\n")
			cert := file(t, openssl(t, "req", "-x509", "-key", key, "-subj", "/CN=test"))
			certDER := file(t, openssl(t, "x509", "-in", cert, "-outform", "DER"))
			plain := [][]string{{"pkey"}, {"pkey", "-outform", "DER"}, {"pkcs8", "-topk8", "-nocrypt", "-outform", "DER"}}
			encrypted := [][]string{{"pkcs8", "-topk8"}, {"pkcs8", "-topk8", "-outform", "DER"}}
			if kind != "Ed25519" {
				plain = append(plain, []string{"pkey", "-traditional"})
				encrypted = append(encrypted, []string{"pkey", "-traditional", "-aes256"})
			}
			_, err := pemfile.ReadPair(cert, key)
			rig.Must(t, err)
			for _, convert := range plain {
				_, err := pemfile.ReadPair(certDER, file(t, openssl(t, append(convert, "-in", key)...)))
				rig.Must(t, err)
			}
			for _, convert := range encrypted {
				locked := file(t, openssl(t, append(convert, "-in", key, "-passout", "file:"+password)...))
				_, err := keyfile.ReadPair(cert, locked, password, "--password-file")
				rig.Must(t, err)
				_, err = keyfile.ReadPair(cert, locked, "", "--password-file")
				rig.Fails(t, err, locked, "is encrypted", "--password-file")
				_, err = keyfile.ReadPair(cert, locked, file(t, "wrong"), "--password-file")
				rig.Fails(t, err, "does not open the private key")
				_, err = pemfile.ReadPair(cert, locked)
				rig.Fails(t, err, "is encrypted", "openssl pkey")
			}
			for _, form := range []string{"PEM", "DER"} {
				csr, err := pemfile.ReadRequest(file(t, openssl(t, "req", "-new", "-key", key, "-subj", "/CN=asked", "-outform", form)))
				rig.Must(t, err)
				rig.Equal(t, csr.Subject.CommonName, "asked")
			}
		})
	}
}

func TestDamageIsNamed(t *testing.T) {
	ca, other := rig.NewCA(t), rig.NewCA(t)
	cert, key := rig.Read(t, ca.CertFile), rig.Read(t, ca.KeyFile)
	second := fmt.Sprintf("at line %d is truncated", strings.Count(cert, "\n")+1)
	for name, c := range map[string]struct{ cert, key, want string }{
		"empty":                 {"", key, "holds no certificate"},
		"cut off":               {cert[:300], key, "at line 1 is truncated"},
		"second one cut off":    {cert + cert[:300], key, second},
		"first one cut off":     {cert[:300] + "\n" + cert, key, "at line 1 is truncated"},
		"beginning lost":        {cert[100:] + cert, key, "no BEGIN line"},
		"not base64":            {cert[:100] + "!" + cert[101:], key, "is damaged"},
		"a line lost":           {cert[:93] + cert[158:], key, "cannot be parsed"},
		"DER cut off":           {string(ca.Leaf().Raw[:200]), key, "in DER form is truncated"},
		"key cut off":           {cert, key[:100], "is truncated"},
		"key's label cut off":   {cert, strings.Replace(key, " KEY-----\n", " KEY", 1), "holds no private key"},
		"certificate for a key": {cert, cert, "holds no private key"},
		"another key":           {cert, rig.Read(t, other.KeyFile), "does not match the certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := pemfile.ReadPair(file(t, c.cert), file(t, c.key))
			rig.Fails(t, err, "/file: ", c.want)
			rig.Lacks(t, err.Error(), strings.Split(key, "\n")[2][:16])
		})
	}
}

func TestAConversionNamesNoPathThatIsGone(t *testing.T) {
	form := pemfile.FormError{Form: "odd", Command: "convert {in} {out} {password}", PasswordFile: "/etc/password"}
	rig.Fails(t, pemfile.InFile("/etc/key", form), `"convert '/etc/key' 'key.converted.pem' '/etc/password'"`)
	form.PasswordFile = "/dev/stdin"
	rig.Fails(t, pemfile.InFile("/dev/fd/63", form), "/dev/fd/63: ", `"convert 'FILE' 'FILE.converted.pem' 'PASSWORD_FILE'"`)
}

func TestOneOddRootCostsTheOthersNothing(t *testing.T) {
	good := rig.NewCA(t)
	negative := openssl(t, "req", "-x509", "-key", good.KeyFile, "-subj", "/CN=odd", "-set_serial", "-5")
	roots, err := pemfile.ReadRoots(file(t, negative+rig.Read(t, good.CertFile)))
	rig.Must(t, err)
	sameChain(t, roots.Certs, good.Chain)
	rig.Equal(t, len(roots.Skipped), 1)
	rig.Fails(t, roots.Skipped[0], "at line 1", "negative serial")

	_, err = pemfile.ReadRoots(file(t, negative))
	rig.Fails(t, err, "negative serial")
	_, err = pemfile.ReadRoots(file(t, rig.Read(t, good.CertFile)+negative[:200]))
	rig.Fails(t, err, "is truncated")
}

// Whatever is read without error is read the same once it has been written out cleanly.
func FuzzBlocks(f *testing.F) {
	ca := rig.NewCA(f)
	f.Add(ca.Leaf().Raw)
	for _, data := range rig.Saved(rig.Read(f, ca.CertFile)) {
		f.Add(data)
	}
	f.Add([]byte("-----BEGIN PRIVATE KEY-----\nDEK-Info: x\n\nMAA=\n-----END PRIVATE KEY-----"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = pemfile.ParseKey(data) // must not panic
		if certs, err := pemfile.ParseCertificates(data); err == nil {
			again, err := pemfile.ParseCertificates(pemfile.EncodeCertificates(certs...))
			rig.Must(t, err)
			sameChain(t, again, certs)
		}
		blocks := pemfile.Blocks(data)
		if slices.ContainsFunc(blocks, func(b pemfile.Block) bool { return b.Err != nil }) {
			return
		}
		// Nothing that the standard library would find is dropped in silence.
		if std, _ := pem.Decode(data); std != nil && std.Type == pemfile.TypeCertificate && len(std.Headers) == 0 && bytes.HasPrefix(data, []byte("-----")) {
			if !slices.ContainsFunc(blocks, func(b pemfile.Block) bool { return bytes.Equal(b.Bytes, std.Bytes) }) {
				t.Fatalf("encoding/pem finds a block in %q that Blocks does not", data)
			}
		}
	})
}

func TestTheNumberOfBlocksIsLimited(t *testing.T) {
	for _, one := range []string{"-----BEGIN A-----\n-----END A-----\n", "\x30\x03\x02\x01\x00"} {
		last := func(count int) error {
			blocks := pemfile.Blocks([]byte(strings.Repeat(one, count)))
			return blocks[len(blocks)-1].Err
		}
		rig.Must(t, last(49999))
		rig.Fails(t, last(50001), "limit of 50000 blocks")
	}
}

func TestACertificateThatIsCommentedOutIsNotThere(t *testing.T) {
	t.Parallel()
	kept, removed := rig.NewCA(t), rig.NewCA(t)
	commented := "# " + strings.ReplaceAll(rig.Read(t, removed.CertFile), "\n", "\n  #") + "\n"
	certs, err := pemfile.ParseCertificates([]byte(commented + rig.Read(t, kept.CertFile)))
	rig.Must(t, err)
	rig.Equal(t, pemfile.SameCertificates(certs, kept.Chain), true)
	_, err = pemfile.ParseCertificates([]byte(commented))
	rig.Equal(t, errors.Is(err, pemfile.ErrNoCertificate), true)
}
