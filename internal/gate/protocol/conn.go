package protocol

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"
)

const maxHeader = 64 << 10

// ErrTooLarge is wrapped by the error for a message past its limit.
var ErrTooLarge = errors.New("too large")

// A Conn makes or answers HTTP/1.1 requests, one at a time, on one connection.
// It knows no proxy, redirect or retry, and it starts no goroutine.
type Conn struct {
	net.Conn
	limited io.LimitedReader
	reader  *bufio.Reader
}

// NewConn wraps an open connection.
func NewConn(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, limited: io.LimitedReader{R: conn}}
	c.reader = bufio.NewReader(&c.limited)
	return c
}

// Dial connects, and shakes hands if config is not nil.
func Dial(network, address string, config *tls.Config, deadline time.Time) (*Conn, error) {
	conn, err := (&net.Dialer{Deadline: deadline, KeepAlive: -1}).Dial(network, address)
	if err != nil {
		return nil, err
	}
	if config == nil {
		return NewConn(conn), nil
	}
	return Handshake(conn, config, deadline)
}

// Handshake starts TLS on a connection, which it closes on failure.
func Handshake(conn net.Conn, config *tls.Config, deadline time.Time) (*Conn, error) {
	secure := tls.Client(conn, config)
	err := conn.SetDeadline(deadline)
	if err == nil {
		err = secure.Handshake()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return NewConn(secure), nil
}

// Request returns the bytes of a request with no body. The caller vouches that
// no argument holds a line break.
func Request(method, host, target, userAgent string) []byte {
	return []byte(method + " " + target + " HTTP/1.1\r\nHost: " + host + "\r\nUser-Agent: " + userAgent + "\r\n\r\n")
}

// A Reply is a whole answer.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
	// Close is true if the connection cannot be used again.
	Close bool
}

// Result returns the gate's label on the reply, or "" if it has none.
func (r Reply) Result() Result { return Result(r.Header.Get(ResultHeader)) }

// Do sends a request other than HEAD and reads the answer. After an error the
// connection is of no more use.
func (c *Conn) Do(request []byte, maxBody int64, deadline time.Time) (Reply, error) {
	response, err := c.send(request, deadline) //nolint:bodyclose // see readBody
	if err != nil {
		return Reply{}, err
	}
	body, err := c.readBody(response, maxBody)
	if err != nil {
		return Reply{}, err
	}
	return Reply{Status: response.StatusCode, Header: response.Header, Body: body, Close: response.Close}, nil
}

// Glance is Do for a caller that goes by the status. A body that is long, slow
// or cut short is no error: the reply holds what came of it.
func (c *Conn) Glance(request []byte, maxBody int64, deadline time.Time) (Reply, error) {
	response, err := c.send(request, deadline) //nolint:bodyclose // see readBody
	if err != nil {
		return Reply{}, err
	}
	_ = c.SetDeadline(time.Now().Add(100 * time.Millisecond)) // on failure, so does the read
	body, err := c.readBody(response, maxBody)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: body, Close: response.Close || err != nil}, nil
}

// send returns the final answer's header, past any such as 103 Early Hints.
func (c *Conn) send(request []byte, deadline time.Time) (*http.Response, error) {
	if err := c.SetDeadline(deadline); err != nil {
		return nil, err
	}
	// In TLS 1.3 a server refuses a client certificate after the client has
	// finished. The write may then fail, but the alert is still there to read.
	if _, err := c.Write(request); err != nil && !IsGone(err) {
		return nil, err
	}
	c.limited.N = maxHeader
	for {
		response, err := http.ReadResponse(c.reader, nil)
		if c.limited.N == 0 && err != nil {
			return nil, fmt.Errorf("%w: the answer's header is over %d bytes", ErrTooLarge, maxHeader)
		} else if err != nil || response.StatusCode >= http.StatusOK {
			return response, err
		}
	}
}

// readBody never calls Body.Close, which would read on to the end of an endless body.
func (c *Conn) readBody(response *http.Response, maxBody int64) ([]byte, error) {
	c.limited.N = 2*maxBody + maxHeader // room for chunk framing
	var body bytes.Buffer
	_, err := body.ReadFrom(io.LimitReader(response.Body, maxBody+1))
	if err == nil && int64(body.Len()) > maxBody {
		err = fmt.Errorf("%w: the answer's body is over %d bytes", ErrTooLarge, maxBody)
	}
	return body.Bytes(), err
}

// IsGone reports whether nothing listens at the address, or the peer hung up
// without a word.
func IsGone(err error) bool {
	for _, cause := range []error{
		io.EOF, io.ErrUnexpectedEOF, syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE, syscall.EHOSTUNREACH,
	} {
		if errors.Is(err, cause) {
			return true
		}
	}
	return false
}
