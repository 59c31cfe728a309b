package rig

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.step.sm/crypto/jose"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
)

// A StepCA is a real step-ca whose root is an agent CA.
type StepCA struct {
	*Process
	URL string
	CA  Cert
	// ServerName is the name in its certificate, if that is not the host of URL.
	ServerName string
}

// A Provisioner is one of step-ca's.
type Provisioner struct {
	Name string
	// Key makes it JWK. Without one it is X5C, for the agent CA's certificates.
	Key *ProvisionerKey
	// Template is its X.509 template, or "" for step-ca's own. Node goes in its templateData.
	Template, Node string
}

// A ProvisionerKey is the key of JWK provisioners.
type ProvisionerKey struct {
	Private      *jose.JSONWebKey
	PasswordFile string
	encrypted    string
}

// NewProvisionerKey makes a key and its password.
func NewProvisionerKey(t testing.TB) *ProvisionerKey {
	t.Helper()
	password := rand.Text()
	key, err := jose.GenerateJWK("EC", "P-256", "ES256", "sig", "", 0)
	Must(t, err)
	key.KeyID, err = jose.Thumbprint(key)
	Must(t, err)
	plain, err := json.Marshal(key)
	Must(t, err)
	// Far fewer rounds than step's, to keep tests quick.
	encrypter, err := jose.NewEncrypter(jose.DefaultEncAlgorithm, jose.Recipient{Algorithm: jose.PBES2_HS256_A128KW, Key: []byte(password), PBES2Count: 1000}, nil)
	Must(t, err)
	sealed, err := encrypter.Encrypt(plain)
	Must(t, err)
	encrypted, err := sealed.CompactSerialize()
	Must(t, err)
	return &ProvisionerKey{key, Write(t, filepath.Join(Dir(t), "password"), password+"\n"), encrypted}
}

// StepTemplate returns the generated template for a grant.
func StepTemplate(t testing.TB, g caconfig.Grant) string {
	t.Helper()
	text, err := g.StepTemplate()
	Must(t, err)
	return string(text)
}

// StepDelegate signs a delegate for the region "global" that can serve on loopback.
func (c Cert) StepDelegate(t testing.TB) Cert {
	t.Helper()
	scope, err := delegate.RegionScope("global")
	Must(t, err)
	// "healthcert delegate --serve" refuses this address, which agents' certificates have too.
	host := delegate.Host{Addr: netip.MustParseAddr("127.0.0.1")}
	pair, err := delegate.New(c.Pair, delegate.Request{Scope: scope, Serve: []delegate.Host{host}}, time.Now())
	Must(t, err)
	return Save(t, pair)
}

// StartStepCA starts a step-ca that signs with signer, which ca has signed.
func StartStepCA(t testing.TB, ca, signer Cert, provisioners ...Provisioner) *StepCA {
	t.Helper()
	var list []Fields
	for _, p := range provisioners {
		options := Fields{"template": p.Template}
		if p.Node != "" {
			options["templateData"] = Fields{"node": p.Node}
		}
		entry := Fields{"name": p.Name, "options": Fields{"x509": options}}
		if p.Key != nil {
			entry["type"], entry["key"], entry["encryptedKey"] = "JWK", p.Key.Private.Public(), p.Key.encrypted
		} else {
			entry["type"], entry["roots"] = "X5C", pemfile.EncodeCertificates(ca.Leaf())
		}
		list = append(list, entry)
	}
	dir, address := Dir(t), Addr(t)
	config := Write(t, filepath.Join(dir, "ca.json"), Fields{
		"root": ca.CertFile, "crt": signer.CertFile, "key": signer.KeyFile,
		"address": address, "dnsNames": []string{"127.0.0.1"},
		"db":        Fields{"type": "bbolt", "dataSource": filepath.Join(dir, "db")},
		"crl":       Fields{"enabled": true, "generateOnRevoke": true},
		"logger":    Fields{"format": "text"},
		"authority": Fields{"provisioners": list, "claims": Fields{"maxTLSCertDuration": "168h", "disableSmallstepExtensions": true}},
	}.JSON(t))
	s := &StepCA{URL: "https://" + address, CA: ca}
	s.Process = Command(Peer(t, "step-ca"), config).With("STEPPATH=" + dir).Start(t)
	s.Await(t, "step-ca answers", s.As(Cert{}).Answers("/health"))
	return s
}

// As returns a client with the given certificate, or none for the zero Cert.
func (s *StepCA) As(cert Cert) Client {
	config := TLSConfig(s.CA.Pool(), cert)
	config.ServerName = s.ServerName
	return Client{Base: s.URL, TLS: config}
}

// Revoked reports whether a certificate is on the server's revocation list.
func (s *StepCA) Revoked(t *testing.T, cert *x509.Certificate) bool {
	t.Helper()
	der, err := s.As(Cert{}).Get("/crl")
	Must(t, err)
	list, err := x509.ParseRevocationList([]byte(der))
	Must(t, err)
	return slices.ContainsFunc(list.RevokedCertificateEntries, func(e x509.RevocationListEntry) bool { return e.SerialNumber.Cmp(cert.SerialNumber) == 0 })
}
