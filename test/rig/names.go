package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// BehindOneName gives each server, a HOST:PORT, a loopback address of its own with one shared port, which it returns.
// Until the test ends, this process resolves every name to those addresses, in order. So the test must not be parallel.
func BehindOneName(t *testing.T, servers ...string) (port int) {
	t.Helper()
	t.Setenv("NO_PROXY", "*")
	port = Port(t)
	var addresses [][4]byte
	direct := net.Dialer{Resolver: new(net.Resolver)} // with none, a dial would read the variable that is changed below
	for i, server := range servers {
		address := [4]byte{127, 0, 0, byte(11 + i)}
		addresses = append(addresses, address)
		Forward(t, fmt.Sprintf("%s:%d", net.IP(address[:]), port), func() (net.Conn, error) { return direct.Dial("tcp", server) })
	}
	dns, usual := StartDNS(t, addresses...), net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return direct.Dial("udp", dns)
	}}
	t.Cleanup(func() { net.DefaultResolver = usual })
	return port
}

// StartDNS returns the address of a name server that gives every name the same IPv4 addresses.
func StartDNS(t testing.TB, addresses ...[4]byte) string {
	t.Helper()
	dns, err := net.ListenPacket("udp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = dns.Close() })
	go answerEveryName(dns, addresses)
	return dns.LocalAddr().String()
}

func answerEveryName(dns net.PacketConn, addresses [][4]byte) {
	packet := make([]byte, 1500)
	for n, client, err := dns.ReadFrom(packet); err == nil; n, client, err = dns.ReadFrom(packet) {
		var m dnsmessage.Message
		if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		m.Response, m.Authoritative = true, true
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			for _, a := range addresses {
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: a}})
			}
		}
		if reply, err := m.Pack(); err == nil {
			_, _ = dns.WriteTo(reply, client)
		}
	}
}

// Forward joins each connection to address with one from dial, as a TCP load balancer does.
func Forward(t testing.TB, address string, dial func() (net.Conn, error)) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(client net.Conn) {
		defer client.Close()
		server, err := dial()
		if err != nil {
			return
		}
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
}
