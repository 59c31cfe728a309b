package look

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
)

// checkSandbox checks that no packaged unit needs a file that its own settings hide.
func (l *looker) checkSandbox() {
	privateTmp := []string{"/tmp", "/var/tmp"}
	protectHome := slices.Concat(privateTmp, []string{"/home", "/root", "/run/user"})
	all := slices.Concat(protectHome, []string{"/etc/healthcert/secrets", "/var/lib/healthcert/delegate"})

	c, configDir := l.Node.Config, filepath.Dir(config.DefaultPath)
	check := func(unit, path string, hidden []string) {
		dir := hiddenBy(path, hidden)
		switch {
		case dir == "":
		case path == l.Node.ConsulTokenFile:
			l.refuse(l.installToken(path)+" && "+l.rerun("consul-token-file", l.tokenPath()), "%s cannot see %s, because its unit hides %s", unit, path, dir)
		case path == c.StateDir:
			l.refuse(l.rerun("state-dir", config.DefaultStateDir), "%s cannot see %s, because its unit hides %s", unit, path, dir)
		default:
			l.refuse(command("cp", "-RLp", path, configDir+"/"), "%s cannot see %s, because its unit hides %s; copy it, and name the copy in the config that names it now", unit, path, dir)
		}
	}
	check("the gate", c.StateDir, all)
	if filepath.Dir(c.IdentityCAFile) != c.StateDir {
		check("the gate", c.IdentityCAFile, all)
	}
	check("the renewer", c.Agent.CAFile, protectHome)
	check("the renewer", c.Revocation.SignerFile, protectHome)
	for _, source := range c.Revocation.Sources {
		if !source.IsURL() {
			check("the renewer", string(source), protectHome)
		}
	}
	for _, path := range []string{c.Agent.CertFile, c.Agent.KeyFile} {
		check("the key copier", path, privateTmp)
	}
	if l.Checker.Attaches() {
		check("the heartbeat", l.Node.ConsulTokenFile, all)
	}
	for _, n := range l.heartbeatNeeds() {
		check("the heartbeat", n.path, all)
	}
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
