package compat_test

import (
	"math/rand/v2"
	"net"
	"testing"

	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/test/rig"
)

// publisherAddress returns the publisher's usual port, on a loopback address that no other test has.
func publisherAddress(t *testing.T) string {
	t.Helper()
	rig.NeedRoot(t)
	octet := func() byte { return byte(1 + rand.IntN(254)) }
	address := &net.TCPAddr{IP: net.IPv4(127, octet(), octet(), octet()), Port: 653}
	if err := jwks.CheckPlain(address, false); err != nil {
		rig.Missing(t, "this test needs a privileged port: %v", err)
	}
	return address.String()
}

func TestAPublisherOnAnOpenPortCanBeMoved(t *testing.T) {
	t.Parallel()
	gate, moved := startGateForLB(t), publisherAddress(t)
	host := newNode(t, rig.SecondRelease, gate.Nomad)
	host.hasAgent = false
	host.setUp(t, "--node", "lb-1", "--delegate", newDelegate(t, rig.SecondRelease, gate.Nomad.CA, "lb-1"),
		"--checker", "jwks", "--gate", gate.GateAddress, "--relay-listen", rig.Addr(t))
	host.upgrade(t)
	host.healthcert("verify", "--all").Exits(t, 1, "any local user can take", "--relay-listen 127.0.0.1:653")
	host.healthcert("up", "--no-start").Exits(t, 1, "any local user can take")
	host.healthcert("up", "--no-start", "--checker", "jwks", "--relay-listen", moved).Must(t)
	host.start(t)
	host.await(t, "the publisher serves", servesKeys(moved))
	host.awaitVerify(t)
}
