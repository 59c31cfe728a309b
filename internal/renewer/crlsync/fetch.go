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
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

const (
	fetchTimeout = 10 * time.Second
	maxHeader    = 64 << 10
)

// fetch returns what a source publishes now.
func fetch(ctx context.Context, c *config.Config, source config.CRLSource) ([]byte, error) {
	if !source.IsURL() {
		return readfile.Bytes(string(source), revocation.MaxCRLSize)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, string(source), nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: maxHeader,
	}
	if request.URL.Scheme == "https" { // load the system's roots only if they are needed, since they take memory
		transport.TLSClientConfig = &tls.Config{RootCAs: serverRoots(c), MinVersion: tls.VersionTLS12}
	}
	if certFile, keyFile := c.VaultClientCert(); certFile != "" && c.IsVault(request.URL) {
		pair, err := pemfile.ReadPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("the client certificate for Vault: %w", err)
		}
		transport.TLSClientConfig.GetClientCertificate = pair.Present()
	}
	client := &http.Client{Transport: transport, Timeout: fetchTimeout}
	var data []byte
	err = network.NewFailover(transport).Try(ctx, func() error {
		data, err = download(client, request)
		if err != nil {
			// Any failure is worth trying the next server: if one Vault is sealed, its peers have the CRL too.
			return network.ServerError{Err: err}
		}
		return nil
	})
	return data, err
}

func download(client *http.Client, request *http.Request) ([]byte, error) {
	response, err := client.Do(request)
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return nil, errors.New("the server's certificate is from an unknown CA; " +
			"name that CA's file in SSL_CERT_FILE, which goes in /etc/healthcert/issuer.env " +
			"if the packaged units run this config, and otherwise in this shell and the renewer's environment")
	}
	if network.IsAlert(err) {
		return nil, fmt.Errorf("the server ended the handshake, as one does that requires a client certificate: %w; "+
			"only the Vault of the issuer block or of VAULT_ADDR gets one, from client_cert_file or VAULT_CLIENT_CERT",
			errors.Unwrap(err))
	}
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which the caller names
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s; "+
			"see that the CRL is there, and that it can be read without a token",
			response.StatusCode, http.StatusText(response.StatusCode))
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, int64(revocation.MaxCRLSize)+1))
	if readfile.Limit(len(data)) > revocation.MaxCRLSize {
		return nil, fmt.Errorf("it is over the limit of %s", revocation.MaxCRLSize)
	}
	if err != nil {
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
