package deploy_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// Operators search the page for the error that they see, so its examples must match the real output.
func TestTroubleshootingShowsRealFailures(t *testing.T) {
	t.Parallel()
	page := rig.Read(t, inRepo("docs/troubleshooting.md"))
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{Expect: 3}))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Must(t)
	n.StartGate(t)
	usual := strings.NewReplacer(fmt.Sprint(n.Nomad.HTTP), "4646", n.GateAddress, "127.0.0.1:4649")
	shows := func(cmd rig.Cmd, code int) {
		t.Helper()
		rig.Eventually(t, "the page has the line", func() error {
			r := cmd.Run(t)
			if line := usual.Replace(r.Stdout); r.Code != code || line == "" || !strings.Contains(page, "\n"+line) {
				return fmt.Errorf("exit %d: %s", r.Code, line)
			}
			return nil
		})
	}
	n.Nomad.Start(t)

	shows(n.Probe(t), 2)
	shows(n.Probe(t, "--timeout", "2s"), 1)
	shows(rig.Program(t, "healthprobe", "check", "--ca-file", filepath.Join(n.Identity, "ca.pem"), fmt.Sprintf("https://0.0.0.0:%d/v1/agent/health", n.Nomad.HTTP)), 2)
	rig.Edit(t, n.Config, "agent {\n", "agent {\n  timeout = \"2s\"\n")
	n.Gate.Stop(t)
	n.StartGate(t)
	shows(n.Probe(t), 2)
}
