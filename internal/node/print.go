package node

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/delegate"
)

// printAction prints one line of what a command has done, with the actions in a column.
func printAction(out io.Writer, action, what string) { fmt.Fprintf(out, "%-13s %s\n", action, what) }

// print prints a line such as "wrote FILE", or in a dry run "would write FILE".
func (c Change) print(out io.Writer, isDryRun bool) {
	var done string             // the verb in a real run
	planned := string(c.Action) // the verb after "would"
	what := c.Target
	switch c.Action {
	case Write:
		done = "wrote"
	case InstallSigner:
		done, planned, what = "wrote", "write", "the delegate in "+c.Target
		if delegate.IsNodeCA(c.Signer.Leaf()) {
			what = "the node CA in " + c.Target
		}
	case RetireChecker:
		if isDryRun { // a real run prints each of its parts
			printAction(out, "would retire", "the checks in "+cmp.Or(c.Target, "Consul's directory"))
		}
		return
	case Issue:
		done, what = "issued", identityIn(c.Config, c.Label).Profile.Name.String()+" in "+c.Target
	case Remove, Erase, RemoveStandIn:
		done, planned = "removed", "remove"
	case Detach:
		done, planned, what = "removed", "remove", "our checks from Consul"
	case Stop:
		done = "stopped"
	case Start, Restart, Reload:
		done = planned + "ed"
	default:
		return
	}
	if isDryRun {
		done = "would " + planned
	}
	printAction(out, done, what)
}

// printChoices says which defaults a set-up has taken, and what it leaves as it is.
func (a *applier) printChoices() {
	p := a.plan
	if !p.Spec.Goal.SetsUp() {
		return
	}
	if p.Facts.Issuer.IsNodeCA && !p.Spec.Issuer.NodeCA && !p.Spec.hadNodeCA() {
		printAction(a.Out, "chose",
			"a node CA (--node-ca), which only this node's gate trusts; for the agent CA, give --delegate")
	}
	if p.Spec.AssumesNoConsul && !p.Spec.Stored.AssumesNoConsul {
		printAction(a.Out, "chose", "the checker http, since there is no sign of Consul")
	}
	for _, dir := range sortedKeys(p.Want.Identities) {
		id := identityIn(p.Want.Config, p.Want.Identities[dir].Label)
		if id.Dir == dir && !p.does(Issue, dir) {
			printAction(a.Out, "unchanged", id.Profile.Name.String()+" in "+dir)
		}
	}
	for _, file := range slices.Concat([]File{p.Want.ConfigFile}, p.Want.Files) {
		if !p.Writes(file.Path) {
			printAction(a.Out, "unchanged", file.Path)
		}
	}
}

// preview prints the changes of a dry run, with the text of each file.
func (a *applier) preview() {
	for _, c := range a.plan.Changes {
		a.changed = true
		c.print(a.Out, true)
		if c.Action == Write && c.Target != a.plan.Want.NodeCAFile.Path { // a real run makes a different node CA
			for line := range strings.Lines(string(c.Text)) {
				fmt.Fprint(a.Out, "    | ", line)
			}
		}
	}
	if a.plan.Spec.Goal.takesDown() || a.plan.Spec.Goal == Provision {
		a.printSummary()
	}
}

// proof says what the checks after a set-up have shown.
func (p Plan) proof() string {
	switch {
	case p.IsStaged():
		return "the agent answers through the gate, which lets the identity ask nothing else"
	case p.Spec.HasAgent:
		return "the agent answers through the gate, and the identity can ask nothing else"
	case slices.ContainsFunc(p.Spec.Checkers, func(c Checker) bool { return len(c.Gates) > 0 }):
		return "a gate answers the identity, which can ask nothing else"
	}
	return "the identity is issued"
}

// printSummary ends a command's output with the node's state, and the steps that are left to the operator.
func (a *applier) printSummary() {
	p, s := a.plan, a.plan.Spec
	name := cmp.Or(s.Stored.NomadName, "This node")
	if c := cmp.Or(p.Want.Config, s.Stored.Config); c != nil {
		name = c.Node
	}
	switch {
	case s.Goal.takesDown() && !a.changed && s.Stored.ConfigText == nil:
		fmt.Fprintf(a.Out, "Nothing to do: there is no %s. If this node has another config, name it with --config.\n",
			s.ConfigPath)
	case s.Goal.takesDown() && !a.changed:
		fmt.Fprintln(a.Out, "Nothing to do: that is not set up here, or is down already.")
	case s.DryRun || s.Goal == Provision:
		// Nothing was started or stopped.
	case s.stopsAll():
		fmt.Fprintf(a.Out, "\n%s is down.\n", name)
	case s.NoStart:
		fmt.Fprintln(a.Out, "\nKeep these running:")
		for _, program := range p.programs() {
			fmt.Fprintf(a.Out, "  %s\n", program.commandLine)
		}
	default:
		fmt.Fprintf(a.Out, "\n%s is up, with %s.\n", name, p.describeCheckers())
	}
	standIn := p.Want.StandIn
	if standIn.Path != "" && !standIn.IsPending {
		fmt.Fprintln(a.Out, standIn.Path,
			"keeps the agent in DNS until Nomad next restarts. After that, up or down removes it.")
	}
	for _, warning := range p.warningsForDown() {
		a.Log.Warn(warning)
	}
	a.printSteps(slices.Concat(p.steps(), p.Leftovers.Token, p.Leftovers.Other))
}

// printSteps adds steps to those that the changes have left, and prints them all.
func (a *applier) printSteps(steps []string) {
	a.steps = append(a.steps, steps...)
	if len(a.steps) > 0 {
		fmt.Fprintln(a.Out, "\nRemaining steps:")
	}
	for i, step := range a.steps {
		fmt.Fprintf(a.Out, "  %d. %s\n", i+1, step)
	}
}

func (p Plan) describeCheckers() string {
	var names []string
	for _, kind := range p.kinds() {
		names = append(names, string(kind))
	}
	switch len(names) {
	case 0:
		return "no checker"
	case 1:
		return "the checker " + names[0]
	}
	last := len(names) - 1
	return "the checkers " + strings.Join(names[:last], ", ") + " and " + names[last]
}
