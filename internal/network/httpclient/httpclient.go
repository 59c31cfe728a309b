// Package httpclient is net/http's transport as the gate, the probe and verify
// need it: one connection to one server, no proxy, no redirect, a bounded reply.
package httpclient

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"

	"github.com/healthcert/healthcert/internal/network"
)

const maxHeader = 64 << 10

// A Client keeps at most one connection.
type Client struct{ transport *http.Transport }

// New returns a client that connects with dial, which does any TLS handshake too.
// A dial outlives a request that gives up on it, and then serves the next one.
func New(dial func(context.Context) (net.Conn, error)) Client {
	return Client{&http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, err
			}
			return &askFirstConn{Conn: conn, asked: make(chan struct{})}, nil
		},
		MaxConnsPerHost:        1,
		MaxResponseHeaderBytes: maxHeader,
		DisableCompression:     true,
	}}
}

// A Reply is an answer with its body.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
	// Close is true if the server ends the connection after this reply.
	Close bool
}

// Do asks for a target, which is a path and a query, and reads the whole reply. The header must hold Host.
func (c Client) Do(ctx context.Context, method, target string, header http.Header, maxBody int64) (Reply, error) {
	response, err := c.Send(ctx, method, target, header)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	return Read(response, maxBody)
}

// Send is the first half of Do: it returns once the reply's header has come.
func (c Client) Send(ctx context.Context, method, target string, header http.Header) (*http.Response, error) {
	u, err := url.ParseRequestURI(target)
	if err != nil {
		return nil, err
	}
	u.Scheme, u.Host = "http", "dialled" // placeholders, since the dial function chooses the server and does any TLS
	request := &http.Request{Method: method, URL: u, Host: header.Get("Host"), Header: header}
	return c.transport.RoundTrip(request.WithContext(ctx))
}

// Read is the second half of Do. If the body is over maxBody or cut short, the reply so far comes with the error.
func Read(response *http.Response, maxBody int64) (reply Reply, err error) {
	reply = Reply{Status: response.StatusCode, Header: response.Header, Close: response.Close}
	if reply.Status == http.StatusSwitchingProtocols { // no deadline would bound the read
		return reply, nil
	}
	reply.Body, err = io.ReadAll(io.LimitReader(response.Body, maxBody+1))
	if int64(len(reply.Body)) > maxBody {
		err = fmt.Errorf("too large: the answer's body is over %d bytes", maxBody)
	}
	return reply, err
}

// Close drops the connection, or stops the dial. No request may be in flight.
func (c Client) Close() { c.transport.CloseIdleConnections() }

// An askFirstConn is for servers that answer before they are asked: Nomad with
// 429 at its connection limit, and any TLS 1.3 server that refuses a certificate.
// The transport would report either as a broken connection, which looks like a
// dead agent. So reads wait for the request, and a write to a closed peer
// succeeds, which leaves it to the read to find out why.
type askFirstConn struct {
	net.Conn
	once  sync.Once
	asked chan struct{}
}

func (c *askFirstConn) Read(p []byte) (int, error) {
	<-c.asked
	return c.Conn.Read(p)
}

func (c *askFirstConn) Write(p []byte) (int, error) {
	defer c.once.Do(func() { close(c.asked) })
	n, err := c.Conn.Write(p)
	if network.IsGone(err) {
		return len(p), nil
	}
	return n, err
}

func (c *askFirstConn) Close() error {
	c.once.Do(func() { close(c.asked) })
	return c.Conn.Close()
}
