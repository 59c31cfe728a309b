//go:build system && linux

package deploy_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const scriptChecks = "enable_local_script_checks = true\n"

// Each release's own package sets a node up with each retired checker. test/up has every ending for each of the six.
func TestSystemRetiredCheckers(t *testing.T) {
	for _, c := range []struct {
		release         rig.Release
		checker, ending string
	}{
		{rig.FirstRelease, "consul-script", "up with ACLs"},
		{rig.FirstRelease, "consul-ttl", "up"},
		{rig.FirstRelease, "consul-http", "removal"},
		{rig.SecondRelease, "consul-script", "removal"},
		{rig.SecondRelease, "consul-ttl", "removal"},
		{rig.SecondRelease, "consul-http", "up"},
	} {
		t.Run(string(c.release)+" "+c.checker+" "+c.ending, func(t *testing.T) {
			older, newer := earlierRelease(t, c.release), release(t, "1.0.1")
			n := startRetired(t, older, c.checker, c.ending == "up with ACLs")
			nomad := n.history(t, "nomad")
			stopPolling := rig.Throughout(t, "the agent is in DNS", n.inDNS)

			n.upgradeRetired(t, newer)
			if c.ending != "removal" {
				n.moveToConsul(t)
			}
			n.Sh(t, "dpkg --purge healthcert")
			n.nothingRuns(t)
			// With consul-ttl, Nomad has always registered itself. The other two leave a stand-in with TCP checks.
			left := n.unchecked
			if c.checker != "consul-ttl" {
				left = rig.All(n.consul.API().Answers("/v1/agent/checks", "TCP connect"), n.consul.Passing(3), n.inDNS)
			}
			rig.Eventually(t, "no check needs our programs", left)
			rig.Equal(t, n.history(t, "nomad"), nomad)
			stopPolling()

			n.Sh(t, "systemctl restart consul")
			rig.Eventually(t, "Consul starts with what is left", left)
		})
	}
}

// startRetired returns a node that a release's package has set up, and whose Consul drops a service on a warning.
func startRetired(t *testing.T, packages, checker string, hasACLs bool) (n liveNode) {
	t.Helper()
	bootstrap := []string{"healthcert", "bootstrap", "--ca-key", caKeyFile, "--checker", checker}
	if hasACLs {
		n = startSecureNode(t, onlyPassing+scriptChecks)
		deliver(t, n.Machine, "/root/nomad-token", n.nomadToken)
		bootstrap = append(bootstrap, "--consul-token-file", "/root/nomad-token")
	} else {
		n = newLiveNode(t)
		rig.Write(t, n.Path("/etc/consul.d/more.hcl"), onlyPassing+scriptChecks)
		n.start(t)
	}
	const reloadAgents = "; systemctl reload consul; systemctl restart nomad"
	setUp := map[string]struct{ group, lastSteps string }{
		"consul-script": {"consul", reloadAgents},
		"consul-ttl":    {"healthprobe", " healthprobe-heartbeat"},
		"consul-http":   {"healthprobe", " healthprobe-relay" + reloadAgents},
	}[checker]
	install(t, n.Machine, packages)
	n.Command(t, append(bootstrap, "--group", setUp.group)...).Must(t)
	n.Sh(t, "systemctl enable --now healthgate healthcert"+setUp.lastSteps)
	rig.Eventually(t, "the release's checks pass", rig.All(n.retiredChecksPass, verifies(t, n.Machine)))
	return n
}

func (n liveNode) retiredChecksPass() error {
	return rig.All(n.consul.Passing(3), n.consul.Resolves("http.nomad", 4646))()
}

// upgradeRetired upgrades the package, which must leave Consul and both agents' files alone.
func (n liveNode) upgradeRetired(t *testing.T, packages string) {
	t.Helper()
	consul, files := n.history(t, "consul"), n.agentFiles(t)
	// A retired check runs every 5 s, and would seldom meet a gate that is back at once.
	rig.Write(t, n.Path("/etc/systemd/system/healthgate.service.d/slow.conf"), "[Service]\nExecStartPre=/bin/sleep 6\n")
	install(t, n.Machine, packages)
	rig.Eventually(t, "verify passes", rig.All(verifies(t, n.Machine), n.inDNS))
	n.Sh(t, "healthprobe check --liveness --identity /var/lib/healthcert/consul gate://127.0.0.1:4649") // as rpc's script
	rig.Equal(t, n.history(t, "consul"), consul)
	rig.Equal(t, n.agentFiles(t), files)
}

// moveToConsul runs "up" with no flag. Under ACLs that first asks for a token of the heartbeat's own.
func (n liveNode) moveToConsul(t *testing.T) {
	t.Helper()
	if n.consul.ACL {
		n.followRemedies(t)
	} else {
		t.Log(n.Command(t, "healthcert", "up").Exits(t, 0, "with the checker consul").Output())
	}
	rig.Eventually(t, "the heartbeat gives verdicts", n.consul.API().Answers("/v1/agent/checks", "healthcert-verdict-"))
	rig.Lacks(t, n.Sh(t, "cat /etc/consul.d/*.json || true"), "healthprobe", `"http":`)
	rig.Lacks(t, n.Sh(t, "ls /etc/nomad.d"), "healthcert")
	for _, unit := range []string{"healthgate", "healthgate-keys", "healthcert", "healthprobe-heartbeat"} {
		n.Command(t, "/proc/"+property(t, n.Machine, unit, "MainPID")+"/exe", "--version").Exits(t, 0, "1.0.1")
	}
	rig.Must(t, inState(t, n.Machine, "inactive", "healthprobe-relay")())
	rig.Equal(t, n.Sh(t, "stat --dereference --format=%G /var/lib/healthcert/consul/key.pem"), "healthprobe")
	rig.Must(t, verifies(t, n.Machine)())
}
