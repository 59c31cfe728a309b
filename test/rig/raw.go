package rig

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
)

// A RawConn sends requests byte for byte, also those that no HTTP client would send.
type RawConn struct {
	net.Conn
	reader *bufio.Reader
}

// DialRaw connects, with TLS unless config is nil.
func DialRaw(address network.Address, config *tls.Config) (*RawConn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := network.Dial(ctx, address, config)
	if err != nil {
		return nil, err
	}
	return &RawConn{conn, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(Patience))
}

// RawRequest returns a request with no body.
func RawRequest(method, target, userAgent string) []byte {
	return []byte(method + " " + target + " HTTP/1.1\r\nHost: localhost\r\nUser-Agent: " + userAgent + "\r\n\r\n")
}

// Do sends a request other than HEAD, and reads the answer.
func (c *RawConn) Do(request []byte) (httpclient.Reply, error) {
	// A server that has refused our certificate and hung up has left its alert to be read.
	if _, err := c.Write(request); err != nil && !network.IsGone(err) {
		return httpclient.Reply{}, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return httpclient.Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return httpclient.Reply{Status: response.StatusCode, Header: response.Header, Body: body, Close: response.Close}, err
}
