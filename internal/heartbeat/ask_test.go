package heartbeat

import (
	"crypto/tls"
	"net"
	"net/http"
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAnAgentThatStartsWhileItsOtherAddressesAreTriedIsNotCalledDead(t *testing.T) {
	bound := network.HostPort{Host: "127.0.0.1", Port: rig.Port(t)}
	forwarder, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	defer forwarder.Close()
	service := consul.Service{Address: "127.0.0.1", Port: forwarder.Addr().(*net.TCPAddr).Port}
	agent := target{Agent{Local: nomad.Endpoints{HTTP: bound}}, []agentService{{service, nomad.Server, nomad.HTTP}}}
	// meanwhile runs once the bind address has refused, and the next one is being tried.
	stateIf := func(meanwhile func()) probe.AgentState {
		found := make(chan life)
		go func() { found <- probeListeners(t.Context(), agent) }()
		conn, err := forwarder.Accept()
		rig.Must(t, err)
		meanwhile()
		rig.Must(t, conn.Close())
		return (<-found).state()
	}
	rig.Equal(t, stateIf(func() {}), probe.AgentExited)

	cert := rig.NewCA(t).Agent(t, "server.global.nomad")
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Leaf().Raw}, PrivateKey: cert.Key}}}
	rig.Equal(t, stateIf(func() {
		listener, err := tls.Listen("tcp", bound.String(), config)
		rig.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() { _ = http.Serve(listener, nil) }()
	}), probe.AgentRuns)
}
