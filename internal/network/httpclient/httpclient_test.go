package httpclient_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/test/rig"
)

// A server that has its say and hangs up before the request is sent.
func TestAnAnswerThatComesBeforeTheRequestIsNotAHangUp(t *testing.T) {
	ca := rig.NewCA(t)
	cert := ca.Agent(t, "server.global.nomad")
	ln, err := tls.Listen("tcp", rig.Addr(t), &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()})
	rig.Must(t, err)
	defer ln.Close()
	closed := make(chan bool)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			_, _ = io.WriteString(conn, "HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n\r\n")
			_ = conn.Close()
			closed <- true
		}
	}()
	ask := func(as rig.Cert) (httpclient.Reply, error) {
		client := httpclient.New(func(ctx context.Context) (net.Conn, error) {
			defer func() { <-closed }()
			return network.Dial(ctx, network.TCP(ln.Addr().String()), rig.TLSConfig(ca.Pool(), as))
		})
		defer client.Close()
		// The pause lets the transport read before it expects an answer, which it otherwise does only now and then.
		pause := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { time.Sleep(20 * time.Millisecond) }}
		return client.Do(httptrace.WithClientTrace(t.Context(), pause), http.MethodGet, "/", http.Header{"Host": {"agent"}}, 0)
	}
	stranger := rig.NewCA(t).Agent(t, "stranger")
	for range 5 {
		reply, err := ask(cert)
		rig.Must(t, err)
		rig.Equal(t, reply.Status, http.StatusTooManyRequests)
		if _, err := ask(stranger); !network.IsAlert(err) {
			t.Fatalf("a refused certificate gave %v", err)
		}
	}
}
