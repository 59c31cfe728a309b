package compat_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A node has its programs at fixed paths, as a package installs them, so that
// an upgrade changes no path in a checker's config.
type node struct {
	*rig.Node
	bin string
}

// newNode returns a node with the released programs, beside a running agent.
// Its copy of the agent's config lets many nodes share one agent.
func newNode(t *testing.T, agent *rig.Nomad) *node {
	t.Helper()
	own := *agent
	own.ConfigDir, own.Consul = filepath.Join(rig.Dir(t), "nomad.d"), nil
	rig.Must(t, os.CopyFS(own.ConfigDir, os.DirFS(agent.ConfigDir)))
	return installRelease(t, &own)
}

func installRelease(t *testing.T, agent *rig.Nomad) *node {
	t.Helper()
	n := &node{rig.NewNode(t, agent), rig.Dir(t)}
	n.install(t, filepath.Dir(rig.FirstRelease.Binary(t, "healthcert")))
	return n
}

func (n *node) upgrade(t *testing.T) { n.install(t, filepath.Dir(rig.Binary(t, "healthcert"))) }

func (n *node) install(t *testing.T, from string) {
	t.Helper()
	for _, program := range []string{"healthcert", "healthgate", "healthprobe"} {
		path := filepath.Join(n.bin, program)
		rig.Must(t, os.Link(filepath.Join(from, program), path+".new"))
		rig.Must(t, os.Rename(path+".new", path))
	}
}

// installed makes a command of the rig's run the program that is installed on the node.
func (n *node) installed(c rig.Cmd) rig.Cmd {
	c.Args = slices.Concat([]string{filepath.Join(n.bin, filepath.Base(c.Args[0]))}, c.Args[1:])
	return c
}

func (n *node) healthcert(t *testing.T, args ...string) rig.Cmd {
	return n.installed(n.Healthcert(t, args...))
}

func (n *node) restartGate(t *testing.T) {
	t.Helper()
	if n.Gate != nil {
		rig.Equal(t, n.Gate.Stop(t), 0)
	}
	n.Gate = n.installed(rig.Program(t, "healthgate", "--config", n.Config)).Start(t)
	n.Gate.Await(t, "the gate serves", n.Gate.Logged("msg=serving"))
}

// files describes everything that healthcert may have written.
func (n *node) files(t *testing.T) string {
	return rig.Snapshot(t, n.Dir, filepath.Dir(n.Nomad.ConfigDir))
}

// report runs "status --json" or "verify --json", and returns its other fields and the rows of its list.
func (n *node) report(t *testing.T, command, list string) (top rig.Fields, rows []rig.Fields) {
	t.Helper()
	text := []byte(n.healthcert(t, command, "--json").Run(t).Stdout)
	var raw map[string]json.RawMessage
	rig.Must(t, json.Unmarshal(text, &raw))
	rig.Must(t, json.Unmarshal(raw[list], &rows))
	rig.Must(t, json.Unmarshal(text, &top))
	delete(top, list)
	return top, rows
}

// keeps reports whether now has every field of before, with the same value unless the field is one of the loose ones.
func keeps(before, now rig.Fields, loose ...string) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(before)), func(field string) bool {
		value, present := now[field]
		return !present || !slices.Contains(loose, field) && !reflect.DeepEqual(value, before[field])
	})
}

func keepsRows(t *testing.T, before, now []rig.Fields, loose ...string) {
	t.Helper()
	if len(before) == 0 {
		t.Error("the release reported nothing")
	}
	for _, row := range before {
		if !slices.ContainsFunc(now, func(other rig.Fields) bool { return keeps(row, other, loose...) }) {
			t.Errorf("the release reported\n%v\nwhich is not in\n%v", row, now)
		}
	}
}

// survivesUpgrade takes a node that the release has set up through an upgrade and an undo.
func (n *node) survivesUpgrade(t *testing.T) {
	revoked := rig.LoadIdentity(t, n.Identity)
	n.healthcert(t, "revoke", "consul").Must(t)
	n.healthcert(t, "renew", "--once").Must(t)
	n.restartGate(t)
	status, identities := n.report(t, "status", "identities")
	verdict, checks := n.report(t, "verify", "checks")
	before := n.files(t)

	n.upgrade(t)
	n.restartGate(t)
	_, err := rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), revoked)}.Get(policy.Health.Path())
	rig.Fails(t, err)
	n.Gate.Await(t, "the released deny list is obeyed", n.Gate.Logged("reason=revoked"))

	rig.Lacks(t, n.healthcert(t, "renew", "--once").Exits(t, 0, "not due").Output(), "issued")
	rig.Lacks(t, n.healthcert(t, "bootstrap").Exits(t, 0, "unchanged").Stdout, "wrote", "issued", "removed")
	todaysStatus, todaysIdentities := n.report(t, "status", "identities")
	keepsRows(t, []rig.Fields{status}, []rig.Fields{todaysStatus})
	keepsRows(t, identities, todaysIdentities)
	todaysVerdict, todaysChecks := n.report(t, "verify", "checks")
	keepsRows(t, []rig.Fields{verdict}, []rig.Fields{todaysVerdict})
	keepsRows(t, checks, todaysChecks, "detail")
	rig.Equal(t, n.files(t), before)

	// The control: with the stored credentials, today's program can issue, and that shows in the files.
	n.healthcert(t, "issue").Exits(t, 0, "issued")
	rig.Equal(t, n.files(t) == before, false)

	var record struct{ Files []string }
	rig.Must(t, json.Unmarshal([]byte(rig.Read(t, filepath.Join(n.StateDir, "bootstrap.json"))), &record))
	rig.Contains(t, before, record.Files[0])
	n.healthcert(t, "bootstrap", "--undo").Exits(t, 0, record.Files...)
	rig.Lacks(t, n.files(t), record.Files...)
	n.healthcert(t, "status").Must(t)
}

func TestANodeOfEachCheckerSurvivesTheUpgrade(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	agent := rig.StartNomad(t, rig.NomadOptions{Consul: consul})
	rig.Eventually(t, "Nomad registers itself", consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf))
	for _, checker := range []string{"consul-script", "consul-ttl", "consul-http", "haproxy", "blackbox", "prometheus"} {
		t.Run(checker, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, agent)
			n.installed(n.Bootstrap(t, "--ca-key", agent.CA.KeyFile, "--checker", checker)).Must(t)
			n.survivesUpgrade(t)
		})
	}
}

func TestANodeOfEachIssuerSurvivesTheUpgrade(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	vault := rig.StartVault(t)
	vault.MountDelegate(t, "pki", agent.CA)
	vault.EnableAuth(t, "approle", "approle")
	role := vault.AddAppRole(t, "approle", "node-1", "pki")
	wrapped := role
	wrapped.SecretIDFile = rig.Write(t, filepath.Join(rig.Dir(t), "wrapped"), vault.Wrap(t, role.Path+"/secret-id", nil))
	token := rig.Write(t, filepath.Join(rig.Dir(t), "token"), vault.Login(t, role))
	key := rig.NewProvisionerKey(t)
	step := rig.StartStepCA(t, agent.CA, agent.CA.StepDelegate(t),
		rig.Provisioner{Name: "node-1", Key: key, Node: "node-1", Template: rig.StepTemplate(t, rig.Grant(t, policy.Health))})

	for name, block := range map[string]string{
		"Vault with AppRole":             vault.IssuerBlock("pki", role.Block()),
		"Vault with a wrapped secret ID": vault.IssuerBlock("pki", strings.Replace(wrapped.Block(), "{", "{\n  secret_id_wrapped = true", 1)),
		"Vault with a token":             vault.IssuerBlock("pki", `auth "token" { token_file = "`+token+`" }`),
		"step-ca":                        "issuer \"step-ca\" {\n  url = \"" + step.URL + "\"\n  provisioner = \"node-1\"\n  password_file = \"" + key.PasswordFile + "\"\n}\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, agent)
			n.installed(n.Bootstrap(t, "--checker", "haproxy", "--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), block))).Must(t)
			n.survivesUpgrade(t)
		})
	}
}

func TestAScriptCheckGoesOnWorkingAfterTheUpgrade(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	n := installRelease(t, rig.NewNomad(t, rig.NomadOptions{Consul: consul}))
	n.installed(n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile)).Must(t)
	n.restartGate(t)
	n.Nomad.Start(t)
	consul.Reload(t)
	rig.Eventually(t, "the released checks pass", consul.Passing(3))

	n.upgrade(t)
	n.restartGate(t)
	renewer := n.healthcert(t, "renew").Start(t)
	renewer.Await(t, "the renewer runs", renewer.Logged("msg=renewing"))
	rig.Eventually(t, "verify passes", n.healthcert(t, "verify").ExitsWith(t, 0))
	n.Nomad.Kill()
	rig.Eventually(t, "the dead agent leaves DNS", consul.Resolves("nomad"))
}

func TestATrustDirectoryGainsJavasStoreInPlace(t *testing.T) {
	t.Parallel()
	out := filepath.Join(rig.Dir(t), "trust")
	args := []string{"trust", "--out", out, "--from", rig.NewCA(t).CertFile, "--from", rig.NewCA(t).CertFile}
	rig.FirstRelease.Program(t, "healthcert", args...).Exits(t, 0, "2 certificates, written")
	bundle := filepath.Join(out, "ca-certificates.crt")
	roots := rig.Read(t, bundle)
	rig.Program(t, "healthcert", args...).Exits(t, 0, "2 certificates, written")
	rig.Equal(t, rig.Read(t, bundle), roots)
	rig.Command(rig.Peer(t, "keytool"), "-list", "-keystore", filepath.Join(out, "java/cacerts"), "-storepass", "changeit").Exits(t, 0, "contains 2 entries")
	before := rig.Snapshot(t, out)
	rig.Program(t, "healthcert", args...).Exits(t, 0, "2 certificates, unchanged")
	rig.Equal(t, rig.Snapshot(t, out), before)
	rig.Program(t, "healthcert", append(args, "--from", rig.NewCA(t).CertFile)...).Exits(t, 0, "3 certificates, written")
}
