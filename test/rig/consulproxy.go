package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
)

// consulIsModelled reports whether TEST_CONSUL=current puts the model of a current Consul before every agent.
func consulIsModelled(t testing.TB) bool {
	t.Helper()
	value := os.Getenv("TEST_CONSUL")
	if value != "" && value != "current" {
		t.Fatalf(`TEST_CONSUL is %q, and must be "current" or empty`, value)
	}
	return value == "current"
}

// realPortOnAHost is where an agent on a host of its own listens while the proxy has the default port.
const realPortOnAHost = 18500

// RealAPI is like API, but passes by the model of a current Consul.
func (c *Consul) RealAPI() Client {
	client := c.API()
	if c.realPort != 0 {
		client.Base = strings.Replace(client.Base, c.Address, Loopback(c.realPort), 1)
	}
	return client
}

// startBehindProxy starts the agent with its API on another port, and serves the model at the agent's address.
// The proxy listens only while the agent runs, so a dead agent refuses connections.
// It hangs while the agent is frozen. Every caller goes through it, Nomad too.
func (c *Consul) startBehindProxy(t testing.TB, agent Cmd) *Process {
	t.Helper()
	if c.realPort == 0 {
		c.realPort = c.Host.port(t, realPortOnAHost)
	}
	listener := "http"
	if c.TLS {
		listener = "https"
	}
	// A flag outranks the config files, which stay as a test expects to find them.
	agent.Args = append(agent.Args, "-hcl", fmt.Sprintf("ports { %s = %d }", listener, c.realPort))

	proxy := &consulProxy{model: newConsulModel(c)}
	agent.afterExit = proxy.stop
	process := agent.Start(t)
	Eventually(t, "Consul listens or ends", func() error {
		if process.Exited() {
			return nil
		}
		conn, err := c.Host.Dial(context.Background(), "tcp", Loopback(c.realPort))
		if err != nil {
			return err
		}
		proxy.serve(c.listenForProxy(t))
		_ = conn.Close()
		return nil
	})
	return process
}

// listenForProxy listens where the agent would, and with its TLS settings.
func (c *Consul) listenForProxy(t testing.TB) net.Listener {
	t.Helper()
	address := c.Address
	if !c.Host.isTestsOwn() {
		address = strings.Replace(address, "127.0.0.1", "0.0.0.0", 1)
	}
	ln := c.Host.Listen(t, address)
	if !c.TLS {
		return ln
	}
	cert, err := tls.LoadX509KeyPair(c.Cert.CertFile, c.Cert.KeyFile)
	Must(t, err)
	return tls.NewListener(ln, &tls.Config{
		Certificates: []tls.Certificate{cert},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    c.CA.Pool(),
	})
}

// A consulProxy serves the model for one run of an agent.
type consulProxy struct {
	model *consulModel

	mu       sync.Mutex
	stopped  bool
	listener net.Listener
	server   *http.Server
}

func (p *consulProxy) serve(ln net.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		_ = ln.Close()
		return
	}
	// Tests make handshakes fail on purpose, and the server would log each one.
	server := &http.Server{Handler: p.model.routes(), ErrorLog: log.New(io.Discard, "", 0)}
	p.listener, p.server = ln, server
	go func() { _ = server.Serve(ln) }() // stop ends it
}

// stop closes the port and every connection, as the kernel does for a process that has ended.
func (p *consulProxy) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	if p.server != nil {
		_ = p.listener.Close() // the server may not have taken it over yet
		_ = p.server.Close()
	}
	p.model.transport.CloseIdleConnections()
}
