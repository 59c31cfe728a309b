package check

import (
	"bytes"
	"context"
	"fmt"
	"net"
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

// publisherAddress refuses an address at which the key publisher would not start.
// For any other address, it notes what the operator still has to do.
func publisherAddress(_ context.Context, p node.Plan) (findings []node.Finding) {
	in, has := p.InputFor(render.JWKS)
	if !has {
		return nil
	}
	r := ask(toPublisher, "address")
	address := in.PublisherAddress()
	if refusal := refusePublisherAddress(p, address); refusal != nil {
		return refusal
	}
	if checkPlain(address, false) != nil {
		findings = append(findings, r.note(protectLowPorts, jwks.OnlySystemdProtects))
	}
	if address != render.DefaultPublisherAddress && p.Spec.IsUnitConfig {
		findings = append(findings, r.note(`set ListenStream= in "systemctl edit healthprobe-jwks.socket"`,
			"the packaged socket must listen at %s too", address))
	}
	return findings
}

// protectLowPorts is the command that keeps users other than root from listening on a port below 1024.
const protectLowPorts = "sysctl -w " + jwks.OpenPortsSetting + "=1024"

// refusePublisherAddress returns a failure if another user could take the publisher's port, and else nil.
func refusePublisherAddress(p node.Plan, address string) []node.Finding {
	hasSocketUnit := p.Spec.IsUnitConfig && p.Systemd.Installed
	err := checkPlain(address, hasSocketUnit)
	if err == nil {
		return nil
	}
	fix := protectLowPorts
	if network.TCP(address).Port() >= jwks.FirstOpenPort {
		fix = rerunFor(p, render.JWKS, relayListenFlag, render.DefaultPublisherAddress)
	}
	return one(ask(toPublisher, "address").fail(fix,
		`%v. Set-up serves plain HTTP; for TLS, start "healthprobe jwks" yourself`, err))
}

// checkPlain is jwks.CheckPlain for an address as set-up stores it.
func checkPlain(address string, isHeldBySystemd bool) error {
	parsed, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return err
	}
	return jwks.CheckPlain(parsed, isHeldBySystemd)
}

// publisherAnswers checks that the key publisher serves the same keys as the gates that it asks.
func publisherAnswers(ctx context.Context, p node.Plan) []node.Finding {
	in, has := p.InputFor(render.JWKS)
	gates, err := in.PublisherGates()
	if !has || err != nil { // configIsCurrent reports the error
		return nil
	}
	address := in.PublisherAddress()
	if refusal := refusePublisherAddress(p, address); refusal != nil {
		return refusal
	}
	const spareTries = 3 // the publisher may try each gate once before it answers
	timeout := time.Duration(len(gates)+spareTries) * jwks.DefaultTimeout
	reply, err := getPlain(ctx, address, policy.JWKS.Path(), timeout)
	keys, gatesErr := fetchKeys(ctx, gates)
	return one(ratePublisher(address, reply, err, keys, gatesErr))
}

// fetchKeys returns the keys from the first gate that has them, or else the last gate's error.
func fetchKeys(ctx context.Context, gates []probe.Checker) (keys []byte, lastErr error) {
	for _, gate := range gates {
		reply, err := gate.FetchFromServer(ctx, policy.JWKS.Path(), node.MaxReply)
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

// ratePublisher compares the publisher's reply with the keys that the gates gave. gatesErr says why they gave none.
// A mismatch is transient, because Nomad may rotate its keys between the two requests.
func ratePublisher(address string, reply httpclient.Reply, err error, keys []byte, gatesErr error) node.Finding {
	r := ask(toPublisher, "GET "+policy.JWKS.Path())
	fix := restart(node.PublisherUnit)
	switch {
	case err != nil:
		return r.fail(fix, "no answer at %s, so Vault and Consul cannot fetch the keys: %v", address, err)
	case reply.Status == http.StatusBadGateway && gatesErr != nil:
		return r.note("", "502, since no server gives the keys now: %v", gatesErr)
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
