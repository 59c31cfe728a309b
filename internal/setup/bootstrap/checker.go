package bootstrap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/shell"
	"github.com/healthcert/healthcert/policy"
)

// dropInName sorts after the names that people give their files.
const dropInName = "zz-healthcert.hcl"

// FindProbe returns the healthprobe that lies beside this program, else the one on PATH.
func FindProbe() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "healthprobe")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("healthprobe")
	if err != nil {
		return "", errors.New("healthprobe is neither beside healthcert nor on PATH, and a check without it would take the agent out of DNS; install it first")
	}
	return filepath.Abs(path)
}

// checkerLabel names the identity that the checker reads.
func (p *plan) checkerLabel() string {
	if p.spec.Role == policy.Health {
		return IdentityLabel
	}
	return string(p.Checker)
}

// fitIdentity gives the checker an identity of the role and the form that it needs.
func (p *plan) fitIdentity(root *hclwrite.Body) {
	identity, isNew := ensureBlock(root, "identity", p.checkerLabel())
	if isNew {
		set(identity, "role", string(p.spec.Role))
	}
	if p.Group != "" {
		set(identity, "group", p.Group)
	}
	if p.spec.ReuseKey {
		identity.SetAttributeValue("reuse_key", cty.True)
	}
}

func (p *plan) checkerNode() (n checker.Node, err error) {
	identities, err := p.config.Select(p.checkerLabel())
	if err != nil {
		return n, err
	}
	n = checker.Node{
		Config: p.config, Identity: identities[0], Agent: p.agent, Probe: p.Probe,
		ConsulTokenFile: p.ConsulTokenFile, RelayListen: p.RelayListen,
	}
	if n.Identity.Profile.Name.Role() != p.spec.Role {
		return n, p.config.Errorf("identity %q needs role = %q for the checker %s", n.Identity.Label, p.spec.Role, p.Checker)
	}
	if n.Probe == "" && p.Checker.UsesConsul() {
		if n.Probe, err = FindProbe(); err != nil {
			return n, err
		}
	}
	if p.ConsulTokenFile != "" {
		n.ConsulToken, err = readfile.Secret(p.ConsulTokenFile)
	}
	return n, err
}

func (p *plan) planChecker() error {
	n, err := p.checkerNode()
	if err != nil {
		return err
	}
	p.steps = append(p.steps, p.sandboxSteps()...)
	p.steps = append(p.steps,
		"Start the gate: "+p.startCommand("healthgate", p.command("healthgate")),
		"Start the renewer: "+p.startCommand("healthcert", p.command("healthcert", "renew")))
	if p.previous.Checker != p.Checker && len(p.previous.Files) > 0 {
		p.steps = append(p.steps, leavingSteps(p.previous.Checker, p.spec.DefinesServices)...)
	}
	if p.Checker == checker.ConsulTTL {
		if err := p.checkAdvertised(); err != nil {
			return err
		}
	}
	if p.spec.File != "" {
		path, err := p.planBeside(p.spec.File, p.spec.Render, n)
		if err != nil {
			return err
		}
		p.steps = append(p.steps, "Merge "+path+" into the checker's own config")
	}
	p.steps = append(p.steps, p.spec.Steps(n)...)
	if d := p.spec.Daemon; d != nil {
		if _, err := p.planBeside(d.EnvFileName(), d.EnvFile, n); err != nil {
			return err
		}
		p.steps = append(p.steps, "Start the "+d.Command+": "+p.startCommand(d.Unit(), d.CommandLine(n)))
	}
	if p.spec.DefinesServices {
		if err := p.planServices(n); err != nil {
			return err
		}
	}
	p.steps = append(p.steps, "Prove it: "+p.command("healthcert", "verify"))
	if p.spec.Daemon != nil && p.ConfigPath == config.DefaultPath && n.Identity.Group != checker.DaemonGroup {
		p.log.Warn("the packaged unit cannot read the identity's key; to use it, run this again with --group " + checker.DaemonGroup)
	} else if n.Identity.Group == "" {
		p.log.Warn("only this user can read the identity's key; if the checker runs as another, name its group with --group")
	}
	return p.checkOwnership()
}

// leavingSteps take a checker out of service once its files are gone. replaced is
// true if the next one defines the services, and so has its own steps for Nomad and Consul.
func leavingSteps(kind checker.Kind, replaced bool) (steps []string) {
	spec, err := checker.Lookup(kind)
	if err != nil { // from a later release
		return []string{"Stop using the checker " + string(kind)}
	}
	if spec.File != "" {
		steps = append(steps, "Take what came from "+spec.File+" out of the checker's own config")
	}
	if spec.DefinesServices && !replaced {
		steps = append(steps, "Restart Nomad, so that it registers itself again", "Reload Consul: consul reload")
	}
	if d := spec.Daemon; d != nil {
		steps = append(steps, "Stop the "+d.Command+": systemctl disable --now "+d.Unit())
	}
	if kind == checker.ConsulTTL && !replaced {
		steps = append(steps, "Restart Nomad at once, which removes the heartbeat's checks before they turn critical")
	}
	return steps
}

// planBeside adds a file to the config file's directory.
func (p *plan) planBeside(name string, render func(checker.Node) ([]byte, error), n checker.Node) (path string, err error) {
	text, err := render(n)
	path = filepath.Join(filepath.Dir(p.ConfigPath), name)
	p.added = append(p.added, public(path, text))
	return path, err
}

// checkAdvertised makes sure that a heartbeat will have services to attach to,
// once an earlier run's drop-in is gone.
func (p *plan) checkAdvertised() error {
	var emptied []nomadconf.File
	if dropIn, _ := p.dropIn(); slices.Contains(p.previous.Files, dropIn.path) {
		emptied = append(emptied, nomadconf.File{Path: dropIn.path, Text: []byte("\n")})
	}
	agent, err := nomadconf.Load(p.NomadConfig, emptied...)
	if err == nil && !agent.Consul.AutoAdvertise {
		err = fmt.Errorf("%s turns consul.auto_advertise off, so Nomad registers no service for %s to check; remove that setting, or choose another --checker",
			agent.Consul.AutoAdvertiseFile, checker.ConsulTTL)
	}
	return err
}

func (p *plan) command(program string, args ...string) string {
	if p.ConfigPath != config.DefaultPath {
		args = slices.Concat([]string{"--config", p.ConfigPath}, args)
	}
	return shell.Join(slices.Concat([]string{program}, args))
}

// startCommand names the packaged unit only where that would read this config.
func (p *plan) startCommand(unit, plain string) string {
	if p.ConfigPath != config.DefaultPath {
		return plain
	}
	return fmt.Sprintf("systemctl enable --now %s (without systemd: %s)", unit, plain)
}

// planServices hands Nomad's registration over to a file in Consul's config.
func (p *plan) planServices(n checker.Node) error {
	dir, err := os.Stat(p.ConsulConfigDir)
	if err != nil || !dir.IsDir() {
		return fmt.Errorf("Consul's config directory %s does not exist; name it with --consul-config-dir", p.ConsulConfigDir)
	}
	text, err := p.spec.Render(n)
	if err != nil {
		return err
	}
	services := public(filepath.Join(p.ConsulConfigDir, "healthcert-"+p.config.Node+".json"), text)
	if n.ConsulToken != "" {
		group, err := p.consulGroup(dir, n.Identity)
		if err != nil {
			return UsageError{err}
		}
		services.file = atomicfile.Private(services.file.Name, text, group)
	}
	dropIn, restart := p.dropIn()
	merged, err := nomadconf.Load(p.NomadConfig, nomadconf.File{Path: dropIn.path, Text: dropIn.file.Data})
	if err != nil {
		return err
	}
	if merged.Consul.AutoAdvertise {
		return fmt.Errorf("%s turns consul.auto_advertise on after %s would turn it off, which would leave the agent registered with no check; remove that setting", merged.Consul.AutoAdvertiseFile, dropIn.path)
	}
	p.added = append(p.added, services, dropIn)
	// In this order the agent is never absent from DNS.
	p.steps = append(p.steps, "Reload Consul: consul reload", restart)
	return nil
}

// consulGroup is the best guess at the group that Consul runs in. It exits at
// start over a file that it cannot read.
func (p *plan) consulGroup(configDir fs.FileInfo, id config.Identity) (int, error) {
	if id.Group != "" && p.spec.Daemon == nil { // Consul itself is the checker
		return group.Lookup(id.Group)
	}
	if named, err := group.Lookup("consul"); err == nil && groupOf(configDir) == 0 {
		return named, nil
	}
	return groupOf(configDir), nil
}

// dropIn goes in the last directory of Nomad's config, or beside its last file if it has none.
func (p *plan) dropIn() (c change, step string) {
	for _, path := range slices.Backward(p.NomadConfig) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return public(filepath.Join(path, dropInName), []byte(checker.NomadDropIn)), "Restart Nomad, so that it stops registering itself without a check"
		}
	}
	c = public(filepath.Join(filepath.Dir(p.NomadConfig[len(p.NomadConfig)-1]), dropInName), []byte(checker.NomadDropIn))
	return c, "Restart Nomad, and unless it reads that whole directory, add: " + shell.Join([]string{"-config", c.path})
}

func (p *plan) checkOwnership() error {
	for _, c := range p.added {
		old, err := os.ReadFile(c.path)
		if errors.Is(err, fs.ErrNotExist) || slices.Contains(p.previous.Files, c.path) || c.hasContent() || bytes.HasPrefix(old, []byte(marker)) {
			continue
		}
		return cmp.Or(err, fmt.Errorf("%s exists and is not from this node's bootstrap, which never edits your files; move it away", c.path))
	}
	return nil
}
