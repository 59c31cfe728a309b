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

	"github.com/healthcert/healthcert/internal/network"
)

// ErrNotHTTP2 is returned if the server's first bytes are not an HTTP/2 SETTINGS frame.
var ErrNotHTTP2 = errors.New("it does not speak HTTP/2, which gRPC needs")

// maxFrame is the smallest limit on a frame's size that HTTP/2 allows.
const maxFrame = 16 << 10

// A Client makes calls on one connection, and never dials another.
type Client struct{ conn *http.ClientConn }

// NewClient starts HTTP/2 on an open connection, TLS or not, and waits for the
// server's first frame. It closes the connection on failure.
func NewClient(ctx context.Context, conn net.Conn) (*Client, error) {
	deadline, _ := ctx.Deadline()
	watched := &firstReadConn{Conn: conn, firstRead: make(chan error, 1)}
	useConn := func(context.Context, string, string) (net.Conn, error) {
		return watched, conn.SetDeadline(deadline)
	}
	transport := &http.Transport{
		DialContext:            useConn,
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxMessage,
		HTTP2:                  &http.HTTP2Config{MaxReadFrameSize: maxFrame},
	}
	transport.Protocols.SetUnencryptedHTTP2(true) // any TLS is already part of conn
	h2, err := transport.NewClientConn(context.Background(), "http", "connected:0")
	if err == nil {
		err = <-watched.firstRead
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

// A firstReadConn reports the result of its first read. A TLS 1.3 server's refusal of a
// client certificate arrives in that read, and net/http would hide the error.
type firstReadConn struct {
	net.Conn
	once      sync.Once
	firstRead chan error
}

func (c *firstReadConn) Read(p []byte) (n int, err error) {
	first := false
	c.once.Do(func() { first = true })
	if !first {
		return c.Conn.Read(p)
	}
	const typeOffset, settingsFrame = 3, 4
	n, err = io.ReadAtLeast(c.Conn, p, typeOffset+1)
	if err == nil && p[typeOffset] != settingsFrame {
		err = ErrNotHTTP2
	}
	c.firstRead <- err
	return n, err
}

// Write ignores the error of a connection that the server has closed, so that Read can
// report the server's reason.
func (c *firstReadConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if network.IsGone(err) {
		return len(p), nil
	}
	return n, err
}

// A Request is one Check call.
type Request struct {
	// Scheme is https if the connection uses TLS, and otherwise http.
	Scheme, Authority string
	Service           string
	Header            http.Header
	Gzip              bool
}

// Check asks for a service's status, within ctx's deadline. An answer other than OK is a *CallError.
func (c *Client) Check(ctx context.Context, r Request) (Status, error) {
	deadline, _ := ctx.Deadline()
	header := http.Header{}
	maps.Copy(header, r.Header)
	header.Set("Content-Type", contentType)
	header.Set("Te", "trailers")
	const maxTimeoutMillis = 99_999_999                           // gRPC allows eight digits
	millisLeft := max(time.Until(deadline).Milliseconds(), 0) + 1 // rounded up
	header.Set("Grpc-Timeout", fmt.Sprintf("%dm", min(millisLeft, maxTimeoutMillis)))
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
func (c *Client) Close() { _ = c.conn.Close() }
