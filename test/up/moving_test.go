package up_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestLeavingTheTTLChecker(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	stop := rig.Throughout(t, "the agent is in DNS", inDNS(m.Nomad))
	upWithTTL := func() {
		m.healthcert(t, "up", append(m.firstFlags(), "--checker", "consul-ttl")...).Must(t)
		rig.Eventually(t, "only the TTL checks are there", m.consul.Passing(3))
	}
	upWithTTL()
	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Checker, "consul-ttl")
	m.healthcert(t, "up", "--checker", "consul").Exits(t, 0, "restarted     "+heartbeat)
	rig.Eventually(t, "the TTL checks are replaced", m.attached)

	upWithTTL()
	m.healthcert(t, "down").Must(t)
	rig.Eventually(t, "Consul has nothing of ours", m.detached)

	// Down needs no Nomad.
	m.healthcert(t, "up", "--checker", "consul").Must(t)
	stop()
	m.Nomad.Kill()
	m.healthcert(t, "down", "--purge").Must(t)
	rig.Eventually(t, "Consul has nothing of ours", m.detached)
	rig.Lacks(t, m.files(t), "healthcert.hcl", m.StateDir)
}

// TestLeavingAConsulFile starts Nomad with the drop-in, and restarts it only at the very end.
func TestLeavingAConsulFile(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, OnlyPassing: true})
	m := newMachine(t, rig.NewNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), ACL: true}))
	standIn, dropIn := filepath.Join(consul.ConfigDir, "healthcert-node-1.json"), filepath.Join(m.Nomad.ConfigDir, "zz-healthcert.hcl")
	m.healthcert(t, "bootstrap", append(m.paths(), "--ca-key", m.Nomad.CA.KeyFile, "--checker", "consul-script")...).Must(t)
	m.Nomad.Start(t)
	m.Nomad.AwaitHealthy(t)
	relayAddress, groups := rig.Addr(t), map[string]string{"consul-script": "consul", "consul-http": "healthprobe"}
	use := func(checker string) {
		t.Helper()
		m.healthcert(t, "bootstrap", "--checker", checker, "--relay-listen", relayAddress, "--group", groups[checker]).Must(t)
		m.run(t, "systemctl", "enable", "--now", gate, renewer).Must(t)
		if checker == "consul-http" {
			m.run(t, "systemctl", "enable", "--now", relay).Must(t)
			rig.Eventually(t, "the relay serves", rig.Listening(relayAddress))
		}
		consul.Reload(t)
		rig.Eventually(t, "its checks pass", consul.Passing(3))
		m.takeCalls()
	}
	leaves := func(command string, flags ...string) {
		t.Helper()
		m.healthcert(t, command, flags...).Exits(t, 0, "reloaded      Consul", standIn+" keeps the agent in DNS")
		rig.Lacks(t, rig.Read(t, standIn), "healthprobe", `"http":`)
		rig.Lacks(t, m.agentFiles(t), dropIn)
		rig.Lacks(t, m.units(), relay)
		rig.Equal(t, strings.Count(m.takeCalls(), "reload consul.service"), 1)
	}
	toConsul := []string{"--checker", "consul", "--consul-token-file", m.tokenFile}

	use("consul-script")
	stop := rig.Throughout(t, "the agent is in DNS", inDNS(m.Nomad))
	files, units := m.files(t), m.units()
	mend := m.breakUnit(t, heartbeat)
	m.healthcert(t, "up", append(toConsul, "--wait", "2s")...).Exits(t, 1, "reloaded      Consul", "Rolled back")
	mend()
	rig.Equal(t, m.files(t), files)
	rig.Equal(t, m.units(), units)
	rig.Eventually(t, "the script checks are back", consul.API().Answers("/v1/agent/checks", `"script"`))
	m.takeCalls()

	for _, checker := range []string{"consul-script", "consul-http"} {
		use(checker)
		leaves("up", toConsul...)
		rig.Eventually(t, "the heartbeat has attached to the stand-in", consul.Passing(3*3+1))
		m.healthcert(t, "down").Exits(t, 0, standIn)
		use(checker)
		leaves("down")
		rig.Equal(t, m.units(), "")
	}

	// Without consul.service, no token at hand may reload Consul. The programs run on until the operator has.
	use("consul-http")
	rig.Must(t, os.Remove(m.path("units/consul.service.pid")))
	m.healthcert(t, "down").Exits(t, 1, `run "consul reload"`)
	rig.Contains(t, m.units(), "running "+relay)
	m.healthcert(t, "bootstrap", toConsul...).Exits(t, 0, "1. Before anything else, reload Consul")
	m.healthcert(t, "up").With("CONSUL_HTTP_TOKEN="+consul.RootToken).Exits(t, 0, "reloaded      Consul", "stopped       "+relay)
	stop()

	rig.Equal(t, m.Nomad.Stop(t), 0)
	m.Nomad.Start(t)
	rig.Eventually(t, "Nomad registers itself again", consul.Passing(3*3+2*3+1))
	rig.Throughout(t, "the agent is in DNS", inDNS(m.Nomad))
	// Nomad's own checks start as critical, and the stand-in must outlast that.
	rig.Eventually(t, "up removes the stand-in", func() error {
		if output := m.healthcert(t, "up").Must(t); !strings.Contains(output, "removed       "+standIn) {
			return errors.New(output)
		}
		return nil
	})
	rig.Eventually(t, "only Nomad's own services are left", m.attached)
	rig.Lacks(t, m.agentFiles(t), standIn)

}
