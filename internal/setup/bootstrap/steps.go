package bootstrap

import (
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// sandboxSteps returns the steps that loosen the renewer's systemd sandbox where this
// config needs it. Without them the first renewal would fail, days from now.
func (p *Plan) sandboxSteps() (steps []string) {
	if p.ConfigPath != config.DefaultPath {
		return nil
	}
	const how = `, in "systemctl edit healthcert"`
	if !strings.HasPrefix(p.StateDir+"/", config.DefaultStateDir+"/") {
		steps = append(steps, "Let the renewer write in "+p.StateDir+": add it to ReadWritePaths="+how)
	}
	if p.config.Issuer.Local == nil {
		steps = append(steps, "If the CA or the DNS resolver has a public address, add it to IPAddressAllow="+how)
	}
	return steps
}

// leavingSteps returns what the operator must do to stop using a checker whose files are
// removed. If the next checker defines the services, its own steps restart Nomad and
// reload Consul, so those are left out here.
func leavingSteps(kind checker.Kind, nextDefinesServices bool) (steps []string) {
	spec, err := checker.Lookup(kind)
	if err != nil { // from a later release
		return []string{"Stop using the checker " + string(kind)}
	}
	if spec.File != "" {
		steps = append(steps, "Take what came from "+spec.File+" out of the checker's own config")
	}
	if spec.DefinesServices && !nextDefinesServices {
		steps = append(steps, "Restart Nomad, so that it registers itself again", "Reload Consul: consul reload")
	}
	if d := spec.Daemon; d != nil {
		steps = append(steps, "Stop the "+d.Command+": systemctl disable --now "+d.Unit())
	}
	if kind == checker.ConsulTTL && !nextDefinesServices {
		steps = append(steps, "Restart Nomad at once, which removes the heartbeat's checks before they turn critical")
	}
	return steps
}

// command returns a command line that runs one of our programs with this config.
func (p *Plan) command(program string, args ...string) string {
	if p.ConfigPath != config.DefaultPath {
		args = slices.Concat([]string{"--config", p.ConfigPath}, args)
	}
	return shell.Join(slices.Concat([]string{program}, args))
}

// startCommand says how to start a program. It offers the packaged unit only if the
// config is at the default path, since the unit reads no other.
func (p *Plan) startCommand(unit, commandLine string) string {
	if p.ConfigPath != config.DefaultPath {
		return commandLine
	}
	return fmt.Sprintf("systemctl enable --now %s (without systemd: %s)", unit, commandLine)
}
