// Package look examines a node before set-up writes anything. It reports every
// problem at once, each with the command that mends it, and writes nothing to disk.
package look

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// A Plan is what a run is about to set up.
type Plan struct {
	// Node has the new config, which names the state directory. Its ConsulToken
	// must be the token that goes into Consul's file, if the checker has one.
	Node    checker.Node
	Checker checker.Kind
	// Beside is Node for a key publisher that runs beside the checker, or nil.
	Beside *checker.Node
	// NomadConfig are Nomad's -config paths, and ConsulConfigDir is Consul's config directory.
	NomadConfig     []string
	ConsulConfigDir string
	// Files are the files to be written, apart from the identity's.
	Files []File
	Users Users
	// Packaged is true if the packaged units will run the programs. Those hide some directories.
	Packaged bool
	// Ours are the Addresses of the node as it is set up now. One of our programs may hold those.
	Ours []network.Address
	// DryRun forbids the trial registrations in Consul.
	DryRun bool
	// Command is the command line of this run. A fix may repeat it with another flag.
	Command []string
}

// A File is a file that the current user will write.
type File struct {
	Path string
	Mode fs.FileMode
	// Group is a group ID, or group.None.
	Group int
}

// A Problem is something that is wrong, with the shell command that mends it. Neither holds a secret.
type Problem struct {
	What string `json:"what"`
	Fix  string `json:"fix"`
}

// A Report is what a look found. Set-up must write nothing if there are Problems.
type Report struct {
	Problems []Problem
	Warnings []string
}

// Err returns all the problems as one error, or nil if there are none.
func (r Report) Err() error {
	var errs []error
	for _, p := range r.Problems {
		errs = append(errs, fmt.Errorf("%s\n  fix: %s", p.What, p.Fix))
	}
	return errors.Join(errs...)
}

// Up looks at a node on which the checks are about to start. Nomad must be running
// if the node has an agent, and so must Consul if the checker uses it.
func Up(ctx context.Context, p Plan) Report {
	l := &looker{Plan: p, starting: true}
	if p.Node.Config.HasAgent() {
		l.checkAgent(ctx)
	}
	l.checkConsul(ctx)
	l.checkConsulUser(ctx)
	l.checkUnits(ctx)
	l.checkGroupGetsIn(ctx)
	l.checkPorts()
	if p.Beside != nil {
		l.Node, l.Checker = *p.Beside, checker.JWKS
		l.checkUnits(ctx)
		l.Plan = p
	}
	// The fix for a token ends by running "up" again, which succeeds only after the other fixes.
	others := slices.DeleteFunc(slices.Clone(l.Problems), l.replacesToken)
	l.Problems = slices.Concat(others, slices.DeleteFunc(l.Problems, func(p Problem) bool { return !l.replacesToken(p) }))
	return l.Report
}

// Bootstrap looks at a node on which nothing may be running yet. Only a live Consul's
// answer or the file system makes a problem, and nothing is registered in Consul.
func Bootstrap(ctx context.Context, p Plan) Report {
	l := &looker{Plan: p}
	l.checkConsul(ctx)
	l.checkConsulUser(ctx)
	l.checkGroupGetsIn(ctx)
	return l.Report
}

// A looker collects the report on one plan.
type looker struct {
	Plan
	Report
	// starting is true for Up.
	starting bool
}

func (l *looker) refuse(fix, format string, args ...any) {
	if p := (Problem{fmt.Sprintf(format, args...), fix}); !slices.Contains(l.Problems, p) {
		l.Problems = append(l.Problems, p)
	}
}

func (l *looker) warn(format string, args ...any) {
	l.Warnings = append(l.Warnings, fmt.Sprintf(format, args...))
}

// refuseIf reports a problem if serious is true, and otherwise a warning.
func (l *looker) refuseIf(serious bool, fix, format string, args ...any) {
	if serious {
		l.refuse(fix, format, args...)
	} else {
		l.warn(format, args...)
	}
}

// rerun returns this run's command line with a flag set to a value, in place of any that it had.
func (l *looker) rerun(flag, value string) string {
	var words []string
	for i := 0; i < len(l.Command); i++ {
		name, _, hasValue := strings.Cut(l.Command[i], "=")
		if name != "--"+flag && name != "-"+flag {
			words = append(words, l.Command[i])
		} else if !hasValue {
			i++
		}
	}
	if len(words) == 0 {
		words = []string{"healthcert", "up"}
	}
	return shell.Join(append(words, "--"+flag, value))
}

func command(words ...string) string { return shell.Join(words) }
