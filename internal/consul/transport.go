package consul

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
)

const (
	maxReply = 64 << 20
	// maxRefusal bounds the part of a refusal that goes into its error.
	maxRefusal = 200
)

// transport gives each request the credentials in options and nothing from the
// environment, and bounds each reply.
type transport struct {
	http.Transport
	options Options
	// seenAs is what Client.SeenAs returns.
	seenAs atomic.Pointer[string]
}

// dialTCP connects, and records in seenAs which address the connection comes from.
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

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	token, err := t.options.CurrentToken()
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.Header.Del("X-Consul-Token")
	if token != "" {
		request.Header.Set("X-Consul-Token", token)
	}
	user, password, _ := strings.Cut(t.options.Auth, ":")
	if user != "" {
		request.SetBasicAuth(user, password)
	}
	query := request.URL.Query()
	scope := map[string]string{"ns": t.options.Namespace, "partition": t.options.Partition, "dc": t.options.Datacenter}
	for parameter, value := range scope {
		query.Del(parameter)
		if value != "" {
			query.Set(parameter, value)
		}
	}
	request.URL.RawQuery = query.Encode()
	response, err := t.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	limit := int64(maxReply)
	if response.StatusCode != http.StatusOK {
		limit = maxRefusal
	}
	response.Body = http.MaxBytesReader(nil, response.Body, limit)
	return response, nil
}
