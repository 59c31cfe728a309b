package check

import (
	"context"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/render"
)

// relayAnswers asks the relay as a load balancer would.
func relayAnswers(ctx context.Context, p node.Plan) []node.Finding {
	in, has := p.InputFor(render.HTTP)
	if !has {
		return nil
	}
	address := network.TCP(in.RelayAddress()).Local().Addr
	reply, err := getPlain(ctx, address, "/", in.CheckerTimeout())
	return one(rateRelay(address, reply, err))
}

// rateRelay goes by the body, since the relay also answers 200 when it cannot tell.
func rateRelay(address string, reply httpclient.Reply, err error) node.Finding {
	r := ask(toRelay, "GET /")
	fix := restart(node.RelayUnit)
	if err != nil {
		return r.fail(fix, "no answer at %s, so even a healthy agent fails its check: %v", address, err)
	}
	switch word := strings.TrimSpace(string(reply.Body)); word {
	case probe.Healthy.String():
		return r.pass("%d: the agent is %s", reply.Status, word)
	case probe.Unhealthy.String(): // other checks say why
		return r.skip("the relay works, and says that the agent is %s", word)
	case probe.Unknown.String():
		return cannotTell(r.fail(fix, "the relay cannot tell how the agent is, and its log says why. "+
			"If the gate works, the relay cannot read the identity or has old settings"))
	}
	return r.fail("stop it and run "+fix+", or choose another address with --relay-listen",
		"another program answers at %s, with status %d", address, reply.Status)
}
