package stepca_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.step.sm/crypto/jose"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/issuer/stepca"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// A server is a real step-ca whose JWK provisioners share one key.
type server struct {
	*rig.StepCA
	key *rig.ProvisionerKey
}

func (s server) jwk(provisioner string) stepca.Issuer {
	return stepca.Issuer{URL: s.URL, CAFile: s.CA.CertFile, Provisioner: provisioner, PasswordFile: s.key.PasswordFile}
}

func (s server) x5c(provisioner string, cert rig.Cert) stepca.Issuer {
	return stepca.Issuer{URL: s.URL + "/", CAFile: s.CA.CertFile, Provisioner: provisioner, CertFile: cert.CertFile, KeyFile: cert.KeyFile}
}

// agent signs a client's certificate that also has the given DNS names.
func (s server) agent(t *testing.T, names ...string) rig.Cert {
	t.Helper()
	return s.CA.Agent(t, "client.global.nomad", func(c *x509.Certificate) {
		c.DNSNames, c.NotAfter = append(c.DNSNames, names...), time.Now().AddDate(0, 1, 0)
	})
}

func (s server) try(t *testing.T, i stepca.Issuer, node string) error {
	t.Helper()
	_, err := conformance.Subject{Issuer: i, CA: s.CA}.Try(t, policy.Profile{Name: rig.Name(t, node, policy.Health), TTL: time.Hour})
	return err
}

func template(t *testing.T, binding caconfig.Binding) string {
	t.Helper()
	g := rig.Grant(t, policy.Health, policy.Metrics, policy.JWKS)
	g.Binding = binding
	return rig.StepTemplate(t, g)
}

func newYearLongCA(t *testing.T) rig.Cert {
	t.Helper()
	return rig.NewCA(t, func(c *x509.Certificate) { c.NotAfter = time.Now().AddDate(1, 0, 0) })
}

func TestRealStepCA(t *testing.T) {
	t.Parallel()
	ca, key, standard := newYearLongCA(t), rig.NewProvisionerKey(t), template(t, caconfig.FromCredential)
	provisioners := []rig.Provisioner{
		{Name: "jwk", Key: key, Template: standard, Node: "Node-1"},
		{Name: "jwk without node", Key: key, Template: standard},
		{Name: "jwk fixed", Key: key, Template: template(t, caconfig.OneNode), Node: "node-2"},
		{Name: "jwk any", Key: key, Template: template(t, caconfig.AnyNode)},
		{Name: "no template", Key: key},
		{Name: "broad", Key: key, Template: strings.Replace(standard, `"keyUsage"`, `"extKeyUsage": ["clientAuth"], "keyUsage"`, 1), Node: "node-1"},
		{Name: "x5c", Template: standard},
		{Name: "x5c for/node-1", Template: standard, Node: "node-1"},
		{Name: "x5c-any", Template: template(t, caconfig.AnyNode)},
	}
	for n := range 120 {
		provisioners = append(provisioners, rig.Provisioner{Name: fmt.Sprint("fleet-", n), Key: key, Template: standard, Node: "node-1"})
	}
	s := server{rig.StartStepCA(t, ca, ca.StepDelegate(t), provisioners...), key}
	for name, test := range map[string]func(*testing.T){
		"conformance with JWK": func(t *testing.T) {
			conformance.Run(t, conformance.Subject{Issuer: s.jwk("jwk"), CA: ca, Revoked: s.Revoked})
		},
		"conformance with X5C": func(t *testing.T) {
			conformance.Run(t, conformance.Subject{Issuer: s.x5c("x5c", s.agent(t, "node-1.global.nomad")), CA: ca, Revoked: s.Revoked})
		},
		"a provisioner on a later page": func(t *testing.T) { rig.Must(t, s.try(t, s.jwk("fleet-119"), "node-1")) },
		"bindings":                      s.bindings,
		"a broad template is refused":   s.refusesBroadTemplate,
		"wrong settings":                s.explainsWrongSettings,
		"a path in the URL is kept":     s.keepsURLPath,
		"no redirect and no retry":      s.sendsTokenOnce,
		"a token is for one request":    s.tiesTokenToRequest,
		"X5C certificates":              s.x5cCertificates,
		"the renew route is refused":    s.refusesRenewRoute,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (s server) bindings(t *testing.T) {
	stock, named := s.agent(t), s.agent(t, "Node-2.global.nomad")
	for name, c := range map[string]struct {
		issuer  stepca.Issuer
		granted string
	}{
		"JWK with a node":                      {s.jwk("jwk"), "node-1"},
		"JWK with none":                        {s.jwk("jwk without node"), ""},
		"JWK with --node":                      {s.jwk("jwk fixed"), "node-1"},
		"JWK with --any-node":                  {s.jwk("jwk any"), "node-1 node-2 client"},
		"X5C, named":                           {s.x5c("x5c", named), "node-2"},
		"X5C, named, at another's provisioner": {s.x5c("x5c for/node-1", named), ""},
		"X5C, named, with --any-node":          {s.x5c("x5c-any", named), "node-2"},
		"X5C, stock":                           {s.x5c("x5c", stock), ""},
		"X5C, stock, with a node":              {s.x5c("x5c for/node-1", stock), "node-1"},
		"X5C, stock, with --any-node":          {s.x5c("x5c-any", stock), "node-1 node-2 client"},
	} {
		t.Run(name, func(t *testing.T) {
			var granted []string
			for _, node := range []string{"node-1", "node-2", "client"} {
				if err := s.try(t, c.issuer, node); err == nil {
					granted = append(granted, node)
				} else {
					rig.Fails(t, err, "refused", "healthcert config step-template")
				}
			}
			rig.Equal(t, strings.Join(granted, " "), c.granted)
		})
	}
}

func (s server) refusesBroadTemplate(t *testing.T) {
	r := &renew.Renewer{Name: "consul", Profile: conformance.Profile(t, policy.Health), Issuer: s.jwk("jwk"), CAFile: s.CA.CertFile, Dir: rig.Dir(t)}
	rig.Must(t, r.Issue(t.Context()))
	before := rig.Read(t, filepath.Join(r.Dir, "combined.pem"))
	for provisioner, difference := range map[string]string{"no template": "serverAuth and clientAuth", "broad": "clientAuth and the healthcert OID"} {
		r.Issuer = s.jwk(provisioner)
		rig.Fails(t, r.Issue(t.Context()), "step-ca provisioner "+provisioner, difference, "nothing was written", "healthcert config step-template")
		rig.Equal(t, rig.Read(t, filepath.Join(r.Dir, "combined.pem")), before)
	}
}

func (s server) explainsWrongSettings(t *testing.T) {
	fromOtherCA := rig.NewCA(t).Agent(t, "client.global.nomad")
	for want, change := range map[string]func(*stepca.Issuer){
		`no provisioner "other"`:                   func(i *stepca.Issuer) { i.Provisioner = "other" },
		"is of type X5C":                           func(i *stepca.Issuer) { i.Provisioner = "x5c" },
		"does not open the key":                    func(i *stepca.Issuer) { i.PasswordFile = rig.NewProvisionerKey(t).PasswordFile },
		"cannot read /no/such":                     func(i *stepca.Issuer) { i.PasswordFile = "/no/such" },
		"there is no credential":                   func(i *stepca.Issuer) { i.PasswordFile = "" },
		"the server is not trusted":                func(i *stepca.Issuer) { i.CAFile = rig.NewCA(t).CertFile },
		"starts with https://":                     func(i *stepca.Issuer) { i.URL = strings.Replace(i.URL, "https", "http", 1) },
		"unreachable":                              func(i *stepca.Issuer) { i.URL = "https://" + rig.Addr(t) },
		`the provisioner "x5c" exists and accepts`: func(i *stepca.Issuer) { *i = s.x5c("x5c", fromOtherCA) },
	} {
		i := s.jwk("jwk")
		change(&i)
		rig.Fails(t, s.try(t, i, conformance.Node), want)
	}
	p := conformance.Profile(t, policy.Health)
	subject := conformance.Subject{Issuer: s.jwk("jwk"), CA: s.CA}
	subject.Sign(t, p)
	p.TTL = 200 * time.Hour
	_, err := subject.Try(t, p)
	rig.Fails(t, err, "more than the authorized maximum", "allow a lifetime of 200h")
}

func (s server) x5cCertificates(t *testing.T) {
	p := conformance.Profile(t, policy.Health)
	expiringIn := func(left time.Duration) stepca.Issuer {
		return s.x5c("x5c-any", s.CA.Agent(t, "client.global.nomad", func(c *x509.Certificate) {
			c.NotBefore, c.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(left)
		}))
	}
	leaf := conformance.Subject{Issuer: expiringIn(30 * time.Minute), CA: s.CA}.Sign(t, p)
	rig.Equal(t, time.Until(leaf.NotAfter) < 30*time.Minute, true)
	rig.Fails(t, s.try(t, expiringIn(-time.Minute), conformance.Node), "expired at")
	rig.Fails(t, s.try(t, s.x5c("x5c-any", s.CA.Identity(t, p.Name)), conformance.Node), "denied")

	intermediate := s.CA.Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) { c.Subject.CommonName = "intermediate" })
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Must(t, err)
	_, edKey, err := ed25519.GenerateKey(rand.Reader)
	rig.Must(t, err)
	p384, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	rig.Must(t, err)
	for _, key := range []crypto.Signer{rsaKey, edKey, p384} {
		der, err := x509.CreateCertificate(rand.Reader, pemfile.AgentTemplate("client.global.nomad"), intermediate.Leaf(), key.Public(), intermediate.Key)
		rig.Must(t, err)
		cert, err := x509.ParseCertificate(der)
		rig.Must(t, err)
		agent := rig.Save(t, pemfile.Pair{Chain: []*x509.Certificate{cert, intermediate.Leaf()}, Key: key})
		rig.Must(t, s.try(t, s.x5c("x5c-any", agent), conformance.Node))
	}
}

// refusesRenewRoute tests /renew, at which step-ca would reissue any client certificate that chains to its root.
func (s server) refusesRenewRoute(t *testing.T) {
	_, err := s.As(s.agent(t)).OK(http.MethodPost, "/1.0/renew", "")
	rig.Fails(t, err, "403", "not permitted")
	_, err = s.As(s.CA.Identity(t, conformance.Profile(t, policy.Health).Name)).OK(http.MethodPost, "/1.0/renew", "")
	rig.Fails(t, err, "tls: bad certificate")
}

// TestACredentialIsConfined makes its own tokens with a node's key, at a step-ca
// whose intermediate has no limits, so that only the provisioner can refuse a request.
func TestACredentialIsConfined(t *testing.T) {
	t.Parallel()
	ca, key := newYearLongCA(t), rig.NewProvisionerKey(t)
	unlimited := ca.Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) { c.Subject.CommonName = "intermediate" })
	s := rig.StartStepCA(t, ca, unlimited, rig.Provisioner{Name: "jwk", Key: key, Template: rig.StepTemplate(t, rig.Grant(t, policy.Health)), Node: conformance.Node})
	signer, err := jose.NewSigner(jose.SigningKey{Key: key.Private.Key}, new(jose.SignerOptions).WithHeader("kid", key.Private.KeyID))
	rig.Must(t, err)
	p, other := conformance.Profile(t, policy.Health), rig.Name(t, "node-2", policy.Health)
	uris := func(names ...policy.Name) func(*x509.CertificateRequest) {
		return func(r *x509.CertificateRequest) {
			r.URIs = nil
			for _, name := range names {
				r.URIs = append(r.URIs, name.URL())
			}
		}
	}

	for name, c := range map[string]struct {
		request func(*x509.CertificateRequest)
		fields  rig.Fields
		// refusal is part of step-ca's error, or "" if step-ca must sign exactly the profile.
		refusal string
	}{
		"control":              {},
		"another node":         {request: uris(other), refusal: "only for the node node-1"},
		"another node as well": {request: uris(p.Name, other), refusal: "signs only"},
		"another role":         {request: uris(rig.Name(t, conformance.Node, policy.Metrics)), refusal: "signs only"},
		"a node in user data":  {request: uris(other), fields: rig.Fields{"templateData": rig.Fields{"node": "node-2"}}, refusal: "only for the node node-1"},
		"a DNS name as well":   {request: func(r *x509.CertificateRequest) { r.DNSNames = []string{"server.global.nomad"} }, refusal: "signs only"},
		"a DNS name alone": {
			request: func(r *x509.CertificateRequest) { r.DNSNames, r.URIs = []string{"server.global.nomad"}, []*url.URL{} }, refusal: "signs only",
		},
		"a host as common name": {request: func(r *x509.CertificateRequest) { r.Subject.CommonName = "server.global.nomad" }},
		"clientAuth":            {request: conformance.WithClientAuth, fields: rig.Fields{"templateData": rig.Fields{"extKeyUsage": []string{"clientAuth"}}}},
		"a longer life":         {fields: rig.Fields{"notAfter": "169h"}, refusal: "more than the authorized maximum"},
	} {
		t.Run(name, func(t *testing.T) {
			csr, key := conformance.Request(t, p, c.request)
			names := csr.DNSNames
			for _, uri := range csr.URIs {
				names = append(names, uri.String())
			}
			token, err := jose.Signed(signer).Claims(map[string]any{
				"iss": "jwk", "aud": s.URL + "/1.0/sign", "jti": rand.Text(), "exp": time.Now().Add(time.Minute).Unix(),
				"sub": csr.Subject.CommonName, "sans": names,
			}).CompactSerialize()
			rig.Must(t, err)
			body := rig.Fields{"csr": cahttp.RequestPEM(csr), "ott": token, "notAfter": "1h"}
			maps.Copy(body, c.fields)
			text, err := s.As(rig.Cert{}).OK(http.MethodPost, "/1.0/sign", body.JSON(t))
			if c.refusal != "" {
				rig.Fails(t, err, c.refusal)
				return
			}
			rig.Must(t, err)
			var reply rig.Fields
			rig.Must(t, json.Unmarshal([]byte(text), &reply))
			chain, err := cahttp.Chain(reply.Text(t, "crt"), []string{reply.Text(t, "ca")})
			rig.Must(t, err)
			_, err = p.Check(chain, key.Public(), ca.Pool(), time.Now())
			rig.Must(t, err)
		})
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	agent := rig.NewCA(t).Agent(t, "client.global.nomad")
	conformance.Faults(t, conformance.Remote{
		New: func(address, caFile string) issuer.Issuer {
			return stepca.Issuer{URL: address, CAFile: caFile, Provisioner: "x5c", CertFile: agent.CertFile, KeyFile: agent.KeyFile}
		},
		Secret: func(body []byte) string {
			var request struct{ OTT string }
			_ = json.Unmarshal(body, &request) // without a token, the test fails further on
			return request.OTT
		},
		Failure: func(message string) rig.Fields { return rig.Fields{"message": message} },
		Denied:  http.StatusUnauthorized,
	})
}
