package trust

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

func openssl(t testing.TB, words string, args ...string) string {
	t.Helper()
	return rig.Command(slices.Concat([]string{rig.Peer(t, "openssl")}, strings.Fields(words), args)...).Must(t)
}

func keytool(t testing.TB, words string, args ...string) string {
	t.Helper()
	return rig.Command(slices.Concat([]string{rig.Peer(t, "keytool"), "-J-XX:TieredStopAtLevel=1", "-J-Duser.language=en"}, strings.Fields(words), args)...).Must(t)
}

// save has a name that a suggested command must quote.
func save(t testing.TB, content string) string {
	t.Helper()
	return rig.Write(t, filepath.Join(t.TempDir(), "it's a $file"), content)
}

// checkPeersLoad has OpenSSL load the bundle and Java its store, and returns the store's certificates.
func checkPeersLoad(t *testing.T, out string, roots int) [][]byte {
	t.Helper()
	// This reads the file as -CAfile does, and shows what it found.
	loaded, err := readPKCS7([]byte(openssl(t, "crl2pkcs7 -nocrl -outform DER -certfile", filepath.Join(out, "ca-bundle.crt"))))
	rig.Must(t, err)
	rig.Equal(t, len(loaded), roots)
	store := filepath.Join(out, javaStore)
	certs, err := readPKCS12([]byte(rig.Read(t, store)), nil)
	rig.Must(t, err)
	rig.Equal(t, strings.Count(keytool(t, "-list -storepass changeit -keystore", store), "trustedCertEntry"), len(certs))
	return certs
}

func TestWhatOpenSSLMakesAsARootIsTaken(t *testing.T) {
	t.Parallel()
	ecKey, rsaKey := rig.NewCA(t).KeyFile, save(t, openssl(t, "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:1024"))
	config := func(mask string) string {
		return save(t, "[req]\ndistinguished_name = dn\nstring_mask = "+mask+"\n[dn]\n[corp]\nO = Corp\n")
	}
	const curve, constraint, uuid = "-newkey ec -pkeyopt ec_paramgen_curve:", "-addext nameConstraints=critical,permitted;", "2.25.329800735698586629295641978511506172918"
	type variant struct {
		flags   string
		args    []string
		forJava bool
	}
	var variants []variant
	add := func(forJava bool, prefix, each string, args ...string) {
		for _, word := range strings.Fields(each) {
			variants = append(variants, variant{prefix + word, args, forJava})
		}
	}
	add(true, curve, "P-224 P-384 P-521 secp256k1 brainpoolP256r1 brainpoolP384r1 brainpoolP512r1")
	add(false, curve, "brainpoolP256t1")
	add(false, curve+"P-256 -pkeyopt ec_param_enc:", "explicit")
	add(false, "", "-sha256", "-key", save(t, openssl(t, "ec -conv_form compressed -in", ecKey)))
	add(false, "", "-sm3", "-key", save(t, openssl(t, "genpkey -algorithm SM2")))
	add(true, "-newkey ", "ed25519 ed448 rsa:512")
	add(true, "-newkey rsa-pss -pkeyopt ", "rsa_keygen_bits:1024")
	add(true, "-newkey rsa:1024 -pkeyopt rsa_keygen_pubexp:", "3 0x10000000001")
	add(true, "-", "md5 sha1 sha512 sha3-256", "-key", rsaKey)
	add(true, "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:", "digest max", "-key", rsaKey)
	add(true, "-set_serial ", "0 -5 0x"+strings.Repeat("ab", 30), "-key", ecKey)
	add(true, "-days ", "999999", "-key", ecKey)
	add(false, "-subj ", "/", "-key", ecKey)
	for _, mask := range strings.Fields("default pkix nombstr utf8only") {
		add(true, "-utf8 -multivalue-rdn -subj ", "/CN=Müller_&_Söhne+O=é/emailAddress=a@b.test", "-key", ecKey, "-config", config(mask))
	}
	add(true, constraint, "email:@corp.test email:.corp.test email:a@corp.test DNS:.corp.test DNS:*.corp.test DNS:corp.test. URI:.corp.test URI:10.0.0.1 "+
		"IP:10.0.0.0/255.0.255.0 IP:::/:: dirName:corp RID:1.2.3 otherName:1.3.6.1.4.1.311.20.2.3;UTF8:@corp.test", "-key", ecKey)
	add(false, constraint, "email:a@ URI:https://corp.test URI:a_b.test URI:corp.test.", "-key", ecKey)
	// Active Directory writes an empty name for each type that it does not limit.
	add(false, "-addext nameConstraints=critical,DER:3006a0043002", "8100 8600 8700", "-key", ecKey)
	add(true, "-addext nameConstraints=DER:3006a0043002", "8100 8600 8700", "-key", ecKey)
	add(true, "-addext ", uuid+"=DER:0500 extendedKeyUsage="+uuid+" certificatePolicies=1.2.3,1.2.3 inhibitAnyPolicy=critical,1 certificatePolicies=critical,1.2.3 subjectAltName=critical,URI:spiffe://corp.test", "-key", ecKey)
	add(false, "-addext ", "subjectKeyIdentifier=critical,hash subjectAltName=critical,URI:corp crlDistributionPoints=critical,URI:a.crl keyUsage=critical,DER:0500", "-key", ecKey)

	source, plain := t.TempDir(), config("utf8only")
	roots := make([]ca, len(variants))
	for i, v := range variants {
		roots[i] = ca(openssl(t, "req -x509 -nodes -outform DER -subj /CN=odd -addext basicConstraints=critical,CA:true "+v.flags,
			slices.Concat([]string{"-config", plain, "-keyout", os.DevNull}, v.args)...))
		rig.Write(t, filepath.Join(source, fmt.Sprint(i)), roots[i].pem())
	}
	job := Job{Out: t.TempDir(), From: []string{source}}
	warnings := strings.Join(build(t, job).Warnings, "\n")
	inJava := checkPeersLoad(t, job.Out, len(roots))
	for i, v := range variants {
		if got := slices.ContainsFunc(inJava, func(der []byte) bool { return slices.Equal(der, roots[i]) }); got != v.forJava {
			t.Errorf("%s %s: in Java's store is %t", v.flags, v.args, got)
		}
	}
	rig.Equal(t, strings.Count(warnings, "is not in java/cacerts"), len(roots)-len(inJava))
}

// One certificate that OpenSSL cannot load would cost a bundle all of its roots.
func TestWhatIsTakenAfterDamageStillLoads(t *testing.T) {
	t.Parallel()
	// An intermediate, because it has no signature of its own to give the damage away.
	issuer := rig.NewCA(t)
	original := []byte(openssl(t, "req -x509 -outform DER -subj /CN=sub -addext keyUsage=critical,keyCertSign -addext nameConstraints=critical,permitted;email:@corp.test,permitted;URI:.corp.test",
		"-key", rig.NewCA(t).KeyFile, "-CA", issuer.CertFile, "-CAkey", issuer.KeyFile))
	var taken []root
	for bit := range 8 * len(original) {
		changed := slices.Clone(original)
		changed[bit/8] ^= 1 << (bit % 8)
		if c, err := parseCandidate(pemfile.Block{Block: pem.Block{Type: pemfile.TypeCertificate, Bytes: changed}}, false, time.Now()); err == nil {
			taken = append(taken, c.root)
		}
	}
	if len(taken) == 0 || len(taken) == 8*len(original) {
		t.Fatalf("%d of them are taken", len(taken))
	}
	files, err := render(taken)
	rig.Must(t, err)
	out := tree(t, map[string]string{"ca-bundle.crt": string(files[0].Data), javaStore: string(files[len(files)-1].Data)})
	checkPeersLoad(t, out, len(taken))
}

func TestDamageIsFoundInARootThatGoRefuses(t *testing.T) {
	t.Parallel()
	root := directoryRoot(t)
	job := Job{Out: t.TempDir(), From: []string{save(t, root.pem())}}
	rig.Contains(t, fmt.Sprint(build(t, job).Warnings), "Go programs will ignore")
	job.From[0] = save(t, ca(strings.Replace(string(root), "@corp", "@carp", 1)).pem())
	_, err := job.Build(t.Context())
	rig.Fails(t, err, "its own signature")
}

// directoryRoot has a name constraint as Active Directory writes it, which crypto/x509 refuses.
func directoryRoot(t *testing.T) ca {
	return opensslCA(t, "-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "nameConstraints=permitted;email:@corp.test")
}

func TestTrustSettingsMeanWhatTheyMeanToOpenSSL(t *testing.T) {
	t.Parallel()
	var bundle, binary strings.Builder
	var kept []ca
	settings := []string{
		"-trustout", "-setalias name", "-addtrust serverAuth", "-addtrust anyExtendedKeyUsage", "-addtrust emailProtection -addtrust serverAuth", "-addreject emailProtection",
		"-addtrust emailProtection", "-addtrust clientAuth -setalias name", "-addreject serverAuth", "-addreject anyExtendedKeyUsage", "-addtrust serverAuth -addreject serverAuth",
	}
	var leftOut []string
	for _, flags := range settings {
		root := rig.NewCA(t)
		marked := openssl(t, "x509 "+flags, "-in", root.CertFile)
		bundle.WriteString(marked)
		binary.Write(pemfile.Blocks([]byte(marked))[0].Bytes)
		verify := rig.Command(rig.Peer(t, "openssl"), "verify", "-purpose", "sslserver", "-trusted", save(t, marked), root.Agent(t, "server").CertFile)
		if verify.Run(t).Code == 0 {
			kept = append(kept, root.Leaf().Raw)
		} else {
			leftOut = append(leftOut, root.Leaf().Subject.CommonName)
		}
	}
	rig.Equal(t, len(kept), 6)
	for _, content := range []string{bundle.String(), binary.String()} {
		job := Job{Out: t.TempDir(), From: []string{save(t, content)}}
		warnings := build(t, job).Warnings
		rig.Must(t, checkTrustsExactly(job.Out, kept...))
		rig.Equal(t, len(warnings), len(leftOut))
		rig.Contains(t, fmt.Sprint(warnings), leftOut...)
	}
}

func TestOnlyARejectionOverrulesAnotherSource(t *testing.T) {
	t.Parallel()
	a, b := newCA(t), newCA(t)
	plain := save(t, a.pem()+b.pem())
	marked := func(root ca, flags string) string {
		return save(t, openssl(t, "x509 "+flags, "-in", save(t, root.pem())))
	}
	forMail, rejection := marked(a, "-addtrust emailProtection"), marked(b, "-addreject serverAuth")
	for _, from := range [][]string{{plain, forMail, rejection}, {rejection, forMail, plain}} {
		job := Job{Out: t.TempDir(), From: from}
		build(t, job)
		rig.Must(t, checkTrustsExactly(job.Out, a))
	}
	_, err := Job{Out: t.TempDir(), From: []string{rejection, forMail}}.Build(t.Context())
	rig.Fails(t, err, "would trust nothing")
	_, err = Job{Out: t.TempDir(), From: []string{save(t, block(pemfile.TypeTrusted, append(a, 0x30, 5)))}}.Build(t.Context())
	rig.Fails(t, err, "trust settings cannot be read")
}
