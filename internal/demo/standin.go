package demo

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// startStandIn imitates Nomad's HTTP and RPC ports under verify_https_client. Like
// Nomad, it answers any client that passes the TLS handshake.
func (d *demo) startStandIn() (agent, error) {
	config := &tls.Config{
		Certificates: []tls.Certificate{*d.agentCert.TLS()},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    pemfile.Pool(d.ca.Leaf()),
	}
	api, err := tls.Listen("tcp", loopback(d.httpPort), config)
	if err != nil {
		return agent{}, err
	}
	rpc, err := net.Listen("tcp", loopback(d.rpcPort))
	if err != nil {
		return agent{}, errors.Join(err, api.Close())
	}
	server := &http.Server{
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"server":{"message":"ok","ok":true}}`)
		}),
	}
	go server.Serve(api) //nolint:errcheck // it ends only when closed
	go func() {
		for {
			conn, err := rpc.Accept()
			if err != nil {
				return
			}
			go echoRPC(conn, config)
		}
	}()
	return agent{
		description: "a built-in stand-in (no nomad on PATH)",
		stop: func() {
			_ = server.Close()
			_ = rpc.Close()
		},
	}, nil
}

func echoRPC(conn net.Conn, config *tls.Config) {
	defer conn.Close()
	var mode [1]byte
	if _, err := conn.Read(mode[:]); err == nil && mode[0] == check.RPCModeTLS {
		secure := tls.Server(conn, config)
		_, _ = io.Copy(secure, secure)
	}
}
