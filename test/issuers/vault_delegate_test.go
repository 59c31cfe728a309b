package issuers_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	readTheOldCRL   = "1. Have each node read the old delegate's CRL"
	giveNewDelegate = "2. Give Vault the new delegate"
	moveEachHost    = "3. Move each host to it"
)

// withOld returns the command under a heading, with the ID of a delegate in $old.
func (r nodePage) withOld(t *testing.T, heading, old string) rig.Cmd {
	t.Helper()
	return r.Command(t, heading).With("old=" + old)
}

func (f vaultFleet) delegateID(t *testing.T) string {
	t.Helper()
	return f.vault.CLI(t, "read", "-field=issuer_id", "pki/issuer/healthcert").Must(t)
}

// revoke follows "Revoke a certificate", with a serial in the form that healthcert prints.
func (f vaultFleet) revoke(t *testing.T, identity rig.Cert) {
	t.Helper()
	f.gate.Command(t, "Revoke a certificate").With("serial=" + string(revocation.SerialOf(identity.Leaf()))).Must(t)
}

func TestVaultsOldDelegateCanStillRevoke(t *testing.T) {
	t.Parallel()
	f := startVaultFleet(t, "lb-1")
	lb := f.host(t, "lb-1")
	lb.enrol(t)
	before, during, late, kept := lb.issue(t), lb.issue(t), lb.issue(t), lb.issue(t)
	lb.healthcert(t, "status").Exits(t, 0, string(revocation.SerialOf(before.Leaf())))
	f.revoke(t, before)
	f.gate.assertRefuses(t, before)

	old := f.delegateID(t)
	f.gate.withOld(t, readTheOldCRL, old).Must(t)
	f.gate.withOld(t, giveNewDelegate, old).Must(t)
	f.gate.assertAdmits(t, during)
	f.revoke(t, during)
	f.gate.assertRefuses(t, before, during)

	f.gate.Follow(t, moveEachHost)
	lb.Follow(t, moveEachHost)
	fresh := lb.identity(t)
	rig.Equal(t, fresh.Chain[1].Equal(kept.Chain[1]), false)
	f.gate.assertAdmits(t, fresh, late)
	f.revoke(t, late)
	f.revoke(t, fresh)
	f.gate.assertRefuses(t, late, fresh)

	t.Run("a node that is set up meanwhile", func(t *testing.T) {
		joiner := openVaultPage(t, rig.NewNode(t, f.gate.node.Nomad), f.vault).forNode(t, "joiner")
		joiner.Follow(t, "Enrol a node")
		joiner.installSecretID(t)
		joiner.startGate(t, "Set the node up", "lb-1")
		joiner.assertAdmits(t, late)
		joiner.withOld(t, readTheOldCRL, old).Exits(t, 1, "--crl-signer")
		both := "--crl-signer " + signersFile(t, late, fresh) + " --crl \""
		joiner.Command(t, readTheOldCRL, `--crl "`, both).With("old=" + old).Must(t)
		joiner.assertRefuses(t, before, late, fresh)
		joiner.assertAdmits(t, kept)
	})

	f.gate.Follow(t, "Revoking")
	f.gate.assertRefuses(t, before, during, late, fresh)
	f.gate.assertAdmits(t, kept, lb.issue(t))

	t.Run("under auto_rebuild a revocation waits for the next CRL", func(t *testing.T) {
		waiting := lb.identity(t)
		f.vault.Write(t, "pki/config/crl", rig.Fields{"auto_rebuild": true})
		before, err := f.vault.API().Get("/v1/pki/crl")
		rig.Must(t, err)
		f.revoke(t, waiting)
		rig.Must(t, f.vault.API().Answers("/v1/pki/crl", before)())
		f.vault.Read(t, "pki/crl/rotate")
		f.gate.assertRefuses(t, waiting)
		rig.Equal(t, f.vault.Read(t, "pki/config/crl").Text(t, "expiry"), "72h")
	})
	t.Run("a misused delegate is shut out", func(t *testing.T) { f.misuseTheDelegate(t, lb) })
}

// misuseTheDelegate has a thief with an administrator's token sign through a role that stores nothing.
func (f vaultFleet) misuseTheDelegate(t *testing.T, lb nodePage) {
	admin, thief := f.host(t, "admin"), f.host(t, "lb-1")
	delegate := f.vault.Read(t, "pki/issuer/healthcert").Text(t, "certificate")
	rig.Write(t, filepath.Join(admin.Dir, "delegate", "cert.pem"), delegate)
	f.gate.obeyTheAgentCA(t, admin, f.vault.URL+"/v1/pki/crl")
	role := f.vault.Read(t, "pki/roles/healthcert-health")
	role["allowed_uri_sans"], role["no_store"] = "*", true
	f.vault.Write(t, "pki/roles/thiefs", role)
	token := f.vault.Write(t, "auth/token/create", nil).Auth.Text(t, "client_token")
	tokenFile := rig.Write(t, filepath.Join(thief.Dir, "token"), token)
	auth := fmt.Sprintf("role = \"thiefs\"\nauth \"token\" { token_file = %q }", tokenFile)
	thief.bootstrapWith(t, f.vault.IssuerBlock("pki", auth)).Must(t)
	loot := thief.identity(t)
	f.gate.assertAdmits(t, loot)

	f.vault.Write(t, "auth/token/revoke", rig.Fields{"token": token})
	admin.withOld(t, giveNewDelegate, f.delegateID(t)).Must(t)
	f.gate.Follow(t, moveEachHost)
	lb.Follow(t, moveEachHost)
	admin.Follow(t, "A misused delegate")

	thief.healthcert(t, "issue").Exits(t, 1, "denied")
	f.gate.assertRefuses(t, loot)
	f.gate.assertAdmits(t, lb.identity(t), f.gate.identity(t))
}
