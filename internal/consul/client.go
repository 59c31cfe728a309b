// Package consul is what healthcert and healthprobe ask of a Consul agent, through
// Consul's own client. Its settings come from Options alone.
package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// DefaultAddress is where Consul's API is unless Options say otherwise.
const DefaultAddress = "127.0.0.1:8500"

const (
	timeout  = 5 * time.Second
	maxReply = 64 << 20
	// maxRefusal bounds the part of a refusal that goes into its error.
	maxRefusal = 200
)

// A Client talks to one Consul agent, through no proxy.
type Client struct {
	api       *api.Client
	transport *transport
	// config holds the address and the HTTP client, for a route that api has no call for.
	config *api.Config
}

// New reads the TLS files. A token file is read for each request, so that it can be replaced.
func New(o Options) (*Client, error) {
	o.Address = cmp.Or(o.Address, DefaultAddress)
	scheme, address, hasScheme := strings.Cut(o.Address, "://")
	if !hasScheme {
		scheme, address = "http", o.Address
	}
	t := &transport{options: o}
	switch scheme {
	case "unix":
		socket := address
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
		scheme, address = "http", "localhost"
	case "http", "https":
		t.DialContext = t.dialTCP
	default:
		return nil, fmt.Errorf("Consul's address %q is not HOST:PORT or an http, https or unix URL", o.Address)
	}
	if o.IsSecure() {
		config, err := o.tlsConfig()
		if err != nil {
			return nil, fmt.Errorf("TLS files for Consul: %w", err)
		}
		if strings.HasPrefix(o.Address, "unix://") && o.ServerName == "" && !o.SkipVerify {
			acceptSocketNames(config)
		}
		scheme, t.TLSClientConfig = "https", config
	}
	config := &api.Config{
		Address: scheme + "://" + strings.TrimSuffix(address, "/"),
		Scheme:  scheme,
		Token:   "set by the transport", // with none, the library would open the environment's token file
		HttpClient: &http.Client{
			Transport: t,
			Timeout:   timeout,
			// A redirect would carry the token to wherever it points.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Client{client, t, config}, nil
}

func (o Options) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: o.ServerName, InsecureSkipVerify: o.SkipVerify} //nolint:gosec // the operator's own setting
	caFiles := []string{o.CAFile}
	if o.CAFile == "" {
		caFiles = nil
	}
	if o.CAFile == "" && o.CAPath != "" {
		entries, err := os.ReadDir(o.CAPath)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			caFiles = append(caFiles, filepath.Join(o.CAPath, entry.Name()))
		}
	}
	var all pemfile.Roots
	for _, file := range caFiles {
		roots, err := pemfile.ReadRoots(file)
		if err != nil {
			return nil, err
		}
		all.Certs = append(all.Certs, roots.Certs...)
	}
	if o.CAFile != "" || o.CAPath != "" {
		config.RootCAs = all.Pool()
	} else {
		config.RootCAs = o.systemRoots()
	}
	if o.CertFile != "" {
		pair, err := pemfile.ReadPair(o.CertFile, cmp.Or(o.KeyFile, o.CertFile))
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = pair.Present()
	}
	return config, nil
}

// systemRoots returns the system's CAs, with those of SystemCAFile and SystemCADir. As
// Go does for those variables, it passes over a file that it cannot read.
func (o Options) systemRoots() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	files := []string{o.SystemCAFile}
	for _, dir := range filepath.SplitList(o.SystemCADir) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	for _, file := range files {
		roots, _ := pemfile.ReadRoots(file)
		for _, cert := range roots.Certs {
			pool.AddCert(cert)
		}
	}
	return pool
}

// acceptSocketNames has config accept a certificate for "localhost", or for
// "unix", which Nomad takes for the host name in a unix:// address.
func acceptSocketNames(config *tls.Config) {
	config.InsecureSkipVerify = true // crypto/tls can check only one name, so VerifyConnection does it all
	config.VerifyConnection = func(state tls.ConnectionState) error {
		leaf, name := state.PeerCertificates[0], "unix"
		if leaf.VerifyHostname(name) != nil {
			name = "localhost"
		}
		_, err := leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: config.RootCAs, Intermediates: pemfile.Pool(state.PeerCertificates[1:]...)})
		return err
	}
}

// Address returns where the client looks for Consul.
func (c *Client) Address() string { return c.transport.options.Address }

// SeenAs returns the address from which this host last connected to a
// Consul on another host. It returns "" if Consul seems to be on this host.
func (c *Client) SeenAs() string { return *cmp.Or(c.transport.seenAs.Load(), new("")) }

// Close drops the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// StatusOf returns the HTTP status with which Consul refused a request, or 0 for any other error.
func StatusOf(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// IsDown reports whether a request failed because nothing accepts connections at Consul's address.
func IsDown(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

// IsSlow reports whether Consul took the connection, but did not answer the request in time.
func IsSlow(err error) bool { return network.IsTimeout(err) && !IsDown(err) }

// transport gives each request the credentials in options and nothing from the
// environment, and bounds each reply.
type transport struct {
	http.Transport
	options Options
	// seenAs is what Client.SeenAs returns.
	seenAs atomic.Pointer[string]
}

func (t *transport) dialTCP(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	ours, theirs := conn.LocalAddr().(*net.TCPAddr).IP, conn.RemoteAddr().(*net.TCPAddr).IP
	if ours.Equal(theirs) || theirs.IsLoopback() {
		t.seenAs.Store(nil)
	} else {
		t.seenAs.Store(new(ours.String()))
	}
	return conn, nil
}

func (t *transport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	token, err := t.options.CurrentToken()
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	if request.Header.Set("X-Consul-Token", token); token == "" {
		request.Header.Del("X-Consul-Token")
	}
	if user, password, _ := strings.Cut(t.options.Auth, ":"); user != "" {
		request.SetBasicAuth(user, password)
	}
	query := request.URL.Query()
	for parameter, value := range map[string]string{"ns": t.options.Namespace, "partition": t.options.Partition} {
		query.Del(parameter)
		if value != "" {
			query.Set(parameter, value)
		}
	}
	request.URL.RawQuery = query.Encode()
	if response, err = t.Transport.RoundTrip(request); err != nil {
		return nil, err
	}
	limit := int64(maxReply)
	if response.StatusCode != http.StatusOK {
		limit = maxRefusal
	}
	response.Body = http.MaxBytesReader(nil, response.Body, limit)
	return response, nil
}

// Use calls do with a new client, and closes that afterwards. The token file is read
// first, so that a fault in it is not taken for a failure to reach Consul.
func (o Options) Use(do func(*Client) error) (err error) {
	if o.Token, err = o.CurrentToken(); err != nil {
		return err
	}
	o.TokenFile = ""
	client, err := New(o)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Explain(context.Background(), do(client))
}
