package up_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestVerifyFailsANodeThatCouldNotRenew(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	m.healthcert(t, "up", m.firstFlags()...).Must(t)
	m.healthcert(t, "verify").Must(t)

	rig.Must(t, os.RemoveAll(filepath.Join(m.StateDir, "delegate")))
	m.healthcert(t, "verify").Exits(t, 1, "cannot sign the next identity", "healthcert delegate")
	m.healthcert(t, "up").Exits(t, 0, "cannot sign")
	m.healthcert(t, "up", m.firstFlags()...).Must(t)
	m.healthcert(t, "verify").Must(t)
}

func TestAPurgeErasesTheKeysEvenIfTheChecksMustStay(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{ACL: true}, false))
	m.healthcert(t, "up", append(m.firstFlags(), "--node", "chosen")...).Must(t)

	// Consul shows a token with no rights an empty list, and no error.
	rig.Write(t, m.tokenFile, m.consul.Token(t, `key "unrelated" { policy = "read" }`))
	var output string
	for range 2 {
		output += m.healthcert(t, "down", "--purge").Exits(t, 1, "Consul hides them", "CONSUL_HTTP_TOKEN").Stdout
		rig.Lacks(t, rig.Snapshot(t, m.StateDir), "key.pem")
	}
	// Only the first run can name the delegate, and the token is needed until the last.
	rig.Contains(t, output, "healthcert revoke")
	rig.Lacks(t, output, "token delete")
	m.healthcert(t, "down", "--purge").With("CONSUL_HTTP_TOKEN="+m.consul.RootToken).Exits(t, 0, "consul acl token delete -id")
	rig.Eventually(t, "nothing is left", m.endedAs(t, "purge"))
}

func TestANodeCanGoOnWithoutConsul(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	token := rig.Write(t, filepath.Join(rig.Dir(t), "token"), "unused")
	m.healthcert(t, "up", append(m.firstFlags(), "--consul-token-file", token)...).Must(t)
	rig.Must(t, os.Remove(token))
	m.healthcert(t, "up").Exits(t, 1, "cannot be read")
	m.healthcert(t, "up", "--consul-token-file", "").Must(t)

	m.consul.Kill()
	m.healthcert(t, "down", "--checker", "consul").Exits(t, 1, "still in Consul")
	rig.Must(t, os.Remove(filepath.Join(m.Nomad.ConfigDir, "consul.hcl")))
	m.healthcert(t, "down", "--checker", "consul").Must(t)
	m.healthcert(t, "up", "--checker", "http", "--relay-listen", rig.Addr(t)).Exits(t, 0, "with the checker http")
}

func TestFirstBootTakesTheFormerDefaultsGroupForARetiredChecker(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	rig.Write(t, m.path("etc/healthcert/bootstrap.args"), strings.Join(append(m.firstFlags(), "--group=consul"), "\n"))
	m.healthcert(t, "package", "first-boot").With("HEALTHCERT_PATIENCE=0").Exits(t, 0, "--group is ignored")
	rig.Eventually(t, "the node is checked", m.attached)
}
