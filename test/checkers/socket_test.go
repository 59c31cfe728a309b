package checkers_test

import (
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestLocalToolsOnAUnixSocket(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	socket := filepath.Join(n.Dir, "gate.sock")
	n.GateAddress = "unix://" + socket
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Must(t)
	n.StartGate(t)
	target := "gate+unix://" + socket + "?type=server"
	rig.Contains(t, n.Healthcert(t, "config", "consul").Must(t), "gate+unix://"+socket)
	n.Healthcert(t, "config", "blackbox").Exits(t, 2, "needs a gate on TCP")

	check := rig.Program(t, "healthprobe", "check", "--identity", n.Identity, target)
	check.Exits(t, 0, "healthy: the agent answered 200")
	pageOn(t, "other-servers.md", n, n.Nomad.CA, "/var/lib/healthcert/consul", n.Identity, "/run/healthgate/gate.sock", socket).
		Command(t, "Local tools").With("no_proxy=*").Exits(t, 0, "healthy: the agent answered 200", "\n"+`{"server":{"message":"ok","ok":true}}`)
	n.Nomad.Kill()
	check.Exits(t, 2, "unhealthy")
}
