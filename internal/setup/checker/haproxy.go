package checker

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// haproxy renders a backend that passes TCP through to each agent, and checks the agent through its gate.
func haproxy(n Node) ([]byte, error) {
	gates, err := n.tcpGates()
	if err != nil {
		return nil, err
	}
	localAgent := n.Config.Agent.Address
	// HAProxy's config has the same quoting rules as a shell.
	tls := shell.Join([]string{"ca-file", n.identityFile(identitydir.CAFile), "crt", n.identityFile(identitydir.CombinedFile), "verifyhost", n.agentName()})
	out := fmt.Appendf(nil, `%sbackend nomad-%ss
  mode tcp
  option httpchk GET %s
  http-check expect status 200
  timeout connect 5s
  timeout server 10m
  timeout check %dms
  default-server check inter 2s fall 2 rise 2 check-ssl verify required %s
`, header, n.agentMode(), n.healthRequest(), n.probeTimeout().Milliseconds(), tls)
	for _, gate := range gates {
		address, err := network.ParseHostPort(gate)
		if err != nil {
			return nil, err
		}
		agent, port := network.HostPort{Host: address.Host, Port: localAgent.Port}, strconv.Itoa(address.Port)
		if len(n.Gates) == 0 && address.Host != localAgent.Host {
			// This node's agent and gate listen on different addresses.
			agent, port = localAgent, port+" addr "+gate
		}
		out = fmt.Appendf(out, "  server %s %s port %s\n", strings.NewReplacer("[", "", "]", "").Replace(gate), agent, port)
	}
	return out, nil
}

func haproxySteps(n Node) []string {
	if len(n.Identity.OnRenew) > 0 {
		return nil
	}
	return []string{fmt.Sprintf(`Set on_renew = ["systemctl", "try-reload-or-restart", "haproxy"] in identity %q, or HAProxy will keep its certificate until it expires`, n.Identity.Label)}
}
