package up_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// openPage returns a page whose commands run on the machine, with Nomad's config at its usual path.
// The state directory and the gate's port are the node's own, since tests share both defaults.
func (m *machine) openPage(t *testing.T, name string) *rig.Page {
	t.Helper()
	_ = os.Remove(m.path("etc/nomad.d")) // from an earlier page
	rig.Must(t, os.Symlink(m.Nomad.ConfigDir, m.path("etc/nomad.d")))
	if _, err := os.Lstat(m.path("etc/alternatives")); err != nil { // Debian's awk is a link into it
		rig.Must(t, os.CopyFS(m.path("etc/alternatives"), os.DirFS("/etc/alternatives")))
	}
	page, shell := rig.OpenPage(t, name, m.Nomad.CA), m.run(t)
	page.Launcher = shell.Args
	path := strings.Replace(page.Env[0], "PATH=", "PATH="+filepath.Join(rig.Root(), "test/up/testdata")+":", 1)
	page.Env = slices.Concat(shell.Env, []string{path, "CONSUL_HTTP_ADDR=" + m.consul.Address, "CONSUL_HTTP_TOKEN=" + m.consul.RootToken})
	own := " --state-dir " + m.StateDir + " --gate-listen " + m.GateAddress
	page.Replacements = []string{"healthcert up", "healthcert up" + own, "healthcert bootstrap", "healthcert bootstrap" + own}
	page.Replacements = append(page.Replacements, "/var/lib/healthcert/consul-token", filepath.Join(m.StateDir, "consul-token"))
	return page
}

// TestThePagesOnSettingUp follows each page on a new machine beside one agent, which must never leave DNS.
func TestThePagesOnSettingUp(t *testing.T) {
	t.Parallel()
	agent := startAgent(t, rig.ConsulOptions{ACL: true}, false)
	rig.Throughout(t, "the agent is in DNS", inDNS(agent))

	t.Run("up.md", func(t *testing.T) {
		m := newMachine(t, agent)
		page, tokenFile := m.openPage(t, "up.md"), filepath.Join(m.StateDir, "consul-token")
		page.Command(t, "Turn it on").Exits(t, 1, tokenFile, "Nothing was written")
		makeToken(t, page, tokenFile)
		// The one remaining step is for this test's own state directory.
		output, _, _ := strings.Cut(page.Command(t, "Turn it on").Must(t), "\nRemaining steps:")
		rig.Equal(t, strings.ReplaceAll(output, m.StateDir, "/var/lib/healthcert"), page.Block(t, "Turn it on", ""))
		rig.Must(t, m.attached())

		page.Follow(t, "Make the node's delegate")
		page.Command(t, "Use the agent CA").Exits(t, 0, "the delegate in", "verified")

		page.Command(t, "Add a checker", "--checker http", "--checker http --relay-listen "+rig.Addr(t)).
			Exits(t, 0, "node-1 is up, with the checkers consul and http")
		rig.Contains(t, m.units(), "running "+relay)
		page.Follow(t, "Remove a checker")
		rig.Lacks(t, m.units(), relay)
		rig.Must(t, m.attached())

		listeners := []string{rig.Addr(t), rig.Addr(t), rig.Addr(t)}
		m.openPage(t, "monitoring.md").Command(t, "Turn on a node's own metrics",
			"127.0.0.1:4650", listeners[0], "127.0.0.1:4651", listeners[1], "127.0.0.1:4653", listeners[2]).Must(t)
		for i, sample := range []string{"healthgate_denied_serials 0", `healthcert_identity_valid{identity="consul"} 1`, `healthprobe_agent_healthy{type="server"} 1`} {
			rig.Eventually(t, "each program serves its metrics", rig.Client{Base: "http://" + listeners[i]}.Answers("/metrics", sample))
		}

		page.Follow(t, "Turn it off")
		rig.Eventually(t, "Consul has nothing of ours", m.detached)
	})

	t.Run("images.md", func(t *testing.T) {
		m := newMachine(t, agent)
		page := m.openPage(t, "images.md")
		page.Replacements[3] += " --consul-token-file " + m.tokenFile
		m.openPage(t, "up.md").Command(t, "Make the node's delegate").In(page.Dir).Must(t)
		for _, heading := range []string{"Set the node up", "With no secret at all"} {
			page.Follow(t, heading)
			m.run(t, "systemctl", "enable", "--now", gate, renewer, heartbeat).Must(t)
			rig.Eventually(t, "the node is checked", rig.All(m.attached, m.healthcert(t, "verify").ExitsWith(t, 0)))
			m.healthcert(t, "down", "--purge").Must(t)
		}
	})

	// The rest of this page needs Ansible and real systemd, and is in the system tests.
	t.Run("the token of rollout.md", func(t *testing.T) {
		page := newMachine(t, agent).openPage(t, "rollout.md")
		makeToken(t, page, filepath.Join(page.Dir, "consul-token"))
	})
}

// makeToken follows a page's recipe for the heartbeat's token, and shows that a failed attempt leaves the file alone.
func makeToken(t *testing.T, page *rig.Page, file string) {
	t.Helper()
	const heading = "Make the heartbeat's token"
	page.Follow(t, heading)
	token := rig.Read(t, file)
	rig.Equal(t, len(strings.Fields(token)), 1)
	// An operator's shell has neither of these options.
	page.Command(t, heading, "token=$(", "set +e +o pipefail; token=$(").With("CONSUL_HTTP_TOKEN=").Exits(t, 1, "Permission denied")
	rig.Equal(t, rig.Read(t, file), token)
}

func TestTheChangelogsSteps(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, OnlyPassing: true})
	m := newMachine(t, rig.NewNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), ACL: true}))
	earlier := func(command string, flags ...string) rig.Cmd {
		return m.run(t, slices.Concat([]string{rig.SecondRelease.Binary(t, "healthcert"), command}, flags)...)
	}
	earlier("bootstrap", append(m.paths(), "--ca-key", m.Nomad.CA.KeyFile, "--checker", "consul-script", "--group", "consul")...).Must(t)
	m.Nomad.Start(t)
	m.Nomad.AwaitHealthy(t)
	m.run(t, "systemctl", "enable", "--now", gate, renewer).Must(t)
	consul.Reload(t)
	rig.Eventually(t, "the script checks pass", rig.All(consul.Passing(3), inDNS(m.Nomad)))
	stop := rig.Throughout(t, "the agent is in DNS", inDNS(m.Nomad))

	page := m.openPage(t, "../CHANGELOG.md")
	m.openPage(t, "up.md").Follow(t, "Make the heartbeat's token")
	page.Command(t, "Move from a retired checker").Exits(t, 0, "the stand-in", "node-1 is up, with the checker consul")
	m.healthcert(t, "verify").Must(t)

	stop()
	rig.Equal(t, m.Nomad.Stop(t), 0)
	m.Nomad.Start(t)
	m.Nomad.AwaitHealthy(t)
	rig.Eventually(t, "up removes the stand-in", func() error {
		m.healthcert(t, "up").Must(t)
		return m.attached()
	})

	setUpEarlier := earlier("up", append(m.firstFlags(), "--checker", "consul")...)
	setUpEarlier.Exits(t, 1, "from a later release")
	page.Command(t, "Go back to an earlier release", "/var/lib/healthcert", m.StateDir).Must(t)
	m.install(t, filepath.Dir(rig.SecondRelease.Binary(t, "healthcert")))
	setUpEarlier.Exits(t, 0, "node-1 is up")
}

func TestThePageOnLoadBalancers(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	relayAddress := rig.Addr(t)
	m.openPage(t, "load-balancers.md").
		Command(t, "Check through the relay", "--checker http", "--checker http --relay-listen "+relayAddress).Must(t)
	rig.Must(t, rig.Client{Base: "http://" + relayAddress}.Answers("/", "healthy")())
}
