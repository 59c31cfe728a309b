package verify

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/policy"
)

// checkPublisher asks the key publisher's gates, and then the publisher, which must serve what they do.
func (n node) checkPublisher(ctx context.Context) (checks []Check) {
	if n.Checker == "" || n.Checker != checker.JWKS && !checker.Publishes(n.config) {
		return nil
	}
	spec, _ := checker.Lookup(checker.JWKS)
	publisher, c := n.forSpec(spec), row("key publisher", "GET "+policy.JWKS.Path())
	gates, err := publisher.PublisherGates()
	if err != nil {
		return []Check{c.withResult(Fail, "%v", err)}
	}
	if len(n.Publisher.Gates) > 0 {
		checks = n.checkRemoteGates(spec, n.Publisher.Gates, []string{publisher.ServerGateName()})
	}
	address := n.Publisher.Address()
	settle(ctx, func() bool { // Nomad may rotate its keys between the two requests
		reply, err := getPlain(ctx, address, policy.JWKS.Path(), time.Duration(len(gates)+3)*jwks.DefaultTimeout)
		keys, gatesErr := fetchKeys(ctx, gates)
		c = judgePublisher(c, address, reply, err, keys, gatesErr)
		return err != nil || !c.Result.IsProblem()
	})
	return append(checks, c)
}

// fetchKeys returns the keys from the first gate that has them.
func fetchKeys(ctx context.Context, gates []probe.Checker) (keys []byte, err error) {
	for _, gate := range gates {
		var reply httpclient.Reply
		if reply, err = gate.FetchFromServer(ctx, policy.JWKS.Path(), maxBody); err == nil && reply.Status == http.StatusOK {
			return reply.Body, nil
		} else if err == nil {
			err = fmt.Errorf("the agent answered %d %.200s", reply.Status, reply.Body)
		}
	}
	return nil, err
}

// judgePublisher compares the publisher's reply with the keys that the gates gave verify, or with why they gave none.
func judgePublisher(c Check, address string, reply httpclient.Reply, err error, keys []byte, gatesErr error) Check {
	const restart = `"systemctl restart healthprobe-jwks"`
	switch {
	case err != nil:
		return c.withResult(Fail, "no answer at %s, so Vault and Consul cannot fetch the keys: %v; run %s", address, err, restart)
	case reply.Status == http.StatusBadGateway && gatesErr != nil:
		return c.withResult(Skipped, "502, since no server gives the keys now: %v", gatesErr)
	case reply.Status == http.StatusBadGateway:
		return c.withResult(Fail, "502, though a gate gives the keys; it cannot read the identity or has old settings, and its log says which; run %s", restart)
	case reply.Status != http.StatusOK || gatesErr != nil || !bytes.Equal(reply.Body, keys):
		return c.withResult(Fail, "%d, and not with Nomad's keys; if another program answers at %s, it can log in as any job, so stop it and run %s", reply.Status, address, restart)
	}
	return c.withResult(Pass, "200, with Nomad's keys")
}
