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

// unitFiles lists the paths that the operator can choose. The directories follow the packaged unit files.
func unitFiles(p node.Plan) []unitFile {
	temporary := []string{"/tmp", "/var/tmp"}
	temporaryAndHomes := slices.Concat(temporary, homeDirs())
	all := slices.Concat(temporaryAndHomes, []string{"/etc/healthcert/secrets", "/var/lib/healthcert/delegate"})

	c := p.Config()
	files := []unitFile{
		{"the gate", c.StateDir, all},
		{"the gate", p.Spec.IdentityCA, all},
		{"the renewer", c.Agent.CAFile, temporaryAndHomes},
		{"the renewer", c.Revocation.SignerFile, temporaryAndHomes},
		{"the key copier", c.Agent.CertFile, temporary},
		{"the key copier", c.Agent.KeyFile, temporary},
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

// unitsSeeTheirFiles checks that no packaged unit needs a file that its own sandbox hides.
func unitsSeeTheirFiles(_ context.Context, p node.Plan) (findings []node.Finding) {
	if !p.Spec.ManagesUnits {
		return nil
	}
	for _, file := range unitFiles(p) {
		if dir := hiddenBy(file.path, file.hidden); dir != "" {
			findings = append(findings, ask(toDisk, "see "+file.path).fail(unhide(p, file.path),
				"%s cannot see %s, because its unit hides %s", file.program, file.path, dir))
		}
	}
	return findings
}

// unhide returns the remedy for a path that a unit cannot see.
func unhide(p node.Plan, path string) string {
	switch path {
	case p.Spec.ConsulTokenFile:
		return installToken(p, path)
	case p.Config().StateDir:
		return rerun(p, stateDirFlag, config.DefaultStateDir)
	}
	configDir := filepath.Dir(p.Config().Path)
	return render.Shell("cp", "-RLp", path, configDir+"/") + ", and name the copy in the config that names it now"
}

// hiddenBy returns the directory in which a path lies, or to which it links, or "" if it is none of dirs.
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
