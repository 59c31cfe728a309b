package check

import (
	"testing"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/test/rig"
)

// No real Nomad answers an identity on its RPC port, or with verify_https_client on.
func TestStagingExcusesOnlyAnOpenHTTPPort(t *testing.T) {
	for name, c := range map[string]struct {
		staged bool
		loaded nomad.Switch
		http   node.Result
	}{
		"staged and off": {true, nomad.Off, node.Skipped},
		"staged and on":  {true, nomad.On, node.Leak},
		"not staged":     {false, nomad.Off, node.Leak},
	} {
		t.Run(name, func(t *testing.T) {
			var p node.Plan
			p.Spec.Stored.Staged = c.staged
			p.Facts.Greeting.VerifyHTTPSClient = c.loaded
			p.Facts.Agent.Server = true
			ifItAnswers := map[target]node.Result{}
			for _, port := range agentPorts(p) {
				ifItAnswers[port.target] = port.rate(caller{}, nil, node.Pass, node.Pass).Result
			}
			rig.Equal(t, ifItAnswers[toAgentHTTP], c.http)
			rig.Equal(t, ifItAnswers[toAgentRPC], node.Leak)
		})
	}
}
