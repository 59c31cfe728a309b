package check

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
)

// issuerEnvFile holds variables for the renewer. Its units read one beside the config, and one among the secrets.
const issuerEnvFile = "issuer.env"

// secretsAreOutsideChroots reports each of our secrets that Nomad puts in the chroot of a task. "nomad alloc fs"
// reads a chroot as root, so no mode protects a file there. A chroot keeps its copy until the allocation is collected,
// which is why each remedy also replaces the secret.
func secretsAreOutsideChroots(_ context.Context, p node.Plan) (findings []node.Finding) {
	report := func(path, fix string) {
		if source := chrootSource(p, path); source != "" {
			findings = append(findings, ask(toNomad, "chroot "+path).fail(fix,
				`whoever may run a job here can read %s with "nomad alloc fs", because Nomad puts %s in the chroot `+
					"of each exec and java task", path, source))
		}
	}
	report(p.Spec.StateDir, stateDirRemedy(p)+". Then replace each key and secret in it")
	if len(findings) > 0 { // the other remedies would put a secret there
		return findings
	}
	if p.Spec.Has(render.Consul) {
		report(p.Spec.ConsulTokenFile, "make a new token in "+usualTokenFile(p)+", then delete the old one in Consul "+
			"and remove its file. This makes the new one: "+newToken(p))
	}
	secrets := p.Spec.SecretsDir()
	for _, path := range issuerSecrets(p.Config()) {
		report(path, "put a new secret in "+filepath.Join(secrets, filepath.Base(path))+", name that file in the "+
			"issuer block, and run "+p.SetUpAgain()+". Then revoke the old secret, and remove its file")
	}
	if path := filepath.Join(filepath.Dir(p.Spec.ConfigPath), issuerEnvFile); setsSecret(path) {
		private := filepath.Join(config.DefaultStateDir, config.SecretsDir, issuerEnvFile)
		report(path, "put a new token or AWS key in "+private+" with mode 0600, and run "+restart(node.RenewerUnit)+
			". Then revoke the old one, and take it out of "+path)
	}
	return findings
}

func stateDirRemedy(p node.Plan) string {
	if p.Spec.StateDir == config.DefaultStateDir {
		return "take it out of Nomad's chroot_env, and run " + restartNomad
	}
	return "move it to " + config.DefaultStateDir + ", and run " + rerun(p, stateDirFlag, config.DefaultStateDir)
}

// chrootSource returns the entry of Nomad's chroot_env that takes in a file, or "" if none does. Nomad follows a link
// that is an entry, but copies one below an entry as a link. So only the real place of the file counts.
func chrootSource(p node.Plan, path string) string {
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	for _, source := range p.Facts.Agent.Chroot {
		if relative, err := filepath.Rel(resolve(source), resolve(path)); err == nil && filepath.IsLocal(relative) {
			return source
		}
	}
	return ""
}

// issuerSecrets returns the files with which the node signs, or proves itself to its CA.
// The agent's own key is left out, since Nomad's config decides where that is.
func issuerSecrets(c *config.Config) (paths []string) {
	switch i := c.Issuer; {
	case i.Vault != nil:
		auth := i.Vault.Auth
		paths = []string{i.Vault.ClientKeyFile, auth.TokenFile, auth.SecretIDFile}
		if auth.SecretIDFile == "" { // then the role ID alone logs in
			paths = append(paths, auth.RoleIDFile)
		}
	case i.StepCA != nil:
		paths = []string{i.StepCA.PasswordFile}
	case i.Local != nil:
		paths = []string{i.Local.KeyFile, i.Local.KeyPasswordFile}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" || path == c.Agent.KeyFile })
}

// setsSecret reports whether an environment file gives a value to one of the issuer's secret variables.
func setsSecret(path string) bool {
	text, _ := readfile.Text(path, readfile.MaxConfig) // most nodes have none
	variables := nomadconf.ParseEnvironment(string(text))
	return variables["VAULT_TOKEN"]+variables["AWS_SECRET_ACCESS_KEY"]+variables["AWS_SESSION_TOKEN"] != ""
}
