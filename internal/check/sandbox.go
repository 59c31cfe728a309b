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

// sandbox checks that no packaged unit needs a file that its own settings hide.
func sandbox(_ context.Context, p node.Plan) (findings []node.Finding) {
	if !p.Spec.ManagesUnits {
		return nil
	}
	privateTmp := []string{"/tmp", "/var/tmp"}
	protectHome := slices.Concat(privateTmp, []string{"/home", "/root", "/run/user"})
	all := slices.Concat(protectHome, []string{"/etc/healthcert/secrets", "/var/lib/healthcert/delegate"})

	c := p.Config()
	needs := func(program, path string, hidden []string) {
		dir := hiddenBy(path, hidden)
		if dir == "" {
			return
		}
		fix := render.Shell("cp", "-RLp", path, filepath.Dir(c.Path)+"/") + ", and name the copy in the config that names it now"
		switch path {
		case p.Spec.ConsulTokenFile:
			fix = installToken(p, path)
		case c.StateDir:
			fix = rerun(p, "state-dir", config.DefaultStateDir)
		}
		findings = append(findings, ask("disk", "see "+path).fail(fix, "%s cannot see %s, because its unit hides %s", program, path, dir))
	}
	needs("the gate", c.StateDir, all)
	needs("the gate", p.Spec.IdentityCA, all)
	needs("the renewer", c.Agent.CAFile, protectHome)
	needs("the renewer", c.Revocation.SignerFile, protectHome)
	for _, source := range c.Revocation.Sources {
		if !source.IsURL() {
			needs("the renewer", string(source), protectHome)
		}
	}
	needs("the key copier", c.Agent.CertFile, privateTmp)
	needs("the key copier", c.Agent.KeyFile, privateTmp)
	for _, checker := range p.Spec.Checkers {
		for _, n := range heartbeatNeeds(p, checker.Kind) {
			needs("the heartbeat", n.path, all)
		}
	}
	return findings
}

// hiddenBy returns the directory in which a path lies, or to which it links, or "" if it is none of dirs.
func hiddenBy(path string, dirs []string) string {
	for _, dir := range dirs {
		if path != "" && (strings.HasPrefix(path+"/", dir+"/") || strings.HasPrefix(resolve(path)+"/", dir+"/")) {
			return dir
		}
	}
	return ""
}
