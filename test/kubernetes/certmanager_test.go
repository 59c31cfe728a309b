package kubernetes_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// certManagerSpec has the fields of the example's Certificate and Issuer.
type certManagerSpec struct {
	IssuerRef  struct{ Name string }
	CommonName string
	URIs       []string
	Duration   string
	PrivateKey struct {
		Algorithm string
		Size      int
	}
	Vault struct {
		Path string
		Auth struct {
			Kubernetes struct {
				MountPath, Role   string
				ServiceAccountRef struct{ Name string }
			}
		}
	}
}

// applyCertManagerExample applies the example's built-in kinds, and returns the specs of cert-manager's own as one.
func (c cluster) applyCertManagerExample(t *testing.T) (spec certManagerSpec) {
	objects := json.NewDecoder(strings.NewReader(c.kubectl(t, "label", "--local", "--filename", manifest("cert-manager"), "--output=json", "test=1").Must(t)))
	for objects.More() {
		var object rig.Fields
		rig.Must(t, objects.Decode(&object))
		if object.Text(t, "apiVersion") == "cert-manager.io/v1" {
			rig.Must(t, json.Unmarshal([]byte(object.JSON(t)), &struct{ Spec *certManagerSpec }{&spec}))
		} else {
			c.apply(t, object).Must(t)
		}
	}
	return spec
}

// enableVaultLogin lets Vault review this cluster's service account tokens.
func (c cluster) enableVaultLogin(t *testing.T, v *rig.Vault) {
	c.kubectl(t, "create", "serviceaccount", "vault").Must(t)
	c.kubectl(t, "create", "clusterrolebinding", "vault", "--clusterrole=system:auth-delegator", "--serviceaccount=shop:vault").Must(t)
	v.EnableAuth(t, "kubernetes", "kubernetes")
	v.Write(t, "auth/kubernetes/config", rig.Fields{
		"kubernetes_host": c.URL, "kubernetes_ca_cert": rig.Read(t, c.CAFile), "disable_local_ca_jwt": true,
		"token_reviewer_jwt": strings.TrimSpace(c.kubectl(t, "create", "token", "vault").Must(t)),
	})
}

// actAsCertManager makes the requests that cert-manager 1.21 makes for the example, to a real API server and a real Vault.
func (c cluster) actAsCertManager(t *testing.T) {
	v, ca := rig.StartVault(t), rig.NewCA(t)
	c.enableVaultLogin(t, v)
	follow := func(name string, headings ...string) {
		page := rig.OpenPage(t, name, ca)
		page.Env = append(page.Env, v.Env()...)
		page.Replacements = []string{"https://vault.example.com:8200", v.URL, "vault-ca.pem", v.CAFile, "kubectl --namespace shop", render.Shell(c.kubectl(t).Args...)}
		page.Env = append(page.Env, c.kubectl(t).Env...)
		page.Follow(t, headings...)
	}
	follow("vault.md", "Give a mount a delegate", "Write the role and the policy")
	follow("kubernetes.md", "An identity from Vault", "An identity from cert-manager")
	renewers := c.kubectl(t, "create", "token", "orders", "--audience=vault").Must(t)
	rig.Contains(t, v.Write(t, "auth/kubernetes/login", rig.Fields{"role": "orders", "jwt": strings.TrimSpace(renewers)}).Auth.JSON(t), `"healthcert"`)
	spec := c.applyCertManagerExample(t)

	login := spec.Vault.Auth.Kubernetes
	jwt := c.kubectl(t, "create", "token", login.ServiceAccountRef.Name, "--audience=vault://shop/"+spec.IssuerRef.Name, "--as=system:serviceaccount:cert-manager:cert-manager").Must(t)
	token := v.Write(t, strings.TrimPrefix(login.MountPath, "/v1/")+"/login", rig.Fields{"role": login.Role, "jwt": strings.TrimSpace(jwt)}).Auth.Text(t, "client_token")

	rig.Equal(t, spec.PrivateKey.Algorithm == "ECDSA" && spec.PrivateKey.Size == 256, true)
	key, err := pemfile.NewKey()
	rig.Must(t, err)
	ttl, err := time.ParseDuration(spec.Duration)
	rig.Must(t, err)
	sign := func(uri string, dnsNames ...string) (string, error) {
		parsed, err := url.Parse(uri)
		rig.Must(t, err)
		csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: spec.CommonName}, URIs: []*url.URL{parsed}, DNSNames: dnsNames}, key)
		rig.Must(t, err)
		return v.As(token).OK(http.MethodPost, "/v1/"+spec.Vault.Path, rig.Fields{
			"common_name": spec.CommonName, "alt_names": strings.Join(dnsNames, ","), "ip_sans": "", "uri_sans": uri, "ttl": ttl.String(),
			"csr": string(pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeRequest, Bytes: csr})), "exclude_cn_from_sans": "true",
		}.JSON(t))
	}
	_, err = sign(spec.URIs[0], "orders.shop.svc")
	rig.Fails(t, err, "permission denied")
	_, err = sign(rig.Name(t, "payments.shop", policy.Health).String())
	rig.Fails(t, err, "not valid for this role")
	text, err := sign(spec.URIs[0])
	rig.Must(t, err)

	var reply struct {
		Data struct {
			Certificate string
			CAChain     []string `json:"ca_chain"`
		}
	}
	rig.Must(t, json.Unmarshal([]byte(text), &reply))
	certs, err := pemfile.ParseCertificates([]byte(reply.Data.Certificate + "\n" + strings.Join(reply.Data.CAChain, "\n")))
	rig.Must(t, err)
	// cert-manager writes the last certificate of the chain to ca.crt.
	chain, caCert := certs[:len(certs)-1], certs[len(certs)-1]
	rig.Equal(t, caCert.Equal(ca.Leaf()), true)
	_, err = policy.Profile{Name: rig.Name(t, "orders.shop", policy.Health), TTL: ttl}.Check(chain, key.Public(), ca.Pool(), time.Now())
	rig.Must(t, err)
}
