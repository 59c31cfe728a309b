package vault_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

const askForAClientCertificate = "requires a client certificate"

// clientCertificates uses the listener that requires one.
func (s server) clientCertificates(t *testing.T) {
	appRole, role := s.appRole(t, "mutual", conformance.Node, "pki")
	wrapped := appRole
	wrapped.SecretIDFile = secretFile(t, s.Wrap(t, role.Path+"/secret-id", nil))
	wrapped.UnwrapDir = rig.Dir(t)
	token := vault.Token{File: secretFile(t, s.Login(t, role))}
	client := s.ClientCA.Agent(t, "client")
	issuerWith := func(auth vault.Auth, cert rig.Cert) vault.Issuer {
		i := s.issuer(auth)
		i.Address, i.ClientCertFile, i.ClientKeyFile = s.MutualURL, cert.CertFile, cert.KeyFile
		return i
	}
	try := func(auth vault.Auth, cert rig.Cert) error { return s.try(t, issuerWith(auth, cert), conformance.Node) }

	for _, auth := range []vault.Auth{token, appRole, wrapped} {
		err := try(auth, rig.Cert{})
		rig.Fails(t, err, askForAClientCertificate, "client_cert_file", "VAULT_CLIENT_CERT")
		rig.Lacks(t, err.Error(), "unreachable")
		rig.Must(t, try(auth, client))
	}
	rig.Fails(t, try(vault.Token{}, client), "there is no token") // the certificate alone is no login

	stranger := rig.NewCA(t).Agent(t, "client")
	rig.Fails(t, try(token, stranger),
		"refused the client certificate in "+stranger.CertFile, "unknown certificate authority")
	rig.Fails(t, try(token, rig.Cert{CertFile: client.CertFile}), "go together")
	rig.Fails(t, try(token, rig.Cert{CertFile: client.CertFile, KeyFile: stranger.KeyFile}), "does not match")
	rig.Fails(t, try(token, rig.Cert{CertFile: "/no/such.pem", KeyFile: client.KeyFile}), "cannot read /no/such.pem")

	t.Run("replaced files count at the next call", func(t *testing.T) {
		expired := s.ClientCA.Agent(t, "client", func(c *x509.Certificate) {
			c.NotAfter = time.Now().Add(-time.Second)
		})
		i := issuerWith(token, expired)
		rig.Fails(t, s.try(t, i, conformance.Node), "expired certificate")
		rig.Write(t, expired.CertFile, rig.Read(t, client.CertFile))
		rig.Write(t, expired.KeyFile, rig.Read(t, client.KeyFile))
		rig.Must(t, s.try(t, i, conformance.Node))
	})
	t.Run("a cert login presents its own", func(t *testing.T) {
		s.EnableAuth(t, "cert", "mutual-cert")
		login := s.ClientCA.Agent(t, "login")
		s.Write(t, "auth/mutual-cert/certs/nodes", rig.Fields{
			"certificate": rig.Read(t, s.ClientCA.CertFile), "allowed_common_names": "login", "token_policies": "pki",
		})
		s.Bind(t, "mutual-cert", "login", conformance.Node)
		rig.Must(t, try(vault.Cert{Mount: "mutual-cert", CertFile: login.CertFile, KeyFile: login.KeyFile}, client))
	})
	t.Run("the issuer's ID does not depend on it", func(t *testing.T) {
		p := conformance.Profile(t, "health")
		rig.Equal(t, issuerWith(token, client).Describe(p).ID, issuerWith(token, rig.Cert{}).Describe(p).ID)
	})
}

// Under TLS 1.2 the server's alert says only "handshake failure".
func TestAMissingClientCertificateIsNamedUnderTLS12(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	try := func(config *tls.Config) error {
		proxy := httptest.NewUnstartedServer(http.NotFoundHandler())
		proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
		proxy.TLS = config
		proxy.TLS.Certificates = []tls.Certificate{*ca.Agent(t, "vault.test").TLS()}
		proxy.StartTLS()
		defer proxy.Close()
		return server{ca: ca}.try(t, vault.Issuer{Address: proxy.URL, CAFile: ca.CertFile}, conformance.Node)
	}
	err := try(&tls.Config{MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert})
	rig.Fails(t, err, askForAClientCertificate)

	err = try(&tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_CBC_SHA}})
	rig.Fails(t, err, "handshake failure")
	rig.Lacks(t, err.Error(), askForAClientCertificate)
}
