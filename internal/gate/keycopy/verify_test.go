package keycopy

import (
	"crypto/x509"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyAnAgentUnderTheCAFileOrTheLastThatWorkedIsCopied(t *testing.T) {
	const name = "server.global.nomad"
	ca, next := rig.NewCA(t), rig.NewCA(t)
	var v verifier
	var roots []*x509.Certificate
	verify := func(pair pemfile.Pair) error { return v.verify(pair, roots, []string{name}) }
	rig.Fails(t, verify(ca.Agent(t, name).Pair), "unknown authority") // before any CA file could be read
	roots = ca.Chain
	rig.Must(t, verify(ca.Agent(t, name).Pair))
	rig.Fails(t, verify(rig.Cert{}.Agent(t, name).Pair), "unknown authority")
	rig.Fails(t, verify(ca.Delegate(t, "a").Pair))
	roots = next.Chain
	rig.Must(t, verify(ca.Agent(t, name).Pair))
	rig.Must(t, verify(next.Agent(t, name).Pair))
	rig.Fails(t, verify(ca.Agent(t, name).Pair), "unknown authority")
}
