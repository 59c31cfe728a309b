// Package consul is the few calls to a Consul agent that this module makes.
// Consul's own client would double healthprobe's start-up time, which every
// script check pays.
package consul

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	defaultAddress = "127.0.0.1:8500"
	timeout        = 5 * time.Second
	maxReply       = 64 << 20
)

// A Client talks to one Consul agent, through no proxy.
type Client struct {
	options Options
	base    string
	http    *http.Client
}

// New reads the TLS files. A token file is read for each request, so that it can be replaced.
func New(o Options) (*Client, error) {
	o.Address = cmp.Or(o.Address, defaultAddress)
	scheme, address, hasScheme := strings.Cut(o.Address, "://")
	if !hasScheme {
		scheme, address = "http", o.Address
	}
	transport := &http.Transport{}
	switch {
	case scheme == "unix":
		socket := address
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
		scheme, address = "http", "localhost"
	case scheme == "https" || scheme == "http" && o.TLS:
		config, err := o.tlsConfig()
		if err != nil {
			return nil, fmt.Errorf("TLS files for Consul: %w", err)
		}
		scheme, transport.TLSClientConfig = "https", config
	case scheme != "http":
		return nil, fmt.Errorf("Consul's address %q is not HOST:PORT or an http, https or unix URL", o.Address)
	}
	return &Client{options: o, base: scheme + "://" + strings.TrimSuffix(address, "/"), http: &http.Client{
		Transport: transport,
		Timeout:   timeout,
		// A redirect would carry the token to wherever it points.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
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

// Address returns where the client looks for Consul.
func (c *Client) Address() string { return c.options.Address }

// A StatusError is an answer other than 200.
type StatusError struct {
	Status int
	Text   string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("Consul answered %d %.200q", e.Status, e.Text)
}

func (c *Client) do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	token := c.options.Token
	if c.options.TokenFile != "" {
		if token, err = readfile.Secret(c.options.TokenFile); err != nil {
			return nil, err
		}
	}
	if token != "" {
		request.Header.Set("X-Consul-Token", token)
	}
	if user, password, _ := strings.Cut(c.options.Auth, ":"); user != "" {
		request.SetBasicAuth(user, password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err == nil && response.StatusCode != http.StatusOK {
		err = &StatusError{response.StatusCode, strings.TrimSpace(string(reply))}
	}
	return reply, err
}

func get[T any](ctx context.Context, c *Client, path string) (value T, err error) {
	reply, err := c.do(ctx, http.MethodGet, path, nil)
	if err == nil {
		if err = json.Unmarshal(reply, &value); err != nil {
			err = fmt.Errorf("the answer to %s is not Consul's JSON: %w", path, err)
		}
	}
	return value, err
}
