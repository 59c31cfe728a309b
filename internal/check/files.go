package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// canWriteChanges checks that this user may write every file, so that set-up does not stop halfway.
func canWriteChanges(_ context.Context, p node.Plan) []node.Finding {
	if p.Spec.DryRun {
		return nil
	}
	for _, c := range p.Changes {
		if c.Action != node.Write && c.Action != node.SaveRecord {
			continue
		}
		dir := filepath.Dir(c.Target)
		if err := node.CanWriteIn(dir); err != nil {
			return one(ask(toDisk, "write").fail("run this as root",
				"cannot write in %s as user ID %d: %v", dir, os.Geteuid(), err))
		}
	}
	return nil
}

// Drift returns a warning for each of set-up's files that no longer fits Nomad's settings.
func Drift(ctx context.Context, p node.Plan) (warnings []string) {
	if len(p.Facts.Have.Files) == 0 {
		p.Want.Files = nil // the node is down, so it should have no checker's file
	}
	for _, f := range slices.Concat(configIsCurrent(ctx, p), filesAreCurrent(ctx, p)) {
		if f.Result == node.Fail {
			warnings = append(warnings, f.String())
		}
	}
	return warnings
}

// nodeIsUp fails a node that "healthcert down" has taken down: its record lists checkers, but none of their files.
func nodeIsUp(_ context.Context, p node.Plan) []node.Finding {
	needsFile := func(c node.Checker) bool { return !p.Spec.LacksGates(c) }
	if len(p.Spec.Stored.Files) > 0 || !slices.ContainsFunc(p.Spec.Checkers, needsFile) {
		return nil
	}
	return one(ask(toDisk, "checkers").fail("run "+p.SetUpAgain(),
		`the node is down: "healthcert down" has removed its checkers' files`))
}

// hasChecker notes a node whose last checker was removed. That is no fault, since other hosts may ask its gate.
func hasChecker(_ context.Context, p node.Plan) []node.Finding {
	if !p.Spec.Stored.Exists() || len(p.Spec.Checkers) > 0 || p.Spec.Retired != "" {
		return nil
	}
	return one(ask(toDisk, "checkers").note("to add one, run "+p.SetUpAgain()+" "+checkerFlag.with("KIND"),
		"the node has no checker, so nothing here watches the agent"))
}

// configIsCurrent compares our config with what set-up would write now. It skips a config that the operator wrote.
func configIsCurrent(_ context.Context, p node.Plan) []node.Finding {
	switch {
	case !p.Spec.Stored.Exists():
		return nil
	case p.DesireErr != nil:
		problem := node.ProblemsOf(p.DesireErr)[0]
		return one(compareRow(p.Spec.ConfigPath).fail(problem.Fix, "%s", problem.What))
	}
	have := p.Facts.Have.ConfigFile
	have.Text = hclwrite.Format(have.Text) // the operator's spacing is no difference
	return one(compareFile(have, p.Want.ConfigFile, "once Nomad runs on its config, run "+p.SetUpAgain()))
}

// filesAreCurrent compares each checker's file with what set-up would write now.
func filesAreCurrent(_ context.Context, p node.Plan) (findings []node.Finding) {
	if p.DesireErr != nil { // configIsCurrent reports it
		return nil
	}
	fix := "run " + p.SetUpAgain()
	if !p.Spec.Stored.Up {
		fix += ", and then restart what reads the file"
	}
	// The heartbeat's file repeats variables from nomad.env, which perhaps only root may read.
	envErr := p.Facts.Agent.Consul.EnvironmentErr
	for _, want := range p.Want.Files {
		isHeartbeatFile := filepath.Base(want.Path) == render.Consul.FileName()
		if isHeartbeatFile && errors.Is(envErr, fs.ErrPermission) {
			findings = append(findings, compareRow(want.Path).unknown("run this as root", "%v", envErr))
		} else {
			findings = append(findings, compareFile(p.Facts.Have.Files.At(want.Path), want, fix))
		}
	}
	return findings
}

func compareRow(path string) row { return ask(toDisk, "compare "+filepath.Base(path)) }

// compareFile compares the settings in a file with those that it should have. A difference in form is only a note.
func compareFile(have, want node.File, fix string) node.Finding {
	r := compareRow(want.Path)
	extra, missing := render.Compare(have.Text, want.Text)
	missing = withoutNewHeartbeatFlags(missing, have)
	var differences []string
	if len(extra) > 0 {
		differences = append(differences, fmt.Sprintf("it has %.400s", strings.Join(extra, ", ")))
	}
	if len(missing) > 0 {
		differences = append(differences, fmt.Sprintf("it should have %.400s", strings.Join(missing, ", ")))
	}
	switch {
	case have.Path == "":
		return r.fail(fix, "%s is missing", want.Path)
	case len(differences) > 0:
		return r.fail(fix, "%s is out of date: %s", want.Path, strings.Join(differences, ", and "))
	case string(have.Text) != string(want.Text):
		return r.note("",
			"%s has the right settings, and the next set-up rewrites it in this release's form", want.Path)
	}
	return r.pass("it fits Nomad's settings")
}

// startsAtBoot finds a unit that runs now, and would not after a reboot.
func startsAtBoot(_ context.Context, p node.Plan) (findings []node.Finding) {
	if !p.Spec.Stored.Up {
		return nil
	}
	for _, unit := range slices.Sorted(maps.Keys(p.Facts.Have.Units)) {
		state := p.Facts.Have.Units[unit]
		isStartedBySocket := unit == node.PublisherUnit
		if state.Active && !state.Enabled && !isStartedBySocket {
			findings = append(findings, ask(toSystemd, string(unit)).fail("systemctl enable "+string(unit),
				"it runs, but would not start at boot"))
		}
	}
	return findings
}
