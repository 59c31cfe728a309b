package up_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// openPage returns a page whose commands run on the machine, with Nomad's and Consul's config at their usual paths.
// The state directory and the gate's port are the node's own, since tests share both defaults.
func (m *machine) openPage(t *testing.T, name string) *rig.Page {
	t.Helper()
	for link, target := range map[string]string{"nomad.d": m.Nomad.ConfigDir, "consul.d": m.consul.ConfigDir} {
		_ = os.Remove(m.path("etc/" + link)) // from an earlier page
		rig.Must(t, os.Symlink(target, m.path("etc/"+link)))
	}
	if _, err := os.Lstat(m.path("etc/alternatives")); err != nil { // Debian's awk is a link into it
		rig.Must(t, os.CopyFS(m.path("etc/alternatives"), os.DirFS("/etc/alternatives")))
	}
	page, shell := rig.OpenPage(t, name, m.Nomad.CA), m.run(t)
	page.Launcher = shell.Args
	path := strings.Replace(page.Env[0], "PATH=", "PATH="+filepath.Join(rig.Root(), "test/up/testdata")+":", 1)
	page.Env = slices.Concat(shell.Env, []string{path, "CONSUL_HTTP_ADDR=" + m.consul.Address, "CONSUL_HTTP_TOKEN=" + m.consul.RootToken})
	own := " --state-dir " + m.StateDir + " --gate-listen " + m.GateAddress
	page.Replacements = []string{"healthcert up", "healthcert up" + own, "healthcert bootstrap", "healthcert bootstrap" + own}
	return page
}

// TestThePagesOnSettingUp follows each page on a new machine beside one agent, which must never leave DNS.
func TestThePagesOnSettingUp(t *testing.T) {
	t.Parallel()
	agent := startAgent(t, rig.ConsulOptions{ACL: true}, false)
	rig.Throughout(t, "the agent is in DNS", inDNS(agent))

	t.Run("up.md", func(t *testing.T) {
		m := newMachine(t, agent)
		page := m.openPage(t, "up.md")
		page.Command(t, "Turn it on").Exits(t, 1, "/etc/healthcert/consul-token", "Nothing was written")
		page.Follow(t, "Make the heartbeat's token")
		// The one remaining step is for this test's own state directory.
		output, _, _ := strings.Cut(page.Command(t, "Turn it on").Must(t), "\nRemaining steps:")
		rig.Equal(t, strings.ReplaceAll(output, m.StateDir, "/var/lib/healthcert"), page.Block(t, "Turn it on", ""))
		rig.Must(t, m.attached())

		m.healthcert(t, "up", "--checker", "consul-ttl").Must(t)
		rig.Eventually(t, "only the TTL checks are there", m.consul.Passing(3))
		page.Follow(t, "Moving from an older checker")
		rig.Eventually(t, "the TTL checks are replaced", m.attached)

		page.Follow(t, "Turn it off")
		rig.Eventually(t, "Consul has nothing of ours", m.detached)
	})

	t.Run("bootstrap.md", func(t *testing.T) {
		m := newMachine(t, agent)
		page := m.openPage(t, "bootstrap.md")
		page.Replacements[1] += " --consul-token-file " + m.tokenFile
		page.Replacements[3] += " --consul-token-file " + m.tokenFile
		page.Follow(t, "Make the node's delegate", "Set the node up")
		m.run(t, "systemctl", "enable", "--now", gate, renewer, heartbeat).Must(t)
		rig.Eventually(t, "the node is checked", rig.All(m.attached, m.healthcert(t, "verify").ExitsWith(t, 0)))
		m.healthcert(t, "down", "--purge").Must(t)

		page.Follow(t, "With no secret at all")
		rig.Eventually(t, "the node is checked", m.attached)
		m.healthcert(t, "down").Must(t)
	})
}

func TestThePageOnCheckers(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	page, relayAddress := m.openPage(t, "checkers.md"), rig.Addr(t)
	page.Replacements = append(page.Replacements, "--checker http", "--checker http --relay-listen "+relayAddress,
		"--checker consul-http", "--checker consul-http --relay-listen "+relayAddress)
	startOver := func() {
		m.healthcert(t, "down", "--purge").Must(t)
		rig.Eventually(t, "Consul has nothing of ours", m.detached)
	}

	page.Follow(t, "http")
	rig.Must(t, rig.Client{Base: "http://" + relayAddress}.Answers("/", "healthy")())
	startOver()

	page.Follow(t, "Consul TTL")
	rig.Eventually(t, "the TTL checks pass", rig.All(m.consul.Passing(3), m.consul.API().Answers("/v1/agent/checks", `"Type":"ttl"`)))
	startOver()

	page.Follow(t, "Consul script")
	rig.Contains(t, rig.Read(t, filepath.Join(m.consul.ConfigDir, "healthcert-node-1.json")), `"args"`)

	page.Follow(t, "Consul HTTP")
	m.consul.Reload(t)
	rig.Eventually(t, "the relay's check passes", rig.All(m.consul.Passing(3), m.consul.API().Answers("/v1/agent/checks", relayAddress+"/: 200 OK")))
}
