package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A workspace is a copy of deploy/terraform, with a root module in it.
type workspace struct {
	program, dir string
	env          []string
}

// newWorkspace copies the modules. Providers come from .peers and nowhere else.
func newWorkspace(t *testing.T, program, root string) workspace {
	t.Helper()
	home := rig.Dir(t)
	w := workspace{program: rig.Peer(t, program), dir: filepath.Join(home, "modules", root)}
	rig.Must(t, os.CopyFS(filepath.Join(home, "modules"), os.DirFS(inRepo("deploy/terraform"))))
	for _, provider := range []string{"vault", "aws"} {
		installed := inRepo(".peers/conda/terraform-provider-" + provider + "/plugins/registry.terraform.io/hashicorp/" + provider)
		versions, _ := filepath.Glob(installed + "/*/*/terraform-provider-*")
		if len(versions) == 0 {
			rig.Missing(t, `the %s provider is not installed; run "make peers"`, provider)
		}
		platform, err := filepath.Rel(installed, filepath.Dir(versions[0]))
		rig.Must(t, err)
		for _, registry := range []string{"registry.terraform.io", "registry.opentofu.org"} {
			link := filepath.Join(home, "mirror", registry, "hashicorp", provider, platform)
			rig.Must(t, os.MkdirAll(filepath.Dir(link), 0o755))
			rig.Must(t, os.Symlink(filepath.Dir(versions[0]), link))
		}
	}
	config := fmt.Sprintf("disable_checkpoint = true\nprovider_installation {\n  filesystem_mirror {\n    path = %q\n  }\n}\n", filepath.Join(home, "mirror"))
	w.env = []string{"HOME=" + home, "TF_CLI_CONFIG_FILE=" + rig.Write(t, filepath.Join(home, "cli.tfrc"), config), "TF_INPUT=0", "TF_CLI_ARGS=-no-color"}
	return w
}

// ofRelease returns a new workspace with the same root module, as an earlier release has it.
func (w workspace) ofRelease(t *testing.T, r rig.Release) workspace {
	t.Helper()
	source := filepath.Join(r.Source(t), "deploy", "terraform", filepath.Base(w.dir))
	w.dir = rig.Dir(t)
	rig.Must(t, os.CopyFS(w.dir, os.DirFS(source)))
	return w
}

func (w workspace) command(args ...string) rig.Cmd {
	return rig.Command(slices.Concat([]string{w.program}, args)...).With(w.env...).In(w.dir)
}

func (w workspace) set(t *testing.T, variables rig.Fields) {
	t.Helper()
	rig.Write(t, filepath.Join(w.dir, "terraform.tfvars.json"), variables.JSON(t))
}

func (w workspace) apply(t *testing.T, variables rig.Fields) {
	t.Helper()
	w.set(t, variables)
	w.command("apply", "-auto-approve").Must(t)
}

func output[T any](t *testing.T, w workspace, name string) (value T) {
	t.Helper()
	rig.Must(t, json.Unmarshal([]byte(w.command("output", "-json", name).Must(t)), &value))
	return value
}

// provisionVault applies the Vault module as an operator does: once for the
// request, and again with the delegate that healthcert signs.
func provisionVault(t *testing.T, vault *rig.Vault, ca rig.Cert, variables rig.Fields) workspace {
	t.Helper()
	w := newVaultWorkspace(t, vault)
	w.apply(t, variables)
	w.delegate(t, ca, variables)
	return w
}

func newVaultWorkspace(t *testing.T, vault *rig.Vault) workspace {
	t.Helper()
	w := newWorkspace(t, "tofu", "vault")
	w.env = append(w.env, vault.Env()...)
	w.command("init").Must(t)
	return w
}

func (w workspace) delegate(t *testing.T, ca rig.Cert, variables rig.Fields) {
	t.Helper()
	dir := rig.Dir(t)
	csr := rig.Write(t, filepath.Join(dir, "delegate.csr"), output[string](t, w, "delegate_csr"))
	rig.Program(t, "healthcert", "delegate", "--csr", csr, "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--out", filepath.Join(dir, "out")).Must(t)
	variables["delegate_certificate"] = rig.Read(t, filepath.Join(dir, "out", "cert.pem"))
	w.apply(t, variables)
}

// userData renders the node module.
func userData(t *testing.T, variables rig.Fields) (string, workspace) {
	t.Helper()
	w := newWorkspace(t, "tofu", "node")
	w.apply(t, variables)
	return output[string](t, w, "user_data"), w
}

func vaultVariable(t *testing.T, vault *rig.Vault) rig.Fields {
	t.Helper()
	return rig.Fields{"address": vault.URL, "mount": "healthcert", "ca_pem": rig.Read(t, vault.CAFile)}
}
