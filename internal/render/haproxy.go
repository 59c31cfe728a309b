package render

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
)

// haproxy renders a backend that passes TCP through to each agent, and checks the agent through its gate.
func haproxy(in Input) ([]byte, error) {
	// HAProxy's config has the same quoting rules as a shell.
	tls := Shell(
		"ca-file", in.identityFile(identitydir.CAFile),
		"crt", in.identityFile(identitydir.CombinedFile),
		"verifyhost", in.agentName(),
	)
	backend := fmt.Appendf(nil, `%sbackend nomad-%ss
  mode tcp
  option httpchk GET %s
  http-check expect status 200
  timeout connect 5s
  timeout server 10m
  timeout check %dms
  default-server check inter 2s fall 2 rise 2 check-ssl verify required %s
`, header, in.agentMode(), in.healthRequest(), in.probeTimeout().Milliseconds(), tls)
	if in.Discovery != nil {
		return appendDiscoveredServers(backend, in)
	}
	return appendServers(backend, in)
}

// appendDiscoveredServers has HAProxy fill a fixed number of slots from the service's SRV records.
//
// HAProxy asks over TCP, because a UDP answer holds only a few dozen agents, and different ones each time.
// While Consul does not answer, HAProxy keeps the agents that it has, and goes on checking them.
func appendDiscoveredServers(out []byte, in Input) ([]byte, error) {
	records, err := in.discoveredSRV()
	if err != nil {
		return nil, err
	}
	const serverSlots, clientSlots = 16, 512
	slots := serverSlots
	if in.agentMode() == nomad.Client {
		slots = clientSlots
	}
	return fmt.Appendf(out, `  server-template agent- %[1]d %[2]s port %[3]d resolvers nomad-%[4]ss init-addr none

resolvers nomad-%[4]ss
  nameserver consul tcp@%[5]s
  accepted_payload_size 65535
  hold timeout 24d
  hold refused 24d
  hold other 24d
`, slots, records, in.Discovery.GatePort, in.agentMode(), in.Discovery.DNS), nil
}

func appendServers(out []byte, in Input) ([]byte, error) {
	gates, err := in.tcpGates()
	if err != nil {
		return nil, err
	}
	localAgent := in.Config.Agent.Address
	for _, gate := range gates {
		address, err := network.ParseHostPort(gate)
		if err != nil {
			return nil, err
		}
		agent := network.HostPort{Host: address.Host, Port: localAgent.Port}
		check := "port " + strconv.Itoa(address.Port)
		if len(in.Gates) == 0 && address.Host != localAgent.Host {
			// This node's agent and gate listen on different addresses.
			agent = localAgent
			check += " addr " + gate
		}
		name := strings.NewReplacer("[", "", "]", "").Replace(gate)
		out = fmt.Appendf(out, "  server %s %s %s\n", name, agent, check)
	}
	return out, nil
}
