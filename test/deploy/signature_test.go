//go:build system && linux

package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// signAs returns a Sigstore bundle for content, with a certificate such as Sigstore's CA gives a GitHub workflow.
func signAs(t *testing.T, ca rig.Cert, workflow, content string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	identity, err := url.Parse("https://github.com/healthcert/healthcert/.github/workflows/" + workflow)
	rig.Must(t, err)
	oidcIssuer := pkix.Extension{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte("https://token.actions.githubusercontent.com")}
	cert, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().Add(10 * time.Minute), URIs: []*url.URL{identity},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning}, ExtraExtensions: []pkix.Extension{oidcIssuer},
	}, ca.Leaf(), key.Public(), ca.Key)
	rig.Must(t, err)
	digest := sha256.Sum256([]byte(content))
	signature, err := ecdsa.SignASN1(rand.Reader, key, digest[:])
	rig.Must(t, err)
	return rig.Fields{
		"mediaType":            "application/vnd.dev.sigstore.bundle.v0.3+json",
		"verificationMaterial": rig.Fields{"certificate": rig.Fields{"rawBytes": cert}},
		"messageSignature":     rig.Fields{"messageDigest": rig.Fields{"algorithm": "SHA2_256", "digest": digest[:]}, "signature": signature},
	}.JSON(t)
}

func TestSystemADownloadCanBeChecked(t *testing.T) {
	ca, offline := rig.NomadCA(t), rig.NewLAN(t)
	rig.Peer(t, "cosign")
	page := rig.OpenPage(t, "install.md", ca)
	write := func(name, content string) string { return rig.Write(t, filepath.Join(page.Dir, name), content) }
	write("root.json", rig.Fields{
		"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
		"certificateAuthorities": []rig.Fields{{
			"certChain": rig.Fields{"certificates": []rig.Fields{{"rawBytes": ca.Leaf().Raw}}}, "validFor": rig.Fields{"start": ca.Leaf().NotBefore},
		}},
	}.JSON(t))
	check := offline.Inside(t, page.Command(t, "Check a download", "verify-blob", "verify-blob --trusted-root root.json --insecure-ignore-tlog --insecure-ignore-sct"))

	const deb, bundle, release = "healthcert_1.0.0_linux_amd64.deb", "checksums.txt.sigstore.json", "release.yml@refs/tags/v1.0.0"
	publish := func(content string) string {
		write(deb, content)
		return rig.Read(t, write("checksums.txt", rig.Command("sha256sum", deb).In(page.Dir).Must(t)))
	}
	sums := publish("the package")
	write(bundle, signAs(t, ca, "ci.yml@refs/heads/main", sums))
	check.Exits(t, 1, "expected SAN")
	write(bundle, signAs(t, ca, release, sums))
	check.Exits(t, 0, "Verified OK", deb+": OK")

	write(deb, "another package")
	check.Exits(t, 1, deb+": FAILED")
	publish("another package")
	rig.Lacks(t, check.Exits(t, 1).Output(), deb+": OK")
}
