package deploy_test

import (
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func assertKeepsSigningAndTidies(t *testing.T, vault *rig.Vault) {
	t.Helper()
	rig.Equal(t, vault.Read(t, "healthcert/issuer/default").Text(t, "leaf_not_after_behavior"), "truncate")
	rig.Contains(t, vault.Read(t, "healthcert/config/auto-tidy").JSON(t), `"enabled":true`, `"tidy_cert_store":true`, `"tidy_revoked_certs":true`)
}

func TestTerraformUpgradesTheReleasedState(t *testing.T) {
	t.Parallel()
	for _, r := range rig.Releases() {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			upgradesTheStateOf(t, r)
		})
	}
}

func upgradesTheStateOf(t *testing.T, r rig.Release) {
	vault := rig.StartVault(t)
	today := newVaultWorkspace(t, vault)
	released := today.ofRelease(t, r)
	released.command("init").Must(t)
	variables := rig.Fields{"approle_nodes": []string{"node-1"}}
	released.apply(t, variables)
	released.delegate(t, rig.NewCA(t), variables)
	outputs := func(w workspace) string {
		return output[string](t, w, "mount") + output[string](t, w, "delegate_csr") + output[rig.Fields](t, w, "approle").JSON(t)
	}
	before := outputs(released)
	rig.Must(t, os.Rename(filepath.Join(released.dir, "terraform.tfstate"), filepath.Join(today.dir, "terraform.tfstate")))

	disowned := maps.Clone(variables)
	disowned["create_mount"] = false
	today.set(t, disowned)
	today.command("plan").Exits(t, 1, "This module made the mount")

	today.set(t, variables)
	today.command("apply", "-auto-approve").Exits(t, 0, " 0 destroyed")
	rig.Equal(t, outputs(today), before)
	rig.Lacks(t, vault.Read(t, "sys/policies/acl/healthcert-node").Text(t, "policy"), "healthcert/revoke")
	assertKeepsSigningAndTidies(t, vault)
}

func TestTerraformInAnExistingMountForAnEC2Fleet(t *testing.T) {
	t.Parallel()
	vault, ca, aws := rig.StartVault(t), rig.NewCA(t), httptest.NewServer(rig.MockAWS())
	t.Cleanup(aws.Close)
	vault.Write(t, "sys/mounts/healthcert", rig.Fields{"type": "pki"})
	vault.Write(t, "healthcert/config/ca", rig.Fields{"pem_bundle": rig.Read(t, ca.CertFile) + rig.Read(t, ca.KeyFile)})
	ownersSettings := func() string {
		return vault.Read(t, "healthcert/issuer/default").JSON(t) + vault.Read(t, "healthcert/config/auto-tidy").JSON(t) + vault.Read(t, "sys/mounts/healthcert").JSON(t)
	}
	before := ownersSettings()
	variables := rig.Fields{
		"create_mount": false,
		"ec2_fleets":   rig.Fields{"servers": rig.Fields{"iam_role_arn": "arn:aws:iam::123456789012:role/nomad", "region": "us-east-1"}},
		"aws":          rig.Fields{"sts_endpoint": aws.URL, "ec2_endpoint": aws.URL, "sts_region": "us-east-1", "resolve_unique_ids": false},
	}
	w := newVaultWorkspace(t, vault)
	w.apply(t, variables)
	// A real Vault has an instance profile. The next apply takes this key away again.
	giveVaultAKey := func() {
		vault.Write(t, "auth/healthcert-ec2/config/client", rig.Fields{"access_key": "VAULT", "secret_key": rig.AWSSecretKey})
	}
	n, bootstrap := enrol(t, vault, ca, rig.Fields{"aws": output[map[string]rig.Fields](t, w, "ec2")["servers"]},
		"AWS_EC2_METADATA_SERVICE_ENDPOINT="+aws.URL, "AWS_EC2_METADATA_DISABLED=false")
	giveVaultAKey()
	bootstrap.Exits(t, 1, "healthcert-not-signed-yet") // and not with the owner's CA

	w.delegate(t, ca, variables)
	w.command("plan", "-detailed-exitcode").Exits(t, 0, "No changes")
	giveVaultAKey()
	bootstrap.Exits(t, 0, "healthcert://"+rig.AWSInstanceID+".global.nomad/health")
	rig.Equal(t, len(rig.LoadIdentity(t, n.Identity).Chain), 2)
	rig.Must(t, vault.As("").Answers(output[string](t, w, "crl_path"))())
	printed := rig.Program(t, "healthcert", "config", "vault-policy", "--mount", "healthcert").Must(t)
	rig.Equal(t, vault.Read(t, "sys/policies/acl/healthcert-node").Text(t, "policy"), printed)

	delete(variables, "delegate_certificate")
	variables["issuer"] = "default"
	w.apply(t, variables)
	giveVaultAKey()
	issue := n.Healthcert(t, "issue").With(bootstrap.Env...)
	issue.Must(t)
	rig.Equal(t, len(rig.LoadIdentity(t, n.Identity).Chain), 1)
	rig.Edit(t, n.Config, rig.AWSInstanceID, "i-0fedcba9876543210")
	issue.Exits(t, 1, "not valid for this role")

	w.command("destroy", "-auto-approve").Must(t)
	rig.Equal(t, ownersSettings(), before)
}
