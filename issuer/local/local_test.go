package local_test

import (
	"crypto/x509"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer/local"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

func subject(ca, signer rig.Cert) conformance.Subject {
	return conformance.Subject{Issuer: local.Issuer{CertFile: signer.CertFile, KeyFile: signer.KeyFile}, CA: ca}
}

func expiringIn(left time.Duration) rig.Tweak {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(left) }
}

func TestConformance(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	ca := rig.NewCA(t, expiringIn(year))
	intermediate := ca.Sign(t, pemfile.RootTemplate(), expiringIn(year), func(c *x509.Certificate) { c.Subject.CommonName = "intermediate" })
	for name, above := range map[string]rig.Cert{"under the root": ca, "under an intermediate": intermediate} {
		t.Run(name, func(t *testing.T) { conformance.Run(t, subject(ca, above.Delegate(t, conformance.Node))) })
	}
}

func TestALeafExpiresNoLaterThanItsSigner(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t, expiringIn(30*time.Minute))
	rig.Equal(t, subject(ca, ca).Sign(t, conformance.Profile(t, policy.Health)).NotAfter, ca.Leaf().NotAfter)
}

func TestTheErrorNamesAnUnusableSigner(t *testing.T) {
	t.Parallel()
	ca, p := rig.NewCA(t), conformance.Profile(t, policy.Health)
	for want, signer := range map[string]rig.Cert{
		"is not a CA certificate": ca.Agent(t, "server.global.nomad"),
		"expired at":              rig.NewCA(t, expiringIn(-time.Minute)),
		"does not match":          {CertFile: ca.CertFile, KeyFile: rig.NewCA(t).KeyFile},
		"cannot read":             {CertFile: "/no/such.pem", KeyFile: ca.KeyFile},
	} {
		_, err := subject(ca, signer).Try(t, p)
		rig.Fails(t, err, want, signer.CertFile)
	}
	subject(ca, ca).Sign(t, p)
}

func TestAnEncryptedKey(t *testing.T) {
	t.Parallel()
	ca, dir, p := rig.NewCA(t), rig.Dir(t), conformance.Profile(t, policy.Health)
	password, key := rig.Write(t, filepath.Join(dir, "password"), "sesame\n"), filepath.Join(dir, "key.pem")
	rig.Command(rig.Peer(t, "openssl"), "pkcs8", "-topk8", "-in", ca.KeyFile, "-out", key, "-passout", "file:"+password).Must(t)
	try := func(passwordFile string) error {
		_, err := conformance.Subject{Issuer: local.Issuer{CertFile: ca.CertFile, KeyFile: key, KeyPasswordFile: passwordFile}, CA: ca}.Try(t, p)
		return err
	}
	rig.Must(t, try(password))
	rig.Fails(t, try(""), "key_password_file")
	rig.Fails(t, try(rig.Write(t, password, "wrong")), "does not open")
}

func TestReplacedFilesAreReadAgain(t *testing.T) {
	t.Parallel()
	ca, p := rig.NewCA(t), conformance.Profile(t, policy.Health)
	old, fresh := ca.Delegate(t, conformance.Node), ca.Delegate(t, conformance.Node)
	i := local.Issuer{CertFile: old.CertFile, KeyFile: old.KeyFile}
	before := i.Describe(p).ID
	rig.Must(t, pemfile.WritePair(fresh.Pair, i.CertFile, i.KeyFile))
	rig.Must(t, conformance.Subject{Issuer: i, CA: ca}.Sign(t, p).CheckSignatureFrom(fresh.Leaf()))
	rig.Equal(t, i.Describe(p).ID == before, false)
}
