package bootstrap

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// planServices plans the Consul file that registers the agent's services with our
// checks, and the drop-in that stops Nomad from registering them itself.
func (p *Plan) planServices(n checker.Node) error {
	dir, err := os.Stat(p.ConsulConfigDir)
	if err != nil || !dir.IsDir() {
		return fmt.Errorf("Consul's config directory %s does not exist; name it with --consul-config-dir", p.ConsulConfigDir)
	}
	path := filepath.Join(p.ConsulConfigDir, "healthcert-"+p.config.Node+".json")
	text, err := p.renderServices(n, path)
	if err != nil {
		return err
	}
	services := publicFile(path, text)
	if n.ConsulToken != "" {
		gid, err := consulGroup(p.Spec, n.Identity.Group, groupOf(dir), group.Lookup)
		if err != nil {
			return UsageError{err}
		}
		services.File = atomicfile.Private(services.Name, text, gid)
	}
	dropIn, restart := nomadDropIn(p.NomadConfig)
	merged, err := nomadconf.Load(p.NomadConfig, nomadconf.File{Path: dropIn.path, Text: dropIn.Data})
	if err != nil {
		return err
	}
	if merged.Consul.AutoAdvertise {
		return fmt.Errorf("%s turns consul.auto_advertise on after %s would turn it off, which would leave the agent registered with no check; remove that setting", merged.Consul.AutoAdvertiseFile, dropIn.path)
	}
	p.checkerFiles = append(p.checkerFiles, services, dropIn)
	// Consul loads our services before Nomad drops its own, so the agent never leaves DNS.
	steps := []string{"Reload Consul: consul reload", restart}
	p.steps, p.CheckerSteps = append(p.steps, steps...), append(p.CheckerSteps, steps...)
	return nil
}

// renderServices returns the text for our Consul file at path. A file that differs only in how its
// checks start, or only in fields that the first release did not write, is kept as it is.
func (p *Plan) renderServices(n checker.Node, path string) ([]byte, error) {
	passing, err := p.Spec.Render(n)
	if err != nil {
		return nil, err
	}
	critical, criticalErr := checker.StartingCritical(passing)
	released, releasedErr := checker.AsFirstReleased(passing)
	if err := cmp.Or(criticalErr, releasedErr); err != nil {
		return nil, err
	}
	for _, text := range [][]byte{passing, critical, released} {
		if publicFile(path, text).hasSameContent() {
			return text, nil
		}
	}
	return p.Spec.RenderForLoading(n)
}

// consulGroup guesses the group that Consul runs in, which must be able to read a file
// with a token: Consul does not start otherwise. dirGroup is the group of Consul's
// config directory, and lookup turns a group's name into its ID.
func consulGroup(spec checker.Spec, identityGroup string, dirGroup int, lookup func(string) (int, error)) (int, error) {
	if identityGroup != "" && spec.Daemon == nil { // Consul itself reads the identity, so that is its group
		return lookup(identityGroup)
	}
	if named, err := lookup("consul"); err == nil && dirGroup == 0 {
		return named, nil
	}
	return dirGroup, nil
}

// nomadDropIn returns the drop-in, and the step that makes Nomad read it. It goes in the last
// directory among Nomad's -config paths, or next to the last file if none is a directory.
func nomadDropIn(nomadConfig []string) (f plannedFile, step string) {
	for _, path := range slices.Backward(nomadConfig) {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return publicFile(filepath.Join(path, nomadconf.DropInName), []byte(checker.NomadDropIn)), "Restart Nomad, so that it stops registering itself without a check"
		}
	}
	f = publicFile(filepath.Join(filepath.Dir(nomadConfig[len(nomadConfig)-1]), nomadconf.DropInName), []byte(checker.NomadDropIn))
	return f, "Restart Nomad, and unless it reads that whole directory, add: " + shell.Join([]string{"-config", f.path})
}

// checkNomadRegisters checks that Nomad will register its own services once an earlier
// run's drop-in is removed. The heartbeat attaches its checks to those services.
func (p *Plan) checkNomadRegisters() error {
	var emptied []nomadconf.File
	if dropIn, _ := nomadDropIn(p.NomadConfig); slices.Contains(p.Previous.Files, dropIn.path) {
		emptied = append(emptied, nomadconf.File{Path: dropIn.path, Text: []byte("\n")})
	}
	agent, err := nomadconf.Load(p.NomadConfig, emptied...)
	if err == nil && !agent.Consul.AutoAdvertise {
		err = fmt.Errorf("%s turns consul.auto_advertise off, so Nomad registers no service for %s to check; remove that setting, or choose another --checker",
			agent.Consul.AutoAdvertiseFile, p.Checker)
	}
	return err
}
