// Package checkers_test runs each kind of checker, the real program with the
// generated config, against real Nomad.
package checkers_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A checkedNode is a bootstrapped node for a checker to watch. Its gate's metrics show how
// many checks were allowed and refused.
type checkedNode struct {
	*rig.Node
	metrics rig.Client
	// steps is what bootstrap printed.
	steps string
}

// newCheckedNode bootstraps an agent, adds the lines in gate to the config's gate block,
// and starts the gate.
func newCheckedNode(t testing.TB, nomad *rig.Nomad, gate string, flags ...string) checkedNode {
	t.Helper()
	metrics := rig.Addr(t)
	s := checkedNode{Node: rig.NewNode(t, nomad), metrics: rig.Client{Base: "http://" + metrics}}
	s.steps = s.Bootstrap(t, append(flags, "--ca-key", nomad.CA.KeyFile)...).Must(t)
	rig.Edit(t, s.Config, "gate {\n", fmt.Sprintf("gate {\nmetrics_listen = %q\n%s\n", metrics, gate))
	s.StartGate(t)
	return s
}

func (s checkedNode) decisions(t testing.TB, decision string) int {
	t.Helper()
	page, err := s.metrics.Get("/metrics")
	rig.Must(t, err)
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "healthgate_decisions_total") && strings.Contains(line, `"`+decision+`"`) {
			count, err := strconv.Atoi(strings.Fields(line)[1])
			rig.Must(t, err)
			return count
		}
	}
	t.Fatalf("no count of %q in:\n%s", decision, page)
	return 0
}

// startDaemon runs the command that bootstrap printed for the heartbeat or the relay.
func (s checkedNode) startDaemon(t testing.TB, name string, flags ...string) *rig.Process {
	t.Helper()
	return rig.StartPrinted(t, s.steps, name, flags...)
}

// pageOn returns a page, to be followed on a host.
func pageOn(t testing.TB, name string, host *rig.Node, ca rig.Cert, replacements ...string) *rig.Page {
	t.Helper()
	page := rig.OpenPage(t, name, ca)
	page.Env, page.Replacements = append(page.Env, "HEALTHCERT_CONFIG="+host.Config), replacements
	return page
}

func (s checkedNode) file(name string) string { return filepath.Join(s.Dir, name) }

func serialIn(t testing.TB, identity string) string {
	t.Helper()
	return rig.LoadIdentity(t, identity).Leaf().SerialNumber.Text(16)
}

// deny revokes a serial and waits until the gate's deny list has count entries.
func (s checkedNode) deny(t testing.TB, serial string, count int) {
	t.Helper()
	s.Healthcert(t, "revoke", "--serial", serial).Must(t)
	s.awaitDenied(t, count)
}

// denyOnlySerial writes a deny list with just this serial. It does not use revoke, which
// under reuse_key would also deny the certificate that replaced it.
func (s checkedNode) denyOnlySerial(t testing.TB, serial string) {
	t.Helper()
	rig.Write(t, filepath.Join(s.StateDir, "denied"), serial+"\n")
	s.awaitDenied(t, 1)
}

func (s checkedNode) awaitDenied(t testing.TB, count int) {
	t.Helper()
	rig.Eventually(t, "the gate reads the deny list", s.metrics.Answers("/metrics", fmt.Sprintf("healthgate_denied_serials %d\n", count)))
}

// staysHealthy watches the checker until the gate has allowed some more checks,
// and has refused none for an old certificate.
func (s checkedNode) staysHealthy(t testing.TB, checks int, healthy func() error) {
	t.Helper()
	enough := s.decisions(t, "allowed") + checks
	rig.Eventually(t, "the checker carries on", func() error {
		allowed := s.decisions(t, "allowed")
		rig.Must(t, healthy())
		rig.Equal(t, s.decisions(t, "revoked"), 0)
		if allowed < enough {
			return errors.New("too few checks")
		}
		return nil
	})
}

// rotate replaces the identity and revokes the old one, so that a checker that keeps using
// the old one fails.
func (s checkedNode) rotate(t testing.TB, label string, checks int, healthy func() error) {
	t.Helper()
	old := serialIn(t, filepath.Join(s.StateDir, label))
	s.Healthcert(t, "issue", label).Must(t)
	s.staysHealthy(t, 1, healthy)
	s.denyOnlySerial(t, old)
	s.staysHealthy(t, checks, healthy)
}

// killAndRestart expects the checker to follow the agent down and up again.
func (s checkedNode) killAndRestart(t testing.TB, healthy, unhealthy func() error) {
	t.Helper()
	s.Nomad.Kill()
	rig.Eventually(t, "the killed agent is unhealthy", unhealthy)
	s.Nomad.Start(t)
	rig.Eventually(t, "the restarted agent is healthy", healthy)
}
