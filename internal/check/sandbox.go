package check

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// A unitFile is a file or directory that one of the packaged units needs.
type unitFile struct {
	program, path string
	// hidden are the directories that the unit's sandbox hides.
	hidden []string
}

// homeDirs returns the directories that ProtectHome hides.
func homeDirs() []string { return []string{"/home", "/root", "/run/user"} }

// unitFiles lists the paths that the operator can choose, each with the directories that
// its unit hides. Those must match the sandbox settings in the packaged unit files.
func unitFiles(p node.Plan) []unitFile {
	temporary := []string{"/tmp", "/var/tmp"}
	temporaryAndHomes := slices.Concat(temporary, homeDirs())
	all := slices.Concat(temporaryAndHomes, []string{
		"/var/lib/healthcert/secrets", "/etc/healthcert/secrets", "/var/lib/healthcert/delegate",
	})

	c := p.Config()
	files := []unitFile{
		{"the gate", c.StateDir, all},
		{"the gate", p.Spec.IdentityCA, all},
		{"the renewer", c.Agent.CAFile, temporaryAndHomes},
		{"the renewer", c.Revocation.SignerFile, temporaryAndHomes},
		{"the key copier", c.Agent.CertFile, temporary},
		{"the key copier", c.Agent.KeyFile, temporary},
	}
	for _, path := range c.Issuer.Files() {
		if !strings.HasPrefix(path, c.StateDir+"/") { // the state directory is in the list already
			files = append(files, unitFile{"the renewer", path, temporaryAndHomes})
		}
	}
	for _, source := range c.Revocation.Sources {
		if !source.IsURL() {
			files = append(files, unitFile{"the renewer", string(source), temporaryAndHomes})
		}
	}
	if p.Spec.Has(render.Consul) {
		for _, n := range heartbeatNeeds(p) {
			files = append(files, unitFile{"the heartbeat", n.path, all})
		}
	}
	return files
}

// hiddenFiles returns the files that a packaged unit needs, and that its own sandbox hides.
func hiddenFiles(p node.Plan) []unitFile {
	if !p.Spec.ManagesUnits {
		return nil
	}
	return slices.DeleteFunc(unitFiles(p), func(file unitFile) bool { return hiddenBy(file.path, file.hidden) == "" })
}

// mustMove reports whether a path is one of hiddenFiles, or lies in one. No change of permissions helps with it.
func mustMove(p node.Plan, path string) bool {
	return slices.ContainsFunc(hiddenFiles(p), func(file unitFile) bool {
		return strings.HasPrefix(path+"/", file.path+"/")
	})
}

// unitsSeeTheirFiles reports each of hiddenFiles but the heartbeat's token.
func unitsSeeTheirFiles(_ context.Context, p node.Plan) (findings []node.Finding) {
	for _, file := range hiddenFiles(p) {
		if file.path != p.Spec.ConsulTokenFile {
			findings = append(findings, file.cannotBeSeen(unhide(p, file.path)))
		}
	}
	return findings
}

// heartbeatSeesItsToken reports a token file that the heartbeat's unit hides. It is a separate check so that a
// token that is missing or too weak gets the remedy of heartbeatToken, and is not just copied.
func heartbeatSeesItsToken(_ context.Context, p node.Plan) []node.Finding {
	for _, file := range hiddenFiles(p) {
		if file.path == p.Spec.ConsulTokenFile {
			return one(file.cannotBeSeen(installToken(p, file.path)))
		}
	}
	return nil
}

func (file unitFile) cannotBeSeen(fix string) node.Finding {
	return ask(toDisk, "see "+file.path).fail(fix,
		"%s cannot see %s, because its unit hides %s", file.program, file.path, hiddenBy(file.path, file.hidden))
}

// unhide returns the remedy for a path that a unit cannot see.
func unhide(p node.Plan, path string) string {
	configDir := filepath.Dir(p.Config().Path)
	to := filepath.Join(configDir, filepath.Base(path))
	copyThen := func(setUp string) string {
		return render.Shell("mkdir", "-p", configDir) + " && " + render.Shell("cp", path, to) + " && " + setUp
	}
	switch path {
	case p.Config().StateDir:
		return rerun(p, stateDirFlag, config.DefaultStateDir)
	case p.Spec.AgentCA:
		return copyThen(rerun(p, agentCAFlag, to))
	case p.Spec.IdentityCA:
		return copyThen(rerun(p, identityCAFlag, to))
	case p.Config().Revocation.SignerFile:
		to = filepath.Join(configDir, "crl-signer.pem") // its own name, such as ca.pem, may be taken there
		return copyThen(rerun(p, crlSignerFlag, to))
	}
	if setUp, isSource := rerunWithCRL(p, path, to); isSource {
		return copyThen(setUp)
	}
	const nameTheCopy = "copy it with this, and name the copy in the config that names it now: "
	if slices.Contains(issuerSecrets(p.Config()), path) {
		return nameTheCopy + render.Shell("install", "-D", "-m", "0600", "-t", p.Spec.SecretsDir(), path)
	}
	return nameTheCopy + render.Shell("cp", "-RLp", path, configDir+"/")
}

// rerunWithCRL returns the set-up command with another file in place of one source of CRLs, and whether
// path is such a source. It repeats the other sources, because the flag replaces the node's list.
func rerunWithCRL(p node.Plan, path, replacement string) (setUp string, isSource bool) {
	setUp = setUpWithout(p, crlFlag)
	for _, source := range p.Config().Revocation.Sources {
		value := string(source)
		if value == path {
			value, isSource = replacement, true
		}
		setUp += " " + crlFlag.with(value)
	}
	return setUp, isSource
}

// hiddenBy returns the one of dirs that holds a path or its link's target, or "" if none does.
func hiddenBy(path string, dirs []string) string {
	if path == "" {
		return ""
	}
	resolved := resolve(path)
	for _, dir := range dirs {
		if strings.HasPrefix(path+"/", dir+"/") || strings.HasPrefix(resolved+"/", dir+"/") {
			return dir
		}
	}
	return ""
}
