package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/test/rig"
)

// The IDs of some users, and of their groups.
const (
	gateID = iota + 64001
	probeID
	prometheusID
	otherID
)

// A machine is a node whose commands see an /etc of their own, with the package's users, and a running systemd.
type machine struct {
	*node
	etc string
}

func newMachine(t *testing.T, agent *rig.Nomad) machine {
	t.Helper()
	rig.NeedRoot(t)
	m := machine{newNode(t, agent), rig.Dir(t)}
	const script = `mount --bind "$0" /etc && mount -t tmpfs tmpfs /run/systemd &&
		mkdir /run/systemd/system && exec "$@"`
	m.wrapper = []string{rig.Peer(t, "unshare"), "--mount", "sh", "-c", script, m.etc}
	m.Config = config.DefaultPath
	for name, id := range map[string]int{"root": 0, "healthgate": gateID, "healthprobe": probeID, "other": otherID} {
		m.addUser(t, name, id)
	}
	return m
}

func (m machine) addUser(t *testing.T, name string, id int) {
	t.Helper()
	for file, format := range map[string]string{"passwd": "%s:x:%[2]d:%[2]d::/:\n", "group": "%s:x:%d:\n"} {
		text, _ := os.ReadFile(filepath.Join(m.etc, file)) // the first user creates it
		rig.Write(t, filepath.Join(m.etc, file), fmt.Appendf(text, format, name, id))
	}
}

func (m machine) installUnit(t *testing.T, unit string, properties ...string) {
	t.Helper()
	rig.Write(t, filepath.Join(m.units, unit+".properties"), "LoadState=loaded\n"+strings.Join(properties, "\n"))
}

// copyConsulFiles gives Nomad its own copies of Consul's TLS files, which anyone may read.
func (m machine) copyConsulFiles(t *testing.T, consul *rig.Consul) (ca, key string) {
	t.Helper()
	copyOf := func(path string) string {
		return rig.Write(t, filepath.Join(rig.Dir(t), "copy.pem"), rig.Read(t, path))
	}
	ca, key = copyOf(consul.CA.CertFile), copyOf(consul.Cert.KeyFile)
	m.editNomad(t, "consul {\n ca_file = %q\n key_file = %q\n cert_file = %q\n}", ca, key, copyOf(consul.Cert.CertFile))
	return ca, key
}

func (c *cluster) testUnitUsers(t *testing.T) {
	m := newMachine(t, c.server)
	ca, key := m.copyConsulFiles(t, c.consul)
	token := rig.Write(t, filepath.Join(rig.Dir(t), "it's secret", "token"), c.token)
	link := filepath.Join(rig.Dir(t), "link")
	rig.Must(t, os.Symlink(token, link))

	m.shell(t, refuses(t, m.dryRun(t, "--consul-token-file", link, "--group", "other"),
		"the identity's key", "--group healthprobe")).Must(t)
	up := m.dryRun(t, "--consul-token-file", link)
	for path, want := range map[string]string{
		token:               "the heartbeat's user (healthprobe) cannot read " + link,
		filepath.Dir(token): "cannot enter " + filepath.Dir(token) + ", on the way to " + link,
		key:                 "cannot read " + key,
		ca:                  "cannot read " + ca,
	} {
		rig.Must(t, os.Chmod(path, 0o700))
		m.shell(t, refuses(t, up, want)).Must(t)
		accepts(t, up)
	}
	rig.Command("cat", token).As(probeID, probeID).Exits(t, 0)
	rig.Command("cat", token).As(gateID, gateID).Exits(t, 1)

	// The state directory does not exist yet, and both programs must pass through the one above.
	rig.Must(t, os.Chmod(m.Dir, 0o700))
	r := up.Exits(t, 1, "the gate's user (healthgate) cannot enter "+m.Dir, "on the way to "+m.StateDir)
	m.shell(t, outcomeOf(t, r).Problems[0].Fix).Must(t)
	accepts(t, up)

	// A key that another group reads, such as Consul's, must keep that group.
	rig.Must(t, os.Chown(key, 0, otherID))
	fix := refuses(t, up, "cannot read "+key)
	rig.Lacks(t, fix, "chgrp")
	m.shell(t, fix).Must(t)
	accepts(t, up)
	rig.Command("cat", key).As(gateID, otherID).Exits(t, 0)

	// One run reports both a closed directory and the closed file in it.
	rig.Must(t, os.Chmod(filepath.Dir(token), 0o700))
	rig.Must(t, os.Chmod(token, 0o600))
	up.Exits(t, 1, "cannot enter "+filepath.Dir(token), "cannot read "+link)
}

func (c *cluster) testSandbox(t *testing.T) {
	m := newMachine(t, c.server)
	m.copyConsulFiles(t, c.consul)
	for _, dir := range []string{"secrets", "secrets-not"} {
		rig.Write(t, filepath.Join(m.etc, "healthcert", dir, "token"), c.token)
	}
	accepts(t, m.dryRun(t, "--consul-token-file", "/etc/healthcert/secrets-not/token"))
	fix := refuses(t, m.dryRun(t, "--consul-token-file", "/etc/healthcert/secrets/token"),
		"the heartbeat cannot see /etc/healthcert/secrets/token, because its unit hides /etc/healthcert/secrets")
	m.shell(t, fix).Must(t)

	const amongSecrets = "healthcert/secrets/token"
	refuses(t, m.withClosedDir(t, "/var/lib", amongSecrets, c.token).dryRun(t, "--consul-token-file", "/var/lib/"+amongSecrets),
		"because its unit hides /var/lib/healthcert/secrets")

	// A directory that is both hidden and closed gives one problem, whether or not the token is there.
	for _, dir := range []string{"/home", "/var/tmp"} {
		hidden := m.withClosedDir(t, dir, "token", c.token)
		rig.Lacks(t, refuses(t, hidden.dryRun(t, "--consul-token-file", dir+"/missing"), "cannot be read"), dir)
		fix := refuses(t, hidden.dryRun(t, "--consul-token-file", dir+"/token"), "because its unit hides "+dir)
		hidden.shell(t, fix).Must(t)
	}
}

// withClosedDir returns the node with another directory in place of dir. It has one file, and only root may enter it.
func (m machine) withClosedDir(t *testing.T, dir, name, content string) *node {
	t.Helper()
	closed, n := rig.Dir(t), *m.node
	rig.Write(t, filepath.Join(closed, name), content)
	rig.Must(t, os.Chmod(closed, 0o700))
	n.wrapper = slices.Concat(m.wrapper, []string{"sh", "-c", `mount --bind "$0" ` + dir + ` && exec "$@"`, closed})
	return &n
}

func testHiddenCA(t *testing.T, m machine) {
	n := m.withClosedDir(t, "/home", "ca.pem", rig.Read(t, m.Nomad.CA.CertFile))
	delegate := filepath.Join(rig.Dir(t), "delegate")
	n.command(t, "healthcert", "delegate", "--ca-cert", m.Nomad.CA.CertFile, "--ca-key", m.Nomad.CA.KeyFile,
		"--node", "lb-1", "--out", delegate).Must(t)
	noAgent := n.healthcert(t, "up", "--dry-run", "--json", "--state-dir", n.StateDir,
		"--node", "lb-1", "--delegate", delegate, "--gate", rig.Addr(t), "--agent-ca", "/home/ca.pem")
	n.shell(t, refuses(t, noAgent, "its unit hides /home", "--agent-ca /etc/healthcert/ca.pem")).Must(t)

	withAgent := n.dryRun(t, "--checker", "haproxy", "--identity-ca", "/home/ca.pem")
	n.shell(t, refuses(t, withAgent, "its unit hides /home", "--identity-ca /etc/healthcert/ca.pem")).Must(t)

	const crl = "/etc/healthcert/other.crl"
	n.command(t, "healthcert", "revoke", "--ca-cert", m.Nomad.CA.CertFile, "--ca-key", m.Nomad.CA.KeyFile,
		"--new", "--crl", crl, "--cert", filepath.Join(delegate, "cert.pem")).Must(t)
	withSigner := n.dryRun(t, "--checker", "haproxy", "--crl", crl, "--crl-signer", "/home/ca.pem")
	n.shell(t, refuses(t, withSigner, "its unit hides /home", "--crl-signer /etc/healthcert/crl-signer.pem")).Must(t)

	hidden := m.withClosedDir(t, "/home", "fleet.crl", rig.Read(t, filepath.Join(m.etc, "healthcert", "other.crl")))
	withCRLs := hidden.dryRun(t, "--checker", "haproxy", "--crl", "/home/fleet.crl", "--crl", crl)
	hidden.shell(t, refuses(t, withCRLs, "its unit hides /home", "--crl /etc/healthcert/fleet.crl --crl "+crl)).Must(t)

	withVault := func(caFile string) rig.Cmd {
		block := fmt.Sprintf("issuer \"vault\" {\naddress = \"https://%s\"\nca_file = %q\n}", rig.Addr(t), caFile)
		return n.dryRun(t, "--checker", "haproxy", "--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "vault.hcl"), block))
	}
	refuses(t, withVault("/home/ca.pem"), "the renewer cannot see /home/ca.pem")
	accepts(t, withVault("/etc/healthcert/ca.pem"))

	// The remedy for a secret keeps it out of /etc.
	block := fmt.Sprintf("issuer \"vault\" {\naddress = \"https://%s\"\nauth \"token\" {\ntoken_file = \"/home/ca.pem\"\n}\n}", rig.Addr(t))
	refuses(t, n.dryRun(t, "--checker", "haproxy", "--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "vault.hcl"), block)),
		"-t "+filepath.Join(n.StateDir, "secrets")+" /home/ca.pem")
}

func testPrometheusGroup(t *testing.T, m machine) {
	readKey := rig.Command("cat", filepath.Join(m.StateDir, "prometheus", "combined.pem"))
	refuses(t, m.up(t, "--checker", "prometheus"), "only root could read", "--group")
	refuses(t, m.up(t, "--checker", "blackbox"), "only root could read", "--group")
	accepts(t, m.dryRun(t, "--checker", "prometheus", "--group", "0"))
	accepts(t, m.dryRun(t, "--checker", "prometheus", "--group", "other"))

	m.addUser(t, "prometheus", prometheusID)
	for _, group := range []string{"other", "0"} {
		refuses(t, m.up(t, "--checker", "prometheus", "--group", group), "not in the key's group", "--group prometheus")
	}
	accepts(t, m.up(t, "--checker", "prometheus"))
	readKey.As(prometheusID, prometheusID).Exits(t, 0)
	readKey.As(otherID, otherID).Exits(t, 1)

	// The unit knows better than the account's name.
	m.installUnit(t, "prometheus.service", "User=other")
	m.startGate(t)
	m.says(t, "read "+filepath.Join(m.StateDir, "prometheus"), "fail", "prometheus's user (other)")
	m.shell(t, refuses(t, m.up(t), "not in the key's group", "--group other")).Must(t)
	readKey.As(otherID, otherID).Exits(t, 0)
	m.installUnit(t, "prometheus.service", "User=prometheus", "SupplementaryGroups=other")
	accepts(t, m.up(t))
}

// testRemedyForOneOfTwoCheckers shows that such a remedy keeps the rest of the command.
func testRemedyForOneOfTwoCheckers(t *testing.T, m machine) {
	m.addUser(t, "prometheus", prometheusID)
	relay := rig.Addr(t)
	up := m.up(t, "--checker", "http", "--checker", "prometheus", "--group", "healthprobe",
		"--relay-listen", relay, "--ca-key", m.Nomad.CA.KeyFile)
	m.shell(t, refuses(t, up, "prometheus's user")).Must(t)
	rig.Equal(t, fmt.Sprint(outcomeOf(t, m.up(t).Run(t)).Checkers), "[prometheus http]")
	files := m.shell(t, "cat /etc/healthcert/*.hcl /etc/healthcert/relay.env").Exits(t, 0, relay).Stdout
	rig.Lacks(t, files, "node-ca.pem")
}

// testUnrelatedProblem runs the real up. The stand-in for systemctl starts nothing, so the test starts the programs.
func testUnrelatedProblem(t *testing.T, m machine) {
	m.setUp(t, "--checker", "haproxy")
	m.startGate(t)
	m.shell(t, "systemctl enable --now healthgate.service").Must(t)
	renewer := m.healthcert(t, "renew").Start(t)
	renewer.Await(t, "the renewer runs", renewer.Logged("msg=renewing"))

	// There is no haproxy.service for the hook to reload.
	rig.Contains(t, accepts(t, m.healthcert(t, "up", "--allow", "health=lb-1")), "no haproxy.service")
	rig.Contains(t, m.shell(t, "cat "+m.Config).Must(t), "lb-1")
	m.says(t, "on_renew of consul", "fail", "no haproxy.service")
	m.installUnit(t, "haproxy.service")
	m.healthcert(t, "verify").Must(t)

	m.shell(t, "systemctl disable healthgate.service").Must(t)
	m.shell(t, m.says(t, "healthgate.service", "fail", "would not start at boot")).Must(t)
	m.healthcert(t, "verify").Must(t)

	// The control: if the gate does not work, up puts the node back.
	m.Gate.Kill()
	m.healthcert(t, "up", "--allow", "health=lb-2", "--wait", "3s").Exits(t, 1, "Rolled back")
	rig.Lacks(t, m.shell(t, "cat "+m.Config).Must(t), "lb-2")
}
