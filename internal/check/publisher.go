package check

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

// publisherAddress notes what an address other than the default one costs.
func publisherAddress(_ context.Context, p node.Plan) (findings []node.Finding) {
	in, has := p.InputFor(render.JWKS)
	if !has {
		return nil
	}
	r, address := ask(toPublisher, "address"), in.PublisherAddress()
	if network.TCP(address).Port() >= jwks.FirstOpenPort {
		findings = append(findings, r.note("choose a port below 1024",
			"while the key publisher is down, any local user can take its port and log in as any job"))
	}
	if address != render.DefaultPublisherAddress && p.Spec.IsUnitConfig {
		findings = append(findings, r.note(`set ListenStream= in "systemctl edit healthprobe-jwks.socket"`,
			"the packaged socket must listen at %s too", address))
	}
	return findings
}

// publisherAnswers asks the key publisher, which must serve what its gates do.
func publisherAnswers(ctx context.Context, p node.Plan) []node.Finding {
	in, has := p.InputFor(render.JWKS)
	gates, err := in.PublisherGates()
	if !has || err != nil { // configIsCurrent reports the error
		return nil
	}
	address := in.PublisherAddress()
	const spareRounds = 3 // beyond the publisher's one try of each gate
	timeout := time.Duration(len(gates)+spareRounds) * jwks.DefaultTimeout
	reply, err := getPlain(ctx, address, policy.JWKS.Path(), timeout)
	keys, gatesErr := fetchKeys(ctx, gates)
	return one(ratePublisher(address, reply, err, keys, gatesErr))
}

// fetchKeys returns the keys from the first gate that has them, or else the last gate's error.
func fetchKeys(ctx context.Context, gates []probe.Checker) (keys []byte, lastErr error) {
	for _, gate := range gates {
		reply, err := gate.FetchFromServer(ctx, policy.JWKS.Path(), maxBody)
		switch {
		case err != nil:
			lastErr = err
		case reply.Status != http.StatusOK:
			lastErr = fmt.Errorf("the agent answered %d %.200s", reply.Status, reply.Body)
		default:
			return reply.Body, nil
		}
	}
	return nil, lastErr
}

// ratePublisher compares the publisher's reply with the keys that the gates
// gave, or with why they gave none. Nomad may rotate its keys between the two requests.
func ratePublisher(address string, reply httpclient.Reply, err error, keys []byte, gatesErr error) node.Finding {
	r, fix := ask(toPublisher, "GET "+policy.JWKS.Path()), restart(node.PublisherUnit)
	switch {
	case err != nil:
		return r.fail(fix, "no answer at %s, so Vault and Consul cannot fetch the keys: %v", address, err)
	case reply.Status == http.StatusBadGateway && gatesErr != nil:
		return r.skip("502, since no server gives the keys now: %v", gatesErr)
	case reply.Status == http.StatusBadGateway:
		return transient(r.fail(fix, "502, though a gate gives the keys. "+
			"It cannot read the identity or has old settings, and its log says which"))
	case reply.Status != http.StatusOK || gatesErr != nil || !bytes.Equal(reply.Body, keys):
		return transient(r.fail("stop that program, and run "+fix,
			"%d, and not with Nomad's keys. If another program answers at %s, it can log in as any job",
			reply.Status, address))
	}
	return r.pass("200, with Nomad's keys")
}
