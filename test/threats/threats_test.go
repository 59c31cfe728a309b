// Package threats_test holds docs/threat-model.md to its word. For each row it copies the credential in a cluster of
// its own, tries what the page allows and denies, runs the page's response, and sees who is admitted afterwards.
package threats_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestMain(m *testing.M) { rig.RunIsolated(m, "TestTheProgramsBuild") }

func TestTheProgramsBuild(t *testing.T) {
	rig.Program(t, "healthcert", "--version").Exits(t, 0, "healthcert")
}

// A row is the first cell of a row in one of the page's tables, without its links, and the test of that row.
type row struct {
	name string
	test func(*testing.T, *cluster)
}

// rowsByCluster returns the rows that are tested here. Those of one group share a cluster, and run in order.
func rowsByCluster() map[string][]row {
	return map[string][]row{
		"certificates": {
			{"a health identity", stealHealthIdentity},
			{"a metrics identity", stealMetricsIdentity},
			{"a jwks identity", stealJWKSIdentity},
			{"the gate's process", takeOverGate}, // last, since it replaces the agent CA
		},
		"signers": {
			{"a host's delegate", stealHostsDelegate},
			{"a node CA", stealNodeCA},
			{"a region's delegate", stealRegionsDelegate},
			{"a CA in identity_ca_file", stealIdentityCA},
		},
		"revocation": {
			{"root on a node", revokeAsRoot},
			{"the agent CA's key", revokeAsAgentCA},
			{"a delegate or node CA", revokeAsSigner},
			{"a Vault token with revoke", revokeInVault},
			{"any step-ca provisioner", revokeInStepCA},
			{"whoever can change or intercept the published CRL", revokeAsSource},
		},
		"token": {{"the heartbeat's Consul token", stealConsulToken}},
	}
}

func TestRows(t *testing.T) {
	for group, rows := range rowsByCluster() {
		t.Run(group, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t)
			for _, row := range rows {
				t.Run(row.name, func(t *testing.T) { row.test(t, c) })
			}
		})
	}
}
