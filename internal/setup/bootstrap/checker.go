package bootstrap

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// FindProbe returns the path of healthprobe: in this program's directory, or else on PATH. The
// directory is named as it was to start this program, since a link such as "current" outlives an upgrade.
func FindProbe() (string, error) {
	started, _ := exec.LookPath(os.Args[0])
	resolved, _ := os.Executable()
	for _, self := range []string{started, resolved} {
		if path, err := exec.LookPath(filepath.Dir(self) + "/healthprobe"); self != "" && err == nil {
			return filepath.Abs(path)
		}
	}
	path, err := exec.LookPath("healthprobe")
	if err != nil {
		return "", errors.New("healthprobe is neither beside healthcert nor on PATH, and a check without it would take the agent out of DNS; install it first")
	}
	return filepath.Abs(path)
}

// checkCheckerFits refuses a checker that cannot run on this host, or would ignore --gate.
func (p *Plan) checkCheckerFits() error {
	switch {
	case p.Checker.AsksGates() || p.Checker == checker.JWKS:
		return nil
	case p.NoAgent:
		return Usagef("the checker %s needs an agent on this host; choose haproxy, blackbox, prometheus or jwks", p.Checker)
	case p.gatesGiven:
		return Usagef("the checker %s asks only this node's gate; leave out --gate, or choose haproxy, blackbox, prometheus or jwks", p.Checker)
	}
	return nil
}

// checkerLabel returns the label of the identity that the checker reads.
func (p *Plan) checkerLabel() string { return p.Spec.Label(!p.NoAgent) }

// checkerNode gathers what a checker's config is rendered from.
func (p *Plan) checkerNode(spec checker.Spec) (n checker.Node, err error) {
	identities, err := p.config.Select(spec.Label(!p.NoAgent))
	if err != nil {
		return n, err
	}
	n = checker.Node{
		Config: p.config, Identity: identities[0], Agent: p.Agent, Probe: p.Probe,
		ConsulTokenFile: p.ConsulTokenFile, RelayListen: p.RelayListen, Gates: p.Gates, Publisher: p.Publisher,
	}
	if n.Identity.Profile.Name.Role() != spec.Role {
		return n, p.config.Errorf("identity %q needs role = %q for the checker %s", n.Identity.Label, spec.Role, spec.Kind)
	}
	if n.Probe == "" && (spec.Kind.UsesConsul() || spec.Daemon != nil) {
		if n.Probe, err = FindProbe(); err != nil {
			return n, err
		}
	}
	if p.ConsulTokenFile != "" {
		n.ConsulToken, err = readfile.Secret(p.ConsulTokenFile)
	} else if spec.DefinesServices { // the file registers in Nomad's place, so it needs Nomad's token
		n.ConsulToken, err = p.Agent.Consul.Access.CurrentToken()
	}
	return n, err
}

// planChecker plans the checker's files and the operator's remaining steps.
func (p *Plan) planChecker() error {
	n, err := p.checkerNode(p.Spec)
	if err != nil {
		return err
	}
	p.Target = n
	p.steps = append(p.steps, p.SandboxSteps()...)
	if !p.NoAgent {
		p.steps = append(p.steps, "Start the gate: "+p.startCommand("healthgate", p.Command("healthgate")))
	}
	p.steps = append(p.steps, "Start the renewer: "+p.startCommand("healthcert", p.Command("healthcert", "renew")))
	p.steps = append(p.steps, p.changeSteps()...)
	if p.Checker.Attaches() {
		if err := p.checkNomadRegisters(); err != nil {
			return err
		}
	}
	if p.NoAgent && p.Checker.AsksGates() {
		p.CheckerSteps = append(p.CheckerSteps, fmt.Sprintf("On each node whose gate this host asks, add to healthcert up: --allow %s=%s", p.Spec.Role, p.config.Node))
	}
	if p.NoAgent && p.Checker.AsksGates() && len(p.Gates) == 0 {
		p.CheckerSteps = append(p.CheckerSteps, "Make the checker's config with --gate HOST:PORT, or for haproxy and prometheus with --discover: "+p.Command("healthcert", "config", string(p.Checker)))
	} else if p.Spec.File != "" {
		path, err := p.addToConfigDir(p.Spec.File, p.Spec.Render, n)
		if err != nil {
			return err
		}
		p.CheckerSteps = append(p.CheckerSteps, "Merge "+path+" into the checker's own config")
	}
	p.CheckerSteps = append(p.CheckerSteps, p.Spec.Steps(n)...)
	if checker.Publishes(p.config) {
		if err := p.planPublisher(); err != nil {
			return err
		}
	}
	p.steps = append(p.steps, p.CheckerSteps...)
	for _, d := range p.Daemons() {
		if _, err := p.addToConfigDir(d.EnvFileName(), d.EnvFile, d.Node); err != nil {
			return err
		}
		p.steps = append(p.steps, "Start "+d.Name()+": "+p.startCommand(d.UnitNames(), d.CommandLine(d.Node)))
		if p.ConfigPath == config.DefaultPath && d.Node.Identity.Group != checker.DaemonGroup {
			p.log.Warn("the packaged unit cannot read the identity's key; to use it, run this again with --group " + checker.DaemonGroup)
		}
	}
	if p.Spec.DefinesServices {
		if err := p.planServices(n); err != nil {
			return err
		}
	}
	p.steps = append(p.steps, "Prove it: "+p.Command("healthcert", "verify"))
	if n.Identity.Group == "" && (p.Spec.Daemon == nil || p.ConfigPath != config.DefaultPath) {
		p.log.Warn("only this user can read the identity's key; if the checker runs as another, name its group with --group")
	}
	return p.checkOwnership()
}

// A Daemon is a healthprobe command that the node keeps running, with what its arguments are made from.
type Daemon struct {
	*checker.Daemon
	Node checker.Node
}

// Daemons returns the checker's daemon if it has one, and the key publisher if that runs beside it.
func (p *Plan) Daemons() (daemons []Daemon) {
	if p.Spec.Daemon != nil {
		daemons = append(daemons, Daemon{p.Spec.Daemon, p.Target})
	}
	if p.Beside != nil {
		spec, _ := checker.Lookup(checker.JWKS)
		daemons = append(daemons, Daemon{spec.Daemon, *p.Beside})
	}
	return daemons
}

// addToConfigDir renders a file, and plans it in the directory of healthcert's config.
func (p *Plan) addToConfigDir(name string, render func(checker.Node) ([]byte, error), n checker.Node) (path string, err error) {
	text, err := render(n)
	path = filepath.Join(filepath.Dir(p.ConfigPath), name)
	p.checkerFiles = append(p.checkerFiles, publicFile(path, text))
	return path, err
}
