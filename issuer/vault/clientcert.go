package vault

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A clientCert is the certificate that a session presents when Vault asks for one in the TLS handshake.
// The zero value presents none. Its fields are atomic because handshakes run in the transport's goroutines.
type clientCert struct {
	current      atomic.Pointer[loadedCert]
	wasRequested atomic.Bool
}

type loadedCert struct {
	file string
	cert *tls.Certificate
}

// load reads the certificate that new connections will present.
func (c *clientCert) load(certFile, keyFile string) error {
	pair, err := pemfile.ReadPair(certFile, keyFile)
	if err != nil {
		return err
	}
	c.current.Store(&loadedCert{file: certFile, cert: pair.TLS()})
	return nil
}

// present is a tls.Config's GetClientCertificate. It offers the certificate even if the server names
// other CAs, so that the server's refusal gives the true reason.
func (c *clientCert) present(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	c.wasRequested.Store(true)
	if loaded := c.current.Load(); loaded != nil {
		return loaded.cert, nil
	}
	return &tls.Certificate{}, nil
}

// explainRefusal returns the error for a server that asked for a client certificate and then ended
// the handshake. It returns nil if err has another cause.
func (c *clientCert) explainRefusal(err error) error {
	alert, ok := errors.AsType[*net.OpError](err)
	if !ok || !network.IsAlert(alert) || !c.wasRequested.Load() {
		return nil
	}
	loaded := c.current.Load()
	if loaded == nil {
		return fmt.Errorf(`the server requires a client certificate (%w); set client_cert_file and client_key_file `+
			`in issuer "vault", or VAULT_CLIENT_CERT and VAULT_CLIENT_KEY`, alert.Err)
	}
	return fmt.Errorf("the server refused the client certificate in %s (%w); that must be valid now, "+
		"allow clientAuth, and come from a CA in the listener's tls_client_ca_file", loaded.file, alert.Err)
}
