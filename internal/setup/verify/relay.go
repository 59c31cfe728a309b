package verify

import (
	"context"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// checkRelay asks the relay, if the checker has one, as the checker would.
func (n node) checkRelay(ctx context.Context) []Check {
	if n.Checker != checker.HTTP && n.Checker != checker.ConsulHTTP {
		return nil
	}
	address := network.TCP(n.forChecker().RelayAddress(n.Checker)).Local().Addr
	reply, err := getPlain(ctx, address, "/", n.config.Agent.Timeout+probe.FallbackTimeout+2*time.Second)
	return []Check{judgeRelay(address, reply, err)}
}

// getPlain makes one request in plain HTTP.
func getPlain(ctx context.Context, address, path string, timeout time.Duration) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := httpclient.New(func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) })
	defer client.Close()
	return client.Do(ctx, http.MethodGet, path, http.Header{"Host": {address}, "User-Agent": {"healthcert-verify"}}, maxBody)
}

// judgeRelay goes by the body, since a load balancer's relay also answers 200 when it cannot tell.
func judgeRelay(address string, reply httpclient.Reply, err error) Check {
	const restart = `"systemctl restart healthprobe-relay"`
	c := row("relay", "GET /")
	if err != nil {
		return c.withResult(Fail, "no answer at %s, so even a healthy agent fails its check: %v; run %s", address, err, restart)
	}
	switch word := strings.TrimSpace(string(reply.Body)); word {
	case probe.Healthy.String(), probe.Unhealthy.String():
		return c.withResult(Pass, "%d: the agent is %s", reply.Status, word)
	case probe.Unknown.String():
		return c.withResult(Fail, "the relay cannot tell how the agent is, and its log says why. If the gate's rows pass, it cannot read the identity or has old settings; run %s", restart)
	}
	return c.withResult(Fail, "another program answers at %s, with status %d; stop it and run %s, or choose another address with --relay-listen", address, reply.Status, restart)
}
