package check

import (
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// A flag is one of set-up's flags that takes a value.
type flag string

const (
	agentCAFlag     flag = "--agent-ca"
	checkerFlag     flag = "--checker"
	crlFlag         flag = "--crl"
	crlSignerFlag   flag = "--crl-signer"
	gateFlag        flag = "--gate"
	gateListenFlag  flag = "--gate-listen"
	groupFlag       flag = "--group"
	identityCAFlag  flag = "--identity-ca"
	relayListenFlag flag = "--relay-listen"
	stateDirFlag    flag = "--state-dir"
	tokenFileFlag   flag = "--consul-token-file" //nolint:gosec // the name of a flag is no secret
)

// with returns the flag and a value, quoted for a shell.
func (f flag) with(value string) string { return render.Shell(string(f), value) }

// setUpWithout returns the set-up command that is running, less some flags and their values.
// Under verify, it returns the command that sets the node up again.
func setUpWithout(p node.Plan, dropped ...flag) string {
	line := p.Spec.CommandLine
	if len(line) == 0 {
		return p.SetUpAgain()
	}
	var kept []string
	for i := 0; i < len(line); i++ {
		name, _, hasValue := strings.Cut(line[i], "=")
		// The command line may spell a flag with one dash or two.
		isDropped := slices.Contains(dropped, flag(name)) || slices.Contains(dropped, flag("-"+name))
		if !isDropped {
			kept = append(kept, line[i])
		} else if !hasValue {
			i++ // the value is the next word
		}
	}
	return render.Shell(kept...)
}

// rerun returns the set-up command with another value for a flag.
func rerun(p node.Plan, f flag, value string) string {
	return setUpWithout(p, f) + " " + f.with(value)
}

// rerunFor is rerun for a flag that must apply to one checker alone.
// If the command names other checkers too, a second command sets those up.
func rerunFor(p node.Plan, kind render.Kind, f flag, value string) string {
	named := p.Spec.Kinds
	if len(p.Spec.Checkers) == 1 || slices.Equal(named, []render.Kind{kind}) {
		return rerun(p, f, value)
	}
	forOne := " " + checkerFlag.with(string(kind)) + " " + f.with(value)
	if len(named) == 0 {
		return setUpWithout(p, f) + forOne
	}
	first := setUpWithout(p, checkerFlag, gateFlag, groupFlag, relayListenFlag) + forOne
	return first + " && " + setUpWithout(p, f)
}

const (
	startNomad   = "systemctl start nomad"
	nomadLog     = "journalctl -u nomad"
	reloadNomad  = "systemctl reload nomad"
	restartNomad = "systemctl restart nomad"
)

// restart returns the command that restarts a unit.
func restart(unit node.Unit) string {
	return "systemctl restart " + strings.TrimSuffix(string(unit), ".service")
}
