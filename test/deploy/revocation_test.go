//go:build system && linux

package deploy_test

import (
	"errors"
	"os"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestSystemAnUpgradeNeverAdmitsARevokedIdentity(t *testing.T) {
	older, newer := earlierRelease(t, rig.SecondRelease), release(t, "1.0.1")
	for checker, setUp := range map[string]string{
		"consul":        `healthcert up "$@"`,
		"consul-script": `healthcert bootstrap --checker consul-script --group consul "$@"; systemctl enable --now healthgate healthcert`,
	} {
		t.Run(checker, func(t *testing.T) {
			n := newLiveNode(t)
			rig.Write(t, n.Path("/etc/consul.d/more.hcl"), scriptChecks)
			n.start(t)
			first, second := n.ca.UnsealedDelegate(t, "lb-1"), n.ca.UnsealedDelegate(t, "lb-1")
			gate := "https://" + rig.Loopback(n.Expose(t, 4649))
			gateAdmits := func(delegate rig.Cert, want bool) func() error {
				config := rig.TLSConfig(n.ca.Pool(), delegate.Identity(t, rig.Name(t, "lb-1", policy.Health)))
				client := rig.Client{Base: gate, TLS: config}
				return func() error {
					if err := client.Answers(policy.Health.Path())(); (err == nil) != want {
						return errors.Join(errors.New("the gate does the opposite"), err)
					}
					return nil
				}
			}
			const list = "/etc/fleet.crl"
			rig.Write(t, n.Path(list), n.ca.CRL(t, 1, first))
			install(t, n.Machine, older)
			n.Sh(t, setUp, "--ca-key", caKeyFile, "--crl", list, "--allow", "health=lb-1")
			rig.Eventually(t, "the gate admits the control", gateAdmits(second, true))
			defer rig.Throughout(t, "the revoked identity is refused", gateAdmits(first, false))()

			// With the source away, only the release's copy has the entry.
			rig.Must(t, os.Remove(n.Path(list)))
			install(t, n.Machine, newer)
			rig.Must(t, gateAdmits(second, true)())
			n.Command(t, "/proc/"+property(t, n.Machine, "healthgate", "MainPID")+"/exe", "--version").Exits(t, 0, "1.0.1")
			rig.Lacks(t, n.Sh(t, "journalctl --output=cat --unit healthgate"), "not been migrated")

			rig.Write(t, n.Path(list), n.ca.CRL(t, 2, second))
			n.Sh(t, "systemctl reload healthcert")
			rig.Eventually(t, "a new revocation arrives", gateAdmits(second, false))
		})
	}
}
