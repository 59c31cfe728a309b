package keycopy

import (
	"testing"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyAnAgentUnderTheCAFileOrTheLastThatWorkedIsCopied(t *testing.T) {
	const name = "server.global.nomad"
	ca, next := rig.NewCA(t), rig.NewCA(t)
	c := &copier{config: &gateconfig.Settings{Agent: gateconfig.Agent{ServerName: name}}}
	rig.Fails(t, c.verify(ca.Agent(t, name).Pair), "unknown authority") // before any CA file could be read
	c.cas = ca.Chain
	rig.Must(t, c.verify(ca.Agent(t, name).Pair))
	rig.Fails(t, c.verify(rig.Cert{}.Agent(t, name).Pair), "unknown authority")
	rig.Fails(t, c.verify(ca.Delegate(t, "a").Pair))
	c.cas = next.Chain
	rig.Must(t, c.verify(ca.Agent(t, name).Pair))
	rig.Must(t, c.verify(next.Agent(t, name).Pair))
	rig.Fails(t, c.verify(ca.Agent(t, name).Pair), "unknown authority")
}
