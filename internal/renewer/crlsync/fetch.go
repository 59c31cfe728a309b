package crlsync

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const fetchTimeout = 10 * time.Second

// fetch returns what a source publishes now.
func fetch(ctx context.Context, c *config.Config, source config.CRLSource) ([]byte, error) {
	if !source.IsURL() {
		return readfile.Bytes(string(source), crl.MaxSize)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(source), nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}
	if request.URL.Scheme == "https" { // the system's roots take memory
		transport.TLSClientConfig = &tls.Config{RootCAs: serverRoots(c), MinVersion: tls.VersionTLS12}
	}
	var data []byte
	err = network.NewFailover(transport).Try(ctx, func() error {
		if data, err = download(&http.Client{Transport: transport, Timeout: fetchTimeout}, request); err != nil {
			return network.ServerError{Err: err} // such as a sealed Vault, whose peers have the CRL too
		}
		return nil
	})
	return data, err
}

func download(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return nil, errors.New("the server's certificate is from an unknown CA; name that CA's file in SSL_CERT_FILE, in the renewer's environment")
	} else if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which the caller names
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s; see that the CRL is there, and that it can be read without a token", response.StatusCode, http.StatusText(response.StatusCode))
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, int64(crl.MaxSize)+1))
	if readfile.Limit(len(data)) > crl.MaxSize {
		return nil, fmt.Errorf("it is over the limit of %s", crl.MaxSize)
	} else if err != nil {
		return nil, fmt.Errorf("the CRL is cut off: %w", err)
	}
	return data, nil
}

// serverRoots returns the CAs under which a source may serve HTTPS: the system's, the agent CA, and the issuer's.
func serverRoots(c *config.Config) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	files := []string{c.Agent.CAFile, os.Getenv("VAULT_CACERT")}
	if v := c.Issuer.Vault; v != nil {
		files = append(files, v.CAFile)
	} else if s := c.Issuer.StepCA; s != nil {
		files = append(files, s.CAFile)
	}
	for _, cert := range certificatesIn(files...) {
		pool.AddCert(cert)
	}
	return pool
}

// knownSigners returns the CAs whose CRLs this node stores: those in its CA files and in signer_file, and those
// above its own identities. The error is that of signer_file; the other files have readers that report theirs.
func knownSigners(c *config.Config) (signers []*x509.Certificate, err error) {
	if path := c.Revocation.SignerFile; path != "" {
		signers, err = pemfile.Certificates(path)
	}
	files := []string{c.Agent.CAFile, c.IdentityCAFile, c.NodeCAFile}
	if l := c.Issuer.Local; l != nil {
		files = append(files, l.CertFile)
	}
	for _, id := range c.Identities {
		files = append(files, filepath.Join(id.Dir, identitydir.CertFile))
	}
	return append(signers, certificatesIn(files...)...), err
}

// certificatesIn returns the certificates in those of the files that can be read.
func certificatesIn(files ...string) (certs []*x509.Certificate) {
	for _, file := range files {
		if roots, err := pemfile.ReadRoots(file); err == nil {
			certs = append(certs, roots.Certs...)
		}
	}
	return certs
}
