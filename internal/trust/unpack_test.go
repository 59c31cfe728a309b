package trust

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

const storePassword = "correct horse"

// checkReads builds from one file. If refusal is not "", the build must fail with that text,
// and succeed on the file that the command in its error makes.
func checkReads(t *testing.T, job Job, refusal string, roots ...ca) {
	t.Helper()
	job.Out = t.TempDir()
	if refusal != "" {
		_, err := job.Build(t.Context())
		rig.Fails(t, err, refusal)
		job.From = []string{rig.Convert(t, err.Error(), storePassword+"\n")}
	}
	build(t, job)
	rig.Must(t, checkTrustsExactly(job.Out, roots...))
}

func TestPKCS7(t *testing.T) {
	t.Parallel()
	signer, odd := rig.NewCA(t), directoryRoot(t)
	plain := ca(signer.Leaf().Raw)
	both := save(t, plain.pem()+odd.pem())
	bundle := func(flags string) string { return openssl(t, "crl2pkcs7 -nocrl "+flags, "-certfile", both) }
	signed := func(flags string, args ...string) string {
		return openssl(t, "cms -sign "+flags, append(args, "-in", both, "-signer", signer.CertFile, "-inkey", signer.KeyFile)...)
	}
	withOdd := []string{"-certfile", save(t, odd.pem())}
	for name, c := range map[string]struct {
		content, refusal string
		roots            []ca
	}{
		"PEM":                      {bundle(""), "", []ca{plain, odd}},
		"DER":                      {bundle("-outform DER"), "", []ca{plain, odd}},
		"CMS":                      {signed("-outform PEM", withOdd...), "", []ca{plain, odd}},
		"labelled as certificate":  {strings.ReplaceAll(bundle(""), "PKCS7", "CERTIFICATE"), "", []ca{plain, odd}}, // as Active Directory's web enrolment does
		"labelled as by Netscape":  {strings.ReplaceAll(bundle(""), "PKCS7", "PKCS #7 SIGNED DATA"), "", []ca{plain, odd}},
		"bare base64":              {base64.StdEncoding.EncodeToString([]byte(bundle("-outform DER"))) + "\r\n", "no BEGIN line", []ca{plain, odd}},
		"streamed":                 {signed("-outform DER -stream -nodetach"), "it is streamed", []ca{plain}},
		"streamed, with an odd CA": {signed("-outform DER -stream -nodetach", withOdd...), "PKCS #7", []ca{plain, odd}},
		"the same as PEM":          {signed("-outform PEM -stream -nodetach", withOdd...), "PKCS #7", []ca{plain, odd}},
	} {
		t.Run(name, func(t *testing.T) { checkReads(t, Job{From: []string{save(t, c.content)}}, c.refusal, c.roots...) })
	}
	for content, want := range map[string]string{
		bundle("-outform DER")[:400]:                "is truncated",
		block("PKCS7", plain):                       "is damaged",
		openssl(t, "crl2pkcs7 -nocrl -outform DER"): "holds no certificate",
	} {
		_, err := Job{Out: t.TempDir(), From: []string{save(t, content)}}.Build(t.Context())
		rig.Fails(t, err, want)
	}
}

func TestPKCS12FromOpenSSL(t *testing.T) {
	t.Parallel()
	pair, odd := rig.NewCA(t), directoryRoot(t)
	a, b := ca(pair.Leaf().Raw), newCA(t)
	right, wrong := save(t, storePassword+"\n"), save(t, "wrong")
	export := func(t *testing.T, flags, password string, roots ...ca) []string {
		var text strings.Builder
		for _, root := range roots {
			text.WriteString(root.pem())
		}
		return []string{save(t, openssl(t, "pkcs12 -export "+flags, "-in", save(t, text.String()), "-passout", "pass:"+password))}
	}
	for flags, refusal := range map[string]string{
		"": "", "-certpbe NONE": "", "-certpbe aes-128-cbc -macalg sha512": "", "-macalg sha384": "", "-certpbe des-ede3-cbc -noiter -nomaciter": "", "-nomac -certpbe aes-256-cbc": "",
		"-legacy": "the legacy scheme", "-legacy -descert": "the legacy scheme", "-legacy -certpbe PBE-SHA1-RC2-128": "the legacy scheme",
		"-certpbe camellia-256-cbc": "the cipher 1.2.392.200011.61.1.1.1.4", "-legacy -certpbe PBE-SHA1-RC4-128": "the legacy scheme 1.2.840.113549.1.12.1.1",
		"-legacy -certpbe des-cbc": "the cipher 1.3.14.3.2.7",
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			locked := export(t, "-nokeys "+flags, storePassword, a, b)
			checkReads(t, Job{From: locked, PasswordFiles: []string{wrong, right}}, refusal, a, b)
			if refusal != "" {
				return
			}
			checkReads(t, Job{From: export(t, "-nokeys "+flags, "", a, b)}, "", a, b)
			_, err := Job{Out: t.TempDir(), From: locked}.Build(t.Context())
			rig.Fails(t, err, "PKCS #12 store with a password", "--password-file")
			_, err = Job{Out: t.TempDir(), From: locked, PasswordFiles: []string{wrong}}.Build(t.Context())
			rig.Fails(t, err, "no --password-file opens it")
		})
	}
	for name, c := range map[string]struct {
		from    []string
		refusal string
		roots   []ca
	}{
		"an odd CA":                   {export(t, "-nokeys", storePassword, a, odd), "", []ca{a, odd}},
		"an odd CA and an old cipher": {export(t, "-nokeys -legacy", storePassword, a, odd), "the legacy scheme", []ca{a, odd}},
		"a key":                       {export(t, "-inkey "+pair.KeyFile, storePassword, a), "holds a private key", []ca{a}},
		"a key in the clear":          {export(t, "-keypbe NONE -inkey "+pair.KeyFile, storePassword, a), "holds a private key", []ca{a}},
	} {
		t.Run(name, func(t *testing.T) {
			checkReads(t, Job{From: c.from, PasswordFiles: []string{right}}, c.refusal, c.roots...)
		})
	}
	t.Run("an empty password file", func(t *testing.T) {
		checkReads(t, Job{From: export(t, "-nokeys", "", a), PasswordFiles: []string{save(t, "")}}, "", a)
	})
	t.Run("white space around the password", func(t *testing.T) {
		const padded = " padded \r"
		_, err := Job{Out: t.TempDir(), From: export(t, "-nokeys", padded, a), PasswordFiles: []string{save(t, padded+"\n")}}.Build(t.Context())
		rig.Fails(t, err, "white space")
		checkReads(t, Job{From: []string{rig.Convert(t, err.Error(), "")}}, "", a)
	})
}

func TestStoresFromKeytool(t *testing.T) {
	t.Parallel()
	a, odd, other := newCA(t), directoryRoot(t), newCA(t)
	ours := Job{Out: t.TempDir(), From: []string{save(t, a.pem()+odd.pem())}}
	build(t, ours)
	password := save(t, storePassword)
	convert := func(t *testing.T, flags string) string {
		store := filepath.Join(t.TempDir(), "it's a store")
		keytool(t, "-importkeystore -srcstorepass changeit "+flags, "-srckeystore", filepath.Join(ours.Out, javaStore), "-destkeystore", store, "-deststorepass:file", password)
		return store
	}
	checkReads(t, Job{From: []string{filepath.Join(ours.Out, javaStore)}}, "", a, odd)
	checkReads(t, Job{From: []string{convert(t, "-deststoretype PKCS12")}, PasswordFiles: []string{password}}, "", a, odd)
	asJava8 := convert(t, "-deststoretype PKCS12 -J-Dkeystore.pkcs12.legacy")
	checkReads(t, Job{From: []string{asJava8}, PasswordFiles: []string{password}}, "the legacy scheme", a, odd)
	checkReads(t, Job{From: []string{convert(t, "-deststoretype JCEKS")}}, "Java keystore in JCEKS form", a, odd)

	dir := filepath.Dir(convert(t, "-deststoretype JKS"))
	checkReads(t, Job{From: []string{dir}}, "Java keystore in JKS form", a, odd)
	rig.Write(t, filepath.Join(dir, "other.pem"), other.pem())
	job := Job{Out: t.TempDir(), From: []string{dir}}
	rig.Contains(t, fmt.Sprint(build(t, job).Warnings), "Java keystore in JKS form", "keytool -list -rfc", "left out")
	rig.Must(t, checkTrustsExactly(job.Out, other))
}

func TestTheSystemGainsNoTrustFromAStrayBundle(t *testing.T) {
	t.Parallel()
	a, stray := newCA(t), newCA(t)
	job := Job{Out: t.TempDir(), System: tree(t, map[string]string{
		"etc/ssl/certs/ca-certificates.crt": a.pem(),
		"etc/ssl/certs/stray.p7b":           openssl(t, "crl2pkcs7 -nocrl", "-certfile", save(t, stray.pem())),
	})}
	rig.Contains(t, fmt.Sprint(build(t, job).Warnings), "stray.p7b", "a PKCS #7 bundle", "give it with --from")
	rig.Must(t, checkTrustsExactly(job.Out, a))
}

func TestACRLInEitherFormIsOnlyLeftOut(t *testing.T) {
	t.Parallel()
	signer := rig.NewCA(t)
	index := rig.Write(t, filepath.Join(t.TempDir(), "index"), "")
	config := save(t, "[ca]\ndefault_ca = own\n[own]\ndatabase = "+index+"\ndefault_md = sha256\n")
	list := openssl(t, "ca -gencrl -crldays 1", "-config", config, "-cert", signer.CertFile, "-keyfile", signer.KeyFile)
	dir := tree(t, map[string]string{"pem.crl": list, "der.crl": string(pemfile.Blocks([]byte(list))[0].Bytes)})
	rig.Must(t, os.Symlink(signer.CertFile, filepath.Join(dir, "root")))
	rig.Equal(t, strings.Count(fmt.Sprint(build(t, Job{Out: t.TempDir(), From: []string{dir}}).Warnings), `"X509 CRL"`), 2)
}
