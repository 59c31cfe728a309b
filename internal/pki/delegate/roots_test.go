package delegate_test

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"math/big"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/issuer/local"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// asVersion1 returns a root with no version and no extensions, as "openssl x509 -req -signkey" made before 3.2.
func asVersion1(t *testing.T, ca rig.Cert) rig.Cert {
	var cert struct {
		Signed    []asn1.RawValue
		Algorithm asn1.RawValue
		Signature asn1.BitString
	}
	_, err := asn1.Unmarshal(ca.Leaf().Raw, &cert)
	rig.Must(t, err)
	cert.Signed = cert.Signed[1 : len(cert.Signed)-1]
	signed, err := asn1.Marshal(cert.Signed)
	rig.Must(t, err)
	digest := sha256.Sum256(signed)
	signature, err := ca.Key.Sign(rand.Reader, digest[:], crypto.SHA256)
	rig.Must(t, err)
	cert.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
	der, err := asn1.Marshal(cert)
	rig.Must(t, err)
	root, err := x509.ParseCertificate(der)
	rig.Must(t, err)
	rig.Equal(t, root.Version, 1)
	return rig.Save(t, pemfile.Pair{Chain: []*x509.Certificate{root}, Key: ca.Key})
}

func TestEveryRootThatNomadAcceptsMakesAWorkingNode(t *testing.T) {
	for name, ca := range map[string]rig.Cert{
		"version 1":    asVersion1(t, rig.NewCA(t)),
		"no key usage": rig.NewCA(t, func(c *x509.Certificate) { c.KeyUsage = 0 }),
	} {
		t.Run(name, func(t *testing.T) {
			nomad := rig.StartNomad(t, rig.NomadOptions{CA: ca, Cert: ca.Agent(t, "server.global.nomad")})
			out := filepath.Join(rig.Dir(t), "delegate")
			rig.Program(t, "healthcert", "delegate",
				"--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--node", "node-1", "--out", out).Must(t)
			for flag, value := range map[string]string{"--ca-key": ca.KeyFile, "--delegate": out} {
				n := rig.NewNode(t, nomad)
				n.Bootstrap(t, flag, value, "--checker", "http").Must(t)
				n.StartGate(t)
				n.Healthcert(t, "issue").Must(t)
				n.Probe(t).Must(t)
				rig.Fails(t, nomad.As(rig.LoadIdentity(t, n.Identity)).Answers(policy.Health.Path())(), "tls:")
			}
		})
	}
}

func TestAVersion1RootSignsIdentitiesAndCRLs(t *testing.T) {
	modern := rig.NewCA(t)
	ca := asVersion1(t, modern)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, rig.NewCA(t).Key)
	rig.Must(t, err)
	csr, err := x509.ParseCertificateRequest(der)
	rig.Must(t, err)
	profile := policy.Profile{Name: rig.Name(t, "node-1", policy.Health), TTL: time.Hour}
	chain, err := local.Issuer{CertFile: ca.CertFile, KeyFile: ca.KeyFile}.Sign(t.Context(), csr, profile)
	rig.Must(t, err)
	_, err = policy.Verify(chain, ca.Pool(), time.Now())
	rig.Must(t, err)

	template := &x509.RevocationList{Number: big.NewInt(1)}
	list, err := x509.CreateRevocationList(rand.Reader, template, modern.Leaf(), ca.Key)
	rig.Must(t, err)
	_, err = revocation.VerifyCRL(list, ca.Chain)
	rig.Must(t, err)
	_, err = revocation.VerifyCRL(list, asVersion1(t, rig.NewCA(t)).Chain)
	rig.Fails(t, err, "known CA")
}

// Go verifies nothing under these. Nomad runs with one only if it is the agent's own certificate too.
func TestARootThatCannotSignNamesAWayThatWorks(t *testing.T) {
	for name, tweak := range map[string]rig.Tweak{
		"no basic constraints": func(c *x509.Certificate) { c.BasicConstraintsValid, c.IsCA = false, false },
		"no keyCertSign":       func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageDigitalSignature },
	} {
		t.Run(name, func(t *testing.T) {
			ca := rig.NewCA(t, tweak)
			request := delegate.Request{Scope: delegate.NodeScope(rig.Name(t, "node-1", policy.Health))}
			rig.Fails(t, delegate.Prove(ca.Pair, request, ca.Chain, time.Now()), "--node-ca")
		})
	}
	own := rig.Cert{}.Agent(t, "server.global.nomad")
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{CA: own, Cert: own}))
	n.Bootstrap(t, "--ca-key", own.KeyFile, "--checker", "haproxy").Exits(t, 1, "--node-ca")
	n.Bootstrap(t, "--node-ca", "--checker", "haproxy").Must(t)
	n.StartGate(t)
	n.Probe(t).Must(t)
}
