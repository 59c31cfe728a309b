package bounds_test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const largeMetrics = 8 << 20

// startLargeAgent stands in for a Nomad client with thousands of allocations.
func (n *node) startLargeAgent() {
	ln, err := tls.Listen("tcp", n.agentAddress, &tls.Config{Certificates: []tls.Certificate{*n.agent.TLS()}})
	rig.Must(n.t, err)
	body := bytes.Repeat([]byte("x"), largeMetrics)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })}
	go func() { _ = server.Serve(ln) }()
	n.t.Cleanup(func() { _ = server.Close() })
}

// askWithoutReading returns a connection on which the gate has begun to answer.
func (n *node) askWithoutReading(scraper rig.Cert) net.Conn {
	config := rig.TLSConfig(n.ca.Pool(), scraper)
	config.ServerName = "localhost"
	conn, err := rig.DialRaw(network.TCP(n.GateAddress), config)
	rig.Must(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.Write(rig.RawRequest("GET", "/v1/metrics", "test"))
	rig.Must(n.t, err)
	_, err = conn.Read(make([]byte, 1))
	rig.Must(n.t, err)
	return conn
}

func TestCallersThatDoNotReadAreCutOff(t *testing.T) {
	n := newNode(t)
	n.startLargeAgent()
	n.StartGate(t)
	scraper := n.ca.Identity(t, rig.Name(t, "prometheus", policy.Metrics))
	first := n.askWithoutReading(scraper)
	for range 4 {
		n.askWithoutReading(scraper)
	}
	if read, err := io.CopyN(io.Discard, first, largeMetrics); err == nil {
		t.Errorf("the gate held all %d bytes for the first caller", read)
	}
	body, err := n.client(scraper).Get("/v1/metrics")
	rig.Must(t, err)
	rig.Equal(t, len(body), largeMetrics)
	stops(t, n.Gate)
}

func TestIdleConnectionsDoNotKeepAScrapeOut(t *testing.T) {
	n := newNode(t)
	n.StartGate(t)
	var first net.Conn
	for i := range 32 {
		conn, err := net.Dial("tcp", n.metrics)
		rig.Must(t, err)
		defer conn.Close()
		if i == 0 {
			first = conn
		}
	}
	rig.Must(t, rig.Client{Base: "http://" + n.metrics}.Answers("/metrics", "healthgate_denied_serials")())
	_, _ = first.Write(rig.RawRequest("GET", "/metrics", "test"))
	answer, _ := io.ReadAll(first)
	rig.Equal(t, len(answer), 0)
}

func TestAConfigThatWouldOverflowTheStackIsRefused(t *testing.T) {
	n := newNode(t)
	rig.Write(t, n.Config, "node = "+strings.Repeat("-", 1e6)+"1\n")
	rig.Lacks(t, n.run("status").Exits(t, 2, "the limit of 1000").Stderr, "goroutine")
}

func (n *node) allowMany(count int) {
	var nodes strings.Builder
	for i := range count {
		fmt.Fprintf(&nodes, `"node-%d",`, i)
	}
	rig.Edit(n.t, n.Config, "gate {", "gate {\n allow \"health\" { nodes = ["+nodes.String()+"] }")
}

func TestALongAllowList(t *testing.T) {
	n := newNode(t)
	n.allowMany(50000)
	ends(t, n.run("status").Start(t), 0, "valid")
	n.StartGate(t)
	rig.Must(t, n.admits(n.ca.Identity(t, rig.Name(t, "node-49999", policy.Health)), true)())
	rig.Must(t, n.admits(n.ca.Identity(t, rig.Name(t, "node-50000", policy.Health)), false)())
}
