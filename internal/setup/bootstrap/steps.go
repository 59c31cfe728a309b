package bootstrap

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// SandboxSteps returns the steps that loosen the renewer's systemd sandbox where this
// config needs it. Without them the first renewal would fail, days from now.
func (p *Plan) SandboxSteps() (steps []string) {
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
	if slices.ContainsFunc(p.config.Revocation.Sources, isOnAnotherHost) {
		steps = append(steps, "If a CRL's server has a public address, add it to IPAddressAllow="+how)
	}
	return steps
}

func isOnAnotherHost(source config.CRLSource) bool {
	u, err := url.Parse(string(source))
	return err == nil && source.IsURL() && !isLoopback(u.Hostname())
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// changeSteps returns what the operator must do about the previous checker, when this run chooses another.
func (p *Plan) changeSteps() []string {
	switch previous := p.Previous.Checker; {
	case previous == p.Checker || previous == checker.JWKS || len(p.Previous.Files) == 0:
		return nil
	case previous.Attaches() && p.Checker == checker.Consul:
		return []string{"Restart the heartbeat, which then replaces its earlier checks: systemctl restart " + p.Spec.Daemon.Unit()}
	case p.handsOver():
		spec, _ := checker.Lookup(previous)
		if spec.Daemon == nil {
			return nil
		}
		return []string{"Stop the earlier relay: systemctl disable --now " + spec.Daemon.Unit()}
	default:
		return leavingSteps(previous, p.Spec.DefinesServices)
	}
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
		steps = append(steps, "Stop "+d.Name()+": systemctl disable --now "+d.UnitNames())
	}
	if kind == checker.Consul {
		steps = append(steps, "Take the heartbeat's checks and service out of Consul: healthcert down, or healthcert up to go on with another checker")
	}
	if kind == checker.ConsulTTL && !nextDefinesServices {
		steps = append(steps, "Restart Nomad at once, which removes the heartbeat's checks before they turn critical")
	}
	return steps
}

// Command returns a command line that runs one of our programs with this config.
func (p *Plan) Command(program string, args ...string) string {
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
