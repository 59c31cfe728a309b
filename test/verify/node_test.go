// Package verify_test breaks a working node in one way at a time, beside real Nomad
// and Consul with ACLs, and shows that "healthcert verify" names the fault.
package verify_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/setup/verify"
	"github.com/healthcert/healthcert/test/rig"
)

type node struct {
	*rig.Node
	consul           *rig.Consul
	token, tokenFile string
	// steps is what bootstrap last printed.
	steps string
}

// newNode returns a node whose server has not started yet, with a token of the least policy.
func newNode(t *testing.T, o rig.ConsulOptions) *node {
	t.Helper()
	o.ACL = true
	consul := rig.StartConsul(t, o)
	n := &node{Node: rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), ACL: true})), consul: consul}
	n.tokenFile = filepath.Join(n.Dir, "token")
	n.newToken(t)
	return n
}

func (n *node) newToken(t *testing.T) {
	t.Helper()
	n.token = n.consul.Token(t, n.Healthcert(t, "config", "consul-policy", "--nomad-config", n.Nomad.ConfigDir).Must(t))
	rig.Write(t, n.tokenFile, n.token)
}

func (n *node) choose(t *testing.T, checker string, flags ...string) {
	t.Helper()
	if n.tokenFile != "" {
		flags = append(flags, "--consul-token-file", n.tokenFile)
	}
	n.steps = n.Bootstrap(t, append(flags, "--ca-key", n.Nomad.CA.KeyFile, "--checker", checker)...).Must(t)
}

// start runs the heartbeat or the relay as bootstrap said to.
func (n *node) start(t *testing.T, daemon string) *rig.Process {
	t.Helper()
	_, rest, _ := strings.Cut(n.steps, "Start the "+daemon+": ")
	command, _, _ := strings.Cut(rest, "\n")
	return rig.Command("sh", "-c", "exec "+command).Start(t)
}

// editNomad adds a file to Nomad's config until undo is called.
func (n *node) editNomad(t *testing.T, text string) (undo func()) {
	path := rig.Write(t, filepath.Join(n.Nomad.ConfigDir, "zy-edit.hcl"), text)
	return func() { rig.Write(t, path, "\n") }
}

func (n *node) awaitWell(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "verify passes", n.Healthcert(t, "verify").ExitsWith(t, 0))
}

// says returns a check that verify has a row for the request with the result and the words, and exits to match.
func (n *node) says(t *testing.T, request string, result verify.Result, words ...string) func() error {
	return func() error {
		run := n.Healthcert(t, "verify", "--json").Run(t)
		var report verify.Report
		if err := json.Unmarshal([]byte(run.Stdout), &report); err != nil {
			return fmt.Errorf("%w: %s", err, run.Output())
		}
		for _, c := range report.Checks {
			matches := c.Request == request && c.Result == result && report.OK == (run.Code == 0) && report.OK == (result != verify.Fail)
			for _, word := range words {
				matches = matches && strings.Contains(c.Detail, word)
			}
			if matches {
				return nil
			}
		}
		return fmt.Errorf("no row %q is %s with %q, or the exit code is wrong:\n%s", request, result, words, run.Stdout)
	}
}

func (n *node) fails(t *testing.T, request string, words ...string) {
	t.Helper()
	rig.Must(t, n.says(t, request, verify.Fail, words...)())
}
