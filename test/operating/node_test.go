package operating_test

import (
	"encoding/json"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// replaceDelegate gives the client a new delegate, and revokes the old one.
func replaceDelegate(t *testing.T, c *cluster) {
	n, old := c.client, c.client.signer(t)
	rig.Throughout(t, "the client is in DNS", c.inDNS(n))
	steps := c.page.Steps(t, "Replace a delegate")
	c.operator.Sh(t, steps.Next(t, atTheCA)).Must(t)
	output := n.Sh(t, steps.Next(t, "on the host")).Must(t)
	c.revoke(t, serialIn(t, output), old)
	n.Sh(t, "healthcert renew --once").Must(t)
	rig.Equal(t, n.signer(t).Equal(old), false)
	awaitVerify(t, n.Sandbox)
}

func replaceToken(t *testing.T, c *cluster) {
	n, old := c.client, c.client.token(t)
	stop := rig.Throughout(t, "the client is in DNS", c.inDNS(n))
	commands := c.page.Steps(t, "Replace the heartbeat's token").Next(t, onTheNode)
	// An operator's shell goes on after an error.
	typed := n.Sh(t, "set +e +o pipefail\n"+commands)

	typed.With("CONSUL_HTTP_TOKEN=").Exits(t, 1, "Permission denied")
	rig.Equal(t, n.token(t), old)
	rig.Must(t, c.knowsToken(old)())

	// With an empty file, Consul's program would fall back on the operator's token, which must not be deleted.
	for _, lost := range []string{"", "11111111-2222-3333-4444-555555555555"} {
		file := rig.Write(t, filepath.Join(rig.Dir(t), "token"), lost)
		n.Sh(t, "set +e +o pipefail\n"+strings.ReplaceAll(commands, tokenFile, file)).Exits(t, 1, "ACL not found")
		rig.Equal(t, rig.Read(t, file), lost)
		rig.Must(t, c.knowsToken(n.consul.RootToken)())
	}

	output := typed.Exits(t, 0).Output()
	rig.Lacks(t, output, old, n.token(t))
	rig.Fails(t, c.knowsToken(old)(), "ACL not found")
	awaitVerify(t, n.Sandbox)
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok"})

	// Only checks that were registered with the new token can carry a fault to the catalog.
	stop()
	n.nomad.Signal(t, syscall.SIGSTOP)
	rig.Eventually(t, "a frozen agent leaves DNS", not(c.inDNS(n), "is not among"))
	n.nomad.Signal(t, syscall.SIGCONT)
	rig.Eventually(t, "it returns", c.inDNS(n))
}

func rename(t *testing.T, c *cluster) {
	n, old := c.client, c.client.signer(t)
	rig.Edit(t, filepath.Join(n.nomad.ConfigDir, "nomad.hcl"), `"node-2"`, `"web-1"`)
	n.Sh(t, "healthcert up").Exits(t, 1, "was node-2 and is now web-1", "healthcert delegate --node web-1", "Nothing was written")

	steps := c.page.Steps(t, "Rename a node")
	c.operator.Sh(t, steps.Next(t, atTheCA)).Must(t)
	restart, rest, _ := strings.Cut(steps.Next(t, onTheNode), "\n")
	n.Sh(t, restart).Must(t)
	rig.Eventually(t, "the client is back", c.inDNS(n))
	rig.Throughout(t, "the client is in DNS", c.inDNS(n))
	output := n.Sh(t, rest).Exits(t, 0, "healthcert://web-1.global.nomad/health", "web-1 is up").Stdout
	c.revoke(t, serialIn(t, output), old)

	awaitVerify(t, n.Sandbox)
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok"})
	checks, err := c.server.consul.API().Get("/v1/health/node/node-2")
	rig.Must(t, err)
	rig.Contains(t, checks, "heartbeat-web-1")
	rig.Lacks(t, checks, "heartbeat-node-2")
	rig.Eventually(t, "Nomad has the new name", c.server.nomad.API().Answers("/v1/nodes", `"web-1"`))
}

// ourFiles returns the files under a host's config and state directories, by the host's own paths.
func ourFiles(t *testing.T, host *rig.Sandbox) (paths []string) {
	t.Helper()
	for _, dir := range []string{"/etc/healthcert", stateDir} {
		_ = filepath.WalkDir(host.Path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() { // the directory may be gone
				paths = append(paths, strings.TrimPrefix(path, host.Path("/")))
			}
			return nil
		})
	}
	return paths
}

// commandsIn returns the commands of a program with which steps end.
func commandsIn(steps []string, program string) (commands []string) {
	for _, step := range steps {
		if _, arguments, found := strings.Cut(step, ": "+program+" "); found {
			commands = append(commands, program+" "+arguments)
		}
	}
	return commands
}

func stepsOfPurge(t *testing.T, host *rig.Sandbox) []string {
	t.Helper()
	var outcome struct{ Steps []string }
	rig.Must(t, json.Unmarshal([]byte(host.Sh(t, "healthcert down --purge --dry-run --json").Must(t)), &outcome))
	return outcome.Steps
}

func retire(t *testing.T, c *cluster) {
	n, old, token := c.client, c.client.signer(t), c.client.token(t)
	n.Sh(t, "healthcert revoke --serial 0badc0de").Must(t) // so that it has a deny list
	steps := stepsOfPurge(t, n.Sandbox)

	output := n.Sh(t, c.page.Steps(t, "Retire a node").Next(t, onTheNode)).Exits(t, 0, steps...).Output()
	rig.Lacks(t, output, token)
	c.awaitFleet(t, states{"consul-1": "ok"})
	rig.Must(t, c.server.consul.Resolves("nomad-client")())
	rig.Eventually(t, "the catalog forgets the node", not(c.server.consul.API().Answers("/v1/catalog/nodes", "node-2"), "node-2"))

	c.revoke(t, serialIn(t, output), old)
	rig.Must(t, c.knowsToken(token)())
	c.server.Sh(t, strings.Join(commandsIn(steps, "consul"), "\n")).Must(t)
	rig.Fails(t, c.knowsToken(token)(), "ACL not found")

	// rm fails for a path that is gone, so the steps name exactly what is left.
	rig.Contains(t, strings.Join(ourFiles(t, n.Sandbox), " "), tokenFile, "/denied", "/.crl/")
	n.Sh(t, strings.Join(commandsIn(steps, "rm"), "\n")).Must(t)
	rig.Equal(t, strings.Join(ourFiles(t, n.Sandbox), " "), "")
}
