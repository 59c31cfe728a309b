package rig

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// A Client makes each HTTP request on a new connection.
type Client struct {
	// Base goes in front of every path.
	Base   string
	Header http.Header
	TLS    *tls.Config
	// From is the host that connects.
	From Host
}

// TLSConfig trusts roots and presents cert, unless that is the zero Cert.
func TLSConfig(roots *x509.CertPool, cert Cert) *tls.Config {
	config := &tls.Config{RootCAs: roots, ServerName: "localhost"}
	if cert.Key != nil {
		config.GetClientCertificate = cert.Present()
	}
	return config
}

// A Response is an HTTP response with its body read.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Do makes a request. No HTTP status counts as an error.
func (c Client) Do(method, path, body string) (Response, error) {
	request, err := http.NewRequest(method, c.Base+path, strings.NewReader(body))
	if err != nil {
		return Response{}, err
	}
	if c.Header != nil {
		request.Header = c.Header
	}
	client := http.Client{
		Transport:     &http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true, DialContext: c.From.Dial},
		Timeout:       30 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, string(data)}, err
}

// OK makes a request and returns the body if the status is 2xx.
func (c Client) OK(method, path, body string) (string, error) {
	r, err := c.Do(method, path, body)
	if err == nil && r.Status/100 != 2 {
		err = fmt.Errorf("%s %s: %d %s", method, path, r.Status, r.Body)
	}
	return r.Body, err
}

// Get calls OK with the GET method.
func (c Client) Get(path string) (string, error) { return c.OK(http.MethodGet, path, "") }

// Answers returns a check that a GET of the path succeeds and its body holds every part.
func (c Client) Answers(path string, parts ...string) func() error {
	return func() error {
		body, err := c.Get(path)
		for _, part := range parts {
			if err == nil && !strings.Contains(body, part) {
				err = fmt.Errorf("%q is not in:\n%s", part, body)
			}
		}
		return err
	}
}
