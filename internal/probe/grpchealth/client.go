package grpchealth

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
)

// ErrNotHTTP2 is returned for a server that opens with anything else.
var ErrNotHTTP2 = errors.New("it does not speak HTTP/2, which gRPC needs")

// A Client makes calls on one connection, and never dials another.
type Client struct{ conn *http.ClientConn }

// NewClient starts HTTP/2 on an open connection, TLS or not, and waits for the
// server's first frame. It closes the connection on failure.
func NewClient(conn net.Conn, deadline time.Time) (*Client, error) {
	greeter := &greetedConn{Conn: conn, greeting: make(chan error, 1)}
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return greeter, conn.SetDeadline(deadline) },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxMessage,
		HTTP2:                  &http.HTTP2Config{MaxReadFrameSize: 16 << 10},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	h2, err := transport.NewClientConn(context.Background(), "http", "connected:0")
	if err == nil {
		err = <-greeter.greeting
	}
	if err == nil {
		err = conn.SetDeadline(time.Time{})
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &Client{h2}, nil
}

// A greetedConn reports how its first read went. That is where a TLS 1.3 server's
// refusal of a client certificate arrives, and net/http would not pass it on.
type greetedConn struct {
	net.Conn
	once     sync.Once
	greeting chan error
}

func (c *greetedConn) Read(p []byte) (n int, err error) {
	first := false
	if c.once.Do(func() { first = true }); !first {
		return c.Conn.Read(p)
	}
	const typeOffset, settingsFrame = 3, 4
	if n, err = io.ReadAtLeast(c.Conn, p, typeOffset+1); err == nil && p[typeOffset] != settingsFrame {
		err = ErrNotHTTP2
	}
	c.greeting <- err
	return n, err
}

// Write leaves it to Read to say why the server hung up.
func (c *greetedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if protocol.IsGone(err) {
		return len(p), nil
	}
	return n, err
}

// A Request is one Check call.
type Request struct {
	// Scheme is http or https, as the connection is.
	Scheme, Authority string
	Service           string
	Header            http.Header
	Gzip              bool
}

// Check asks for a service's status. An answer other than OK is a *CallError.
func (c *Client) Check(r Request, deadline time.Time) (Status, error) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	header := http.Header{}
	maps.Copy(header, r.Header)
	header.Set("Content-Type", contentType)
	header.Set("Te", "trailers")
	const mostDigits = 99_999_999
	header.Set("Grpc-Timeout", fmt.Sprintf("%dm", min(max(time.Until(deadline).Milliseconds(), 0)+1, mostDigits)))
	if r.Gzip {
		header.Set("Grpc-Encoding", "gzip")
		header.Set("Grpc-Accept-Encoding", "gzip")
	}
	request := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Scheme: r.Scheme, Host: r.Authority, Path: checkPath}, Header: header,
		Body: io.NopCloser(bytes.NewReader(frame(encodeRequest(r.Service), r.Gzip))),
	}
	response, err := c.conn.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return Unknown, err
	}
	defer response.Body.Close()
	body, err := readBounded(response.Body)
	if err != nil {
		return Unknown, err
	}
	if err := callError(response); err != nil {
		return Unknown, err
	}
	message, err := unframe(body)
	if err != nil {
		return Unknown, err
	}
	return decodeResponse(message)
}

// Close closes the connection.
func (c *Client) Close() error { return c.conn.Close() }
