package node

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/render"
)

// ProbePath returns the path of healthprobe in this program's directory, or else its bare name. It does not resolve
// links in the directory's path, because a link such as "current" still works after an upgrade.
func ProbePath() string {
	const name = "healthprobe"
	self, _ := exec.LookPath(os.Args[0]) // without it, the bare name is the best guess
	path, err := filepath.Abs(filepath.Join(filepath.Dir(self), name))
	if self != "" && err == nil && !isMissing(path) {
		return path
	}
	return name
}

// A program is one of ours that the node must keep running.
type program struct {
	name        string
	units       []Unit
	commandLine string
}

// howToStart returns the command that starts the program. It offers the packaged units only if they read this config.
func (p program) howToStart(isUnitConfig bool) string {
	if !isUnitConfig {
		return p.commandLine
	}
	command := "systemctl enable --now"
	for _, unit := range p.units {
		command += " " + strings.TrimSuffix(string(unit), ".service")
	}
	return command + " (without systemd: " + p.commandLine + ")"
}

func (p Plan) programs() (all []program) {
	if p.Spec.HasAgent {
		all = append(all, program{"the gate", []Unit{GateUnit}, p.Spec.Command("healthgate")})
	}
	all = append(all, program{"the renewer", []Unit{RenewerUnit}, p.Spec.Command("healthcert", "renew")})
	for _, c := range p.Spec.Checkers {
		if d := c.Kind.Daemon(); d != nil {
			all = append(all, program{d.Name, unitsOf(c.Kind), d.CommandLine(ProbePath(), p.Input(c))})
		}
	}
	return all
}

// steps returns what the command leaves to the operator.
func (p Plan) steps() (steps []string) {
	s := p.Spec
	if s.Goal.takesDown() {
		return p.stepsForDown()
	}
	renewerCanWrite := strings.HasPrefix(s.StateDir+"/", config.DefaultStateDir+"/")
	if s.IsUnitConfig && !renewerCanWrite && !s.NoStart && p.Writes(s.ConfigPath) {
		steps = append(steps,
			"Let the renewer write in "+s.StateDir+`: add it to ReadWritePaths=, in "systemctl edit healthcert"`)
	}
	if s.Goal == Provision {
		for _, program := range p.programs() {
			steps = append(steps, "Start "+program.name+": "+program.howToStart(s.IsUnitConfig))
		}
	}
	for _, c := range s.Checkers {
		steps = append(steps, p.stepsFor(c)...)
	}
	if !s.ManagesUnits {
		steps = append(steps, "Prove it: "+s.Command("healthcert", "verify"))
	}
	return append(steps, p.stepsForStaging()...)
}

// stepsFor returns the steps for one checker. Bootstrap always gives them all. Other commands give
// the steps that connect a checker only if the checker is new or its file has changed.
func (p Plan) stepsFor(c Checker) (steps []string) {
	s, in, path := p.Spec, p.Input(c), p.Spec.filePath(c.Kind)
	daemon := c.Kind.Daemon()
	rewritesFile := p.Writes(path) && p.Facts.Have.Files.At(path).Path != ""
	if daemon != nil && rewritesFile && !s.ManagesUnits {
		steps = append(steps, "Restart "+daemon.Name+", whose arguments have changed")
	}
	gainsHook := c.Kind.OnRenew() != nil && len(s.Stored.Identity(c.Identity).OnRenew) == 0
	if gainsHook && !s.ManagesUnits {
		steps = append(steps, fmt.Sprintf("If %q does not reload the checker here, change on_renew in identity %q. "+
			"Reload it once now, if it runs", render.Shell(in.Identity.OnRenew...), c.Identity))
	}
	if s.Goal != Provision && s.Stored.Has(c.Kind) && !p.Writes(path) {
		return steps
	}
	hasTriedTheGates := s.startsUnits() && !s.LacksGates(c) // and has warned of each that refuses
	if s.asksOtherGates(c) && !hasTriedTheGates {
		steps = append(steps, fmt.Sprintf("On each node whose gate this host asks, add to healthcert up: --allow %s=%s",
			c.Kind.Role(), in.Config.Node))
	}
	if s.LacksGates(c) {
		steps = append(steps, "Make the checker's config with --gate HOST:PORT, "+
			"or for haproxy and prometheus with --discover: "+s.Command("healthcert", "config", string(c.Kind)))
	} else if daemon == nil {
		steps = append(steps, "Merge "+path+" into the checker's own config")
	}
	return append(steps, c.Kind.Steps(in)...)
}

func (s Spec) asksOtherGates(c Checker) bool { return !s.HasAgent || len(c.Gates) > 0 }

// removedKinds returns the checkers whose files the plan removes.
func (p Plan) removedKinds() []render.Kind {
	stays := func(kind render.Kind) bool { return !p.does(Remove, p.Spec.filePath(kind)) }
	return slices.DeleteFunc(render.Kinds(), stays)
}

// drops reports whether the node loses a checker. The checker may have no file to remove: an
// earlier "down" has removed it, or the operator has made its config with "healthcert config".
func (p Plan) drops(kind render.Kind) bool {
	return p.Spec.Stored.Has(kind) && !p.Want.Record.Has(kind)
}

func (p Plan) stepsForDown() (steps []string) {
	var running []string
	for _, kind := range render.Kinds() {
		d, losesFile := kind.Daemon(), slices.Contains(p.removedKinds(), kind)
		if d != nil && losesFile {
			running = append(running, `"healthprobe `+d.Command+`"`)
		} else if d == nil && (losesFile || p.drops(kind)) {
			steps = append(steps, "Take what came from "+kind.FileName()+" out of the checker's own config")
		}
	}
	wasSetUp := len(p.removedKinds()) > 0 || p.Spec.Stored.Up || p.Facts.Have.StandIn.IsPending
	if p.Spec.stopsAll() && wasSetUp {
		ours := `"healthcert renew"`
		if p.Spec.HasAgent {
			ours = "healthgate and " + ours
		}
		running = append(running, ours)
	}
	ranAsUnits := p.Spec.ManagesUnits && p.Systemd.Running && len(p.Facts.Have.Units) > 0
	if len(running) > 0 && !ranAsUnits {
		steps = append(steps, "Stop these, if they still run: "+strings.Join(running, ", "))
	}
	return steps
}

// warningsForDown say who else will notice that a checker has gone.
func (p Plan) warningsForDown() (warnings []string) {
	if p.Spec.Stored.Has(render.HTTP) && slices.Contains(p.removedKinds(), render.HTTP) {
		warnings = append(warnings, "the load balancer's check on this node fails once the relay has stopped; "+
			"remove that check, or the node leaves the pool")
	}
	erasesIdentity := slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Action == Erase })
	if p.drops(render.HAProxy) && erasesIdentity {
		warnings = append(warnings, "HAProxy cannot reload or restart while its config names the identity's files")
	}
	if slices.Contains(p.removedKinds(), render.JWKS) {
		warnings = append(warnings, "a Vault or Consul that gets Nomad's keys from this host can no longer "+
			"fetch them, and logins by workload identity will fail")
	}
	return warnings
}
