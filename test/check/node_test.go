package check_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A node is a place for healthcert beside an agent. Several may share one
// agent, since each has its own copy of the agent's config to edit.
type node struct {
	*rig.Node
	nomadConfig string
	// units holds the state of testdata/systemctl.
	units string
	// wrapper is put before every command. See newMachine.
	wrapper []string
	// printed is the output of the last setUp.
	printed string
}

func newNode(t *testing.T, agent *rig.Nomad) *node {
	t.Helper()
	n := &node{Node: rig.NewNode(t, agent), nomadConfig: rig.Dir(t), units: rig.Dir(t)}
	rig.Must(t, os.CopyFS(n.nomadConfig, os.DirFS(agent.ConfigDir)))
	return n
}

// writeNomad replaces one file in the node's copy of Nomad's config.
func (n *node) writeNomad(t *testing.T, name, format string, args ...any) {
	t.Helper()
	rig.Write(t, filepath.Join(n.nomadConfig, name), fmt.Sprintf(format+"\n", args...))
}

// editNomad overrides some of Nomad's settings, in place of any earlier edit.
func (n *node) editNomad(t *testing.T, format string, args ...any) {
	t.Helper()
	n.writeNomad(t, "zz-edit.hcl", format, args...)
}

// path returns the value of PATH on a node. It has our programs and testdata/systemctl, and no consul.
func path(t *testing.T) string {
	t.Helper()
	return filepath.Dir(rig.Binary(t, "healthcert")) + ":" + rig.Root() + "/test/check/testdata:/usr/bin:/bin"
}

func (n *node) command(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	return rig.Command(slices.Concat(n.wrapper, args)...).With("PATH="+path(t), "UNITS="+n.units)
}

func (n *node) shell(t *testing.T, script string) rig.Cmd {
	t.Helper()
	return n.command(t, "sh", "-c", script)
}

func (n *node) healthcert(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	return n.command(t, n.Healthcert(t, args...).Args...)
}

// withPaths returns a set-up command with the node's paths and gate address, unless args has others.
func (n *node) withPaths(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	defaults := map[string]string{
		"--nomad-config": n.nomadConfig, "--state-dir": n.StateDir, "--gate-listen": n.GateAddress,
	}
	if n.wrapper == nil { // with no packaged users, set-up would warn that only this user can read the key
		defaults["--group"] = fmt.Sprint(os.Getegid())
	}
	for flag, value := range defaults {
		if !slices.Contains(args, flag) {
			args = append(args, flag, value)
		}
	}
	return n.healthcert(t, args...)
}

func (n *node) bootstrap(t *testing.T, flags ...string) rig.Cmd {
	t.Helper()
	return n.withPaths(t, append([]string{"bootstrap"}, flags...)...)
}

func (n *node) up(t *testing.T, flags ...string) rig.Cmd {
	t.Helper()
	return n.withPaths(t, append([]string{"up", "--no-start", "--json"}, flags...)...)
}

func (n *node) dryRun(t *testing.T, flags ...string) rig.Cmd {
	t.Helper()
	return n.withPaths(t, append([]string{"up", "--dry-run", "--json"}, flags...)...)
}

// setUp runs "up --no-start", and renews once as cron would, so that verify needs no running renewer.
func (n *node) setUp(t *testing.T, flags ...string) {
	t.Helper()
	n.printed = n.up(t, flags...).Exits(t, 0).Stderr
	n.healthcert(t, "renew", "--once").Must(t)
}

// start runs the command line that setUp printed for a program, such as "healthprobe relay".
func (n *node) start(t *testing.T, program string) *rig.Process {
	t.Helper()
	_, lines, _ := strings.Cut(n.printed, "Keep these running:\n")
	for line := range strings.Lines(lines) {
		if strings.Contains(line, program) {
			return n.shell(t, "exec "+line).Start(t)
		}
	}
	t.Fatalf("no line starts %s:\n%s", program, n.printed)
	return nil
}

func (n *node) startGate(t *testing.T) {
	t.Helper()
	n.Gate = n.command(t, rig.Binary(t, "healthgate"), "--config", n.Config).Start(t)
	n.Gate.Await(t, "the gate serves", n.Gate.Logged("msg=serving"))
}

// An outcome is what "up --json" prints.
type outcome struct {
	OK       bool
	Checkers []string
	Problems []struct{ What, Fix string }
}

func outcomeOf(t *testing.T, r rig.Result) (o outcome) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &o); err != nil || o.OK != (r.Code == 0) {
		t.Fatalf("exit %d does not fit the JSON (%v):\n%s", r.Code, err, r.Output())
	}
	return o
}

// accepts runs a set-up that must succeed, and returns its warnings.
func accepts(t *testing.T, c rig.Cmd) (warnings string) {
	t.Helper()
	for line := range strings.Lines(c.Exits(t, 0).Stderr) {
		if strings.HasPrefix(line, "warning: ") {
			warnings += line
		}
	}
	return warnings
}

// refuses runs an up that must have exactly one problem, with all the parts in its cause or remedy.
// It returns the remedy.
func refuses(t *testing.T, c rig.Cmd, parts ...string) (fix string) {
	t.Helper()
	r := c.Run(t)
	problems := outcomeOf(t, r).Problems
	if len(problems) != 1 {
		t.Fatalf("want one problem, with %q:\n%s", parts, r.Output())
	}
	rig.Contains(t, problems[0].What+"\n"+problems[0].Fix, parts...)
	return problems[0].Fix
}

// A row is one of the checks that "verify --json" prints.
type row struct{ Request, Result, Detail, Fix string }

// findRow runs verify, and returns the row for a request that has the result and all the words.
func (n *node) findRow(t *testing.T, request, result string, words ...string) (row, error) {
	t.Helper()
	run := n.healthcert(t, "verify", "--json").Run(t)
	var report struct {
		OK     bool
		Checks []row
	}
	if err := json.Unmarshal([]byte(run.Stdout), &report); err != nil {
		return row{}, fmt.Errorf("%w: %s", err, run.Output())
	}
	if wantOK := result == "pass" || result == "skipped"; report.OK != wantOK || wantOK != (run.Code == 0) {
		return row{}, fmt.Errorf("exit %d, though %q should be %s:\n%s",
			run.Code, request, result, describe(report.Checks))
	}
	for _, r := range report.Checks {
		lacksWord := slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(r.Detail, word) })
		if r.Request == request && r.Result == result && !lacksWord {
			return r, nil
		}
	}
	return row{}, fmt.Errorf("no row %q is %s with %q:\n%s", request, result, words, describe(report.Checks))
}

func describe(rows []row) (text string) {
	for _, r := range rows {
		if r.Result != "pass" {
			text += fmt.Sprintf("%s: %s: %s\n", r.Result, r.Request, r.Detail)
		}
	}
	return text
}

// says fails the test unless verify has such a row, and exits to match. It returns the row's remedy.
func (n *node) says(t *testing.T, request, result string, words ...string) (fix string) {
	t.Helper()
	r, err := n.findRow(t, request, result, words...)
	rig.Must(t, err)
	return r.Fix
}

// willSay is says for a row that may take a while to appear.
func (n *node) willSay(t *testing.T, request, result string, words ...string) {
	t.Helper()
	rig.Eventually(t, "verify has the row", func() error {
		_, err := n.findRow(t, request, result, words...)
		return err
	})
}

func (n *node) awaitWell(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "verify passes", n.healthcert(t, "verify").ExitsWith(t, 0))
}

// startRegistered starts an agent, and waits until its Consul has its services.
func startRegistered(t *testing.T, o rig.NomadOptions) *rig.Nomad {
	t.Helper()
	o.ACL, o.ConsulToken = true, o.Consul.NomadToken(t)
	agent := rig.StartNomad(t, o)
	inDNS := o.Consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf)
	if o.Join != nil {
		inDNS = o.Consul.Resolves("nomad-client", agent.HTTP)
	}
	rig.Eventually(t, "Nomad registers itself", inDNS)
	return agent
}

// leastPolicy returns the least that the node's heartbeat needs in Consul.
func (n *node) leastPolicy(t *testing.T) string {
	t.Helper()
	return n.healthcert(t, "config", "consul-policy", "--nomad-config", n.nomadConfig).Must(t)
}

// tokenFlag saves a token under a path that a shell would trip over, and returns the flag that names it.
func tokenFlag(t *testing.T, token string) string {
	t.Helper()
	return "--consul-token-file=" + rig.Write(t, filepath.Join(rig.Dir(t), "it's secret", "token"), token+"\n")
}
