package protocol

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"
)

// MaxRequest bounds a request's line and header.
const MaxRequest = 8 << 10

// Accept hands each connection to serve, in a goroutine of its own, until ln is
// closed. Any other error passes, as running out of files does, so it is reported and waited out.
func Accept(ln net.Listener, serve func(net.Conn), report func(error)) {
	for {
		conn, err := ln.Accept()
		switch {
		case err == nil:
			go serve(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			report(err)
			time.Sleep(time.Second)
		}
	}
}

// A Call is all that a server here learns of a request. Its header is parsed
// and dropped, and its body is never read.
type Call struct {
	Method string
	// Target is the path and query as they were sent, neither decoded nor cleaned.
	Target string
	// Last is true if the connection must close after the answer.
	Last bool
}

// ReadCall waits until idle for a request to begin, and then gives it timeout
// to arrive. net/http does the parsing. Its Server is left out, along with
// HTTP/2 and a goroutine for each request.
func (c *Conn) ReadCall(idle time.Time, timeout time.Duration) (Call, error) {
	c.limited.N = MaxRequest
	if err := c.SetReadDeadline(idle); err != nil {
		return Call{}, err
	}
	if _, err := c.reader.Peek(1); err != nil {
		return Call{}, err
	}
	if err := c.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return Call{}, err
	}
	r, err := http.ReadRequest(c.reader)
	if err != nil && c.limited.N == 0 {
		return Call{}, fmt.Errorf("%w: the request's header is over %d bytes", ErrTooLarge, MaxRequest)
	} else if err != nil {
		return Call{}, err
	}
	// An unread body must never be taken for the next request.
	last := r.Close || r.ContentLength != 0 || r.ProtoMajor != 1 || r.ProtoMinor != 1
	return Call{Method: r.Method, Target: r.RequestURI, Last: last}, nil
}

// An Answer is a whole response. Callers may share one, so it never changes.
type Answer struct {
	Status int
	// Result and ContentType are left out if empty. Neither may hold a line break.
	Result      Result
	ContentType string
	Body        []byte
}

// Text returns an answer of one line.
func Text(result Result, status int, text string) Answer {
	return Answer{status, result, "text/plain; charset=utf-8", []byte(text + "\n")}
}

// Answer answers a call.
func (c *Conn) Answer(call Call, a Answer, deadline time.Time) error {
	out := append(make([]byte, 0, 512), "HTTP/1.1 "...)
	out = append(append(strconv.AppendInt(out, int64(a.Status), 10), ' '), http.StatusText(a.Status)...)
	header := func(present bool, name, value string) {
		if present {
			out = append(append(append(append(out, "\r\n"...), name...), ": "...), value...)
		}
	}
	out = time.Now().UTC().AppendFormat(append(out, "\r\nDate: "...), http.TimeFormat)
	header(true, "Content-Length", strconv.Itoa(len(a.Body)))
	header(a.ContentType != "", "Content-Type", a.ContentType)
	header(a.Result != "", ResultHeader, string(a.Result))
	header(a.Status == http.StatusMethodNotAllowed, "Allow", "GET, HEAD")
	header(call.Last, "Connection", "close")
	out = append(out, "\r\n\r\n"...)

	body := a.Body
	if call.Method == http.MethodHead {
		body = nil
	} else if len(body) <= cap(out)-len(out) { // one TLS record, and one system call
		out, body = append(out, body...), nil
	}
	err := c.SetWriteDeadline(deadline)
	if err == nil {
		_, err = c.Write(out)
	}
	if err == nil && len(body) > 0 {
		_, err = c.Write(body)
	}
	return err
}
