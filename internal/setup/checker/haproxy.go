package checker

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// haproxy passes traffic through to each agent untouched, and asks that agent's gate about it.
func haproxy(n Node) ([]byte, error) {
	gates, err := n.tcpGates()
	if err != nil {
		return nil, err
	}
	own := n.Config.Agent.Address
	// HAProxy quotes as a shell does.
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
		agent, port := network.HostPort{Host: address.Host, Port: own.Port}, strconv.Itoa(address.Port)
		if len(n.Gates) == 0 && address.Host != own.Host {
			// This node's agent and gate listen on different addresses.
			agent, port = own, port+" addr "+gate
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
