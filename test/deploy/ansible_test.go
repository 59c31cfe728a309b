//go:build system && linux

package deploy_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A rollout is a control machine that follows docs/rollout.md, with a running server and client.
type rollout struct {
	*rig.Page
	lan            *rig.LAN
	ca             rig.Cert
	server, client *rig.Machine
	consul         *rig.Consul
	// pkg is the path of the inventory's package, without its extension.
	pkg string
}

const onClient = "--limit=node-2"

// startRollout follows the page up to the canary. The test fails if an agent ever restarts or leaves DNS.
// Each of changes is made to each machine before it boots.
func startRollout(t *testing.T, changes ...func(*rig.Machine)) rollout {
	t.Helper()
	r := rollout{lan: rig.NewLAN(t), ca: rig.NomadCA(t), pkg: release(t, "1.0.0")}
	r.Page, r.server, r.client = rig.OpenPage(t, "rollout.md", r.ca), rig.NewMachine(t, r.lan, "node-1"), rig.NewMachine(t, r.lan, "node-2")
	key, rootToken := filepath.Join(rig.Dir(t), "key"), rand.Text()
	rig.Command(rig.Peer(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key).Must(t)
	for m, mode := range map[*rig.Machine]string{r.server: "server", r.client: "client"} {
		installAgents(t, m, r.ca)
		deliverAgentCert(t, m, r.ca.NomadCert(t, mode))
		rig.Write(t, m.Path("/etc/consul.d/acl.hcl"), fmt.Sprintf(
			"client_addr = \"0.0.0.0\"\nacl {\nenabled = true\ndefault_policy = \"deny\"\ntokens {\nmaster = %[1]q\nagent = %[1]q\n}\n}\n", rootToken))
		rig.Write(t, m.Path("/etc/nomad.d/consul.hcl"), fmt.Sprintf("consul {\ntoken = %q\n}\n", rootToken))
		m.Offline("/usr/sbin/useradd", "--create-home", "--password=*", "ops").Must(t)
		rig.Write(t, m.Path("/etc/sudoers.d/ops"), "ops ALL=(ALL) NOPASSWD: ALL\n")
		rig.Write(t, m.Path("/home/ops/.ssh/authorized_keys"), rig.Read(t, key+".pub"))
	}
	makeServer(t, r.server)
	makeClient(t, r.client, r.server)
	for _, m := range r.machines() {
		for _, change := range changes {
			change(m)
		}
		m.Boot(t)
		m.Sh(t, "systemctl start ssh consul")
	}
	r.consul = r.server.Consul(t)
	r.consul.ACL, r.consul.RootToken = true, rootToken
	r.consul.LetAnyoneResolve(t)
	for _, m := range r.machines() {
		m.Sh(t, "systemctl start nomad")
	}

	rig.Peer(t, "ansible-playbook")
	r.Replacements = []string{"10.0.0.1", r.server.IP, "10.0.0.2", r.client.IP, "deploy/ansible", inRepo("deploy/ansible"),
		"{{ inventory_dir }}/dist/healthcert_1.0.0_linux_amd64", r.pkg}
	r.Env = append(r.Env, "CONSUL_HTTP_ADDR="+r.server.IP+":8500", "CONSUL_HTTP_TOKEN="+rootToken, "TMPDIR="+filepath.Join(r.Dir, "tmp"), "LC_ALL=C.UTF-8",
		"ANSIBLE_REMOTE_USER=ops", "ANSIBLE_PRIVATE_KEY_FILE="+key, "ANSIBLE_PIPELINING=true", "ANSIBLE_PYTHON_INTERPRETER=auto_silent", "ANSIBLE_NOCOLOR=true",
		"ANSIBLE_SSH_COMMON_ARGS=-F none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
		// The most that Ansible ever shows must hold no secret.
		"ANSIBLE_VERBOSITY=3", "ANSIBLE_DIFF_ALWAYS=true")
	rig.Must(t, os.Mkdir(filepath.Join(r.Dir, "tmp"), 0o700))
	rig.Eventually(t, "both agents register", r.shows(t, "unchecked", "unchecked"))
	rig.Write(t, filepath.Join(r.Dir, "inventory.yml"), r.Block(t, "Describe the nodes", "yaml"))
	r.run(t, r.Command(t, "Make the heartbeat's token"), 0)

	rig.Eventually(t, "both are in DNS", r.inDNS)
	rig.Throughout(t, "both are in DNS", r.inDNS)
	agents := func() string {
		const show = "systemctl show --property MainPID nomad consul"
		return r.server.Sh(t, show) + r.client.Sh(t, show)
	}
	running := agents()
	t.Cleanup(func() { rig.Equal(t, agents(), running) })
	return r
}

func (r rollout) machines() []*rig.Machine { return []*rig.Machine{r.server, r.client} }

func (r rollout) inDNS() error {
	return rig.All(r.consul.Resolves("http.nomad", 4646), r.consul.Resolves("nomad-client", 4646))()
}

// shows returns a check of what "healthcert fleet" says of the server and the client.
func (r rollout) shows(t *testing.T, server, client string) func() error {
	return func() error {
		table := r.lan.Inside(t, rig.Program(t, "healthcert", "fleet").With(r.Env...)).Run(t).Output()
		has := func(node, state string) bool {
			return regexp.MustCompile(`\n` + node + ` +` + state + ` `).MatchString(table)
		}
		if !has("node-1", server) || !has("node-2", client) {
			return fmt.Errorf("want %s and %s in:\n%s", server, client, table)
		}
		return nil
	}
}

// run runs a command on the control machine, and checks that it shows no secret.
func (r rollout) run(t *testing.T, command rig.Cmd, code int, parts ...string) string {
	t.Helper()
	output := r.lan.Inside(t, command).Exits(t, code, parts...).Output()
	secrets := []string{"PRIVATE KEY", "LS0tLS1CRUdJTi"} // the second is how PEM starts in base64
	for _, name := range []string{"consul-token", "node-2/secret-id"} {
		if secret, err := os.ReadFile(filepath.Join(r.Dir, name)); err == nil {
			secrets = append(secrets, strings.TrimSpace(string(secret)))
		}
	}
	rig.Lacks(t, output, secrets...)
	return output
}

func (r rollout) playbook(args ...string) rig.Cmd {
	return rig.Command(slices.Concat([]string{"env", "ansible-playbook", "-i", "inventory.yml", inRepo("deploy/ansible/healthcert.yml")}, args)...).In(r.Dir).With(r.Env...)
}

// play runs the playbook, which must succeed, and returns the names of the nodes that it reports as changed.
func (r rollout) play(t *testing.T, args ...string) string {
	t.Helper()
	var changed []string
	for _, match := range regexp.MustCompile(`(?m)^(node-\d) +: ok=\d+ +changed=[1-9]`).FindAllStringSubmatch(r.run(t, r.playbook(args...), 0, "PLAY RECAP"), -1) {
		changed = append(changed, match[1])
	}
	return strings.Join(changed, " ")
}

// written describes all that the role may change.
func (r rollout) written(t *testing.T) string {
	t.Helper()
	text := rig.Command("find", ".", "-maxdepth", "2", "-path", "./delegates*").In(r.Dir).Must(t)
	for _, m := range r.machines() {
		text += m.Sh(t, `find /etc/healthcert /var/lib/healthcert /var/cache/healthcert* /usr/bin/health* /run/healthcert-delegate-* -not -type d -not -name '*.lock' -not -name renewer.json -printf '%p %T@\n' 2>/dev/null | sort
systemctl show --property MainPID healthgate healthcert healthprobe-heartbeat`)
	}
	return text
}

// writesNothing runs the playbook, which must report the given nodes as changed and leave all as it is.
func (r rollout) writesNothing(t *testing.T, changed string, args ...string) {
	t.Helper()
	before := r.written(t)
	rig.Equal(t, r.play(t, args...), changed)
	rig.Equal(t, r.written(t), before)
}

// clientDelegates returns the certificates that the control machine has kept for the client, oldest first.
func (r rollout) clientDelegates(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(r.Dir, "delegates", "node-2@*.pem"))
	rig.Must(t, err)
	return paths
}

// noKeyIsLeft checks that no temporary copy of a delegate remains, and that the CA's key is on no node.
func (r rollout) noKeyIsLeft(t *testing.T) {
	t.Helper()
	rig.Equal(t, rig.Command("grep", "-rl", "PRIVATE KEY", ".").In(r.Dir).Must(t), "./nomad-agent-ca-key.pem\n")
	line := strings.Split(rig.Read(t, r.ca.KeyFile), "\n")[1]
	for _, m := range r.machines() {
		rig.Equal(t, m.Sh(t, `grep -rlsF -D skip -e "$1" /etc /home /root /run /tmp /var || true; grep -rls "PRIVATE KEY" /home /tmp /run/healthcert-* || true`, line), "")
	}
}

func installedDelegate(t *testing.T, m *rig.Machine) string {
	t.Helper()
	return m.Sh(t, "cat /var/lib/healthcert/delegate/cert.pem") + "\n"
}

func TestSystemAnsibleFromACanaryToAllAndBack(t *testing.T) {
	r := startRollout(t)
	r.run(t, r.Command(t, "Try one canary"), 0, "node-2 is up, with the checker consul")
	rig.Must(t, r.shows(t, "unchecked", "ok")())
	r.run(t, r.Command(t, "Roll out to all"), 0, "node-1  ok")
	r.noKeyIsLeft(t)
	rig.Equal(t, len(r.clientDelegates(t)), 1)
	rig.Equal(t, rig.Read(t, r.clientDelegates(t)[0]), installedDelegate(t, r.client))
	made, err := pemfile.Certificates(r.clientDelegates(t)[0])
	rig.Must(t, err)
	rig.Equal(t, policy.IsSealed(made[0]), true)

	r.writesNothing(t, "", "-e", "healthcert_ca_key=")

	r.run(t, r.Command(t, "Go back"), 0, "node-1 is down", "node-2 is down")
	rig.Eventually(t, "our checks are gone", r.shows(t, "unchecked", "unchecked"))
	r.writesNothing(t, "", "-e", "healthcert_state=down")
}

func TestSystemAnsibleCheckMode(t *testing.T) {
	r := startRollout(t)
	r.writesNothing(t, "node-1 node-2", "--check")
	r.play(t, onClient)
	r.writesNothing(t, "", "--check", onClient)
	r.writesNothing(t, "node-2", "--check", onClient, "-e", `{"healthcert_up_args": ["--allow", "health=lb-1"]}`)
	r.writesNothing(t, "node-2", "--check", onClient, "-e", "healthcert_state=absent")
}

func TestSystemAnsibleAllow(t *testing.T) {
	r := startRollout(t)
	play := func(allow string) string { return r.play(t, onClient, "-e", `{"healthcert_allow": `+allow+`}`) }
	config := func() string { return rig.Read(t, r.client.Path("/etc/healthcert/healthcert.hcl")) }
	rig.Equal(t, play(`{"health": ["lb-1", "lb-2"], "metrics": ["prom-1"]}`), "node-2")
	rig.Contains(t, config(), "lb-1", "lb-2", "prom-1")
	rig.Equal(t, play(`{"health": ["lb-1", "lb-2"]}`), "")

	rig.Equal(t, play(`{"health": []}`), "node-2")
	rig.Lacks(t, config(), "lb-1", "lb-2")
	rig.Contains(t, config(), "prom-1")
	rig.Equal(t, play(`{"health": []}`), "")
}

func TestSystemAnsibleStages(t *testing.T) {
	r := startRollout(t, func(m *rig.Machine) {
		rig.Edit(t, m.Path("/etc/nomad.d/nomad.hcl"), "verify_https_client    = true", "verify_https_client    = false")
	})
	r.run(t, r.playbook(onClient), 2, "verify_https_client off", "--stage", "Nothing was written")
	rig.Equal(t, r.play(t, "-e", "healthcert_stage=true"), "node-1 node-2")
	rig.Eventually(t, "fleet warns of both", r.shows(t, "warning", "warning"))
	for _, m := range r.machines() {
		rig.Contains(t, m.Sh(t, "healthcert verify"), "the node is staged")
	}
	r.writesNothing(t, "", onClient) // it stays staged without the variable
}

// This runs the role on this machine, against a stand-in for healthcert that records its arguments.
func TestSystemAnsibleArgumentsOfUp(t *testing.T) {
	dir := rig.Dir(t)
	path := func(name string) string { return filepath.Join(dir, name) }
	rig.Write(t, path("healthcert"), "#!/bin/sh\necho \"$@\" >\"$0.args\"\necho '{\"changed\": false}'\n")
	rig.Must(t, os.Chmod(path("healthcert"), 0o755))
	rig.Write(t, path("inventory.yml"), "nomad: {hosts: {node-1: {ansible_connection: local, ansible_become: false}}}")
	rig.Write(t, path("delegates/node-1@1.pem"), "the delegate")
	vars := rig.Fields{
		"ansible_python_interpreter":   "{{ ansible_playbook_python }}",
		"healthcert_installed_program": path("healthcert"),
		"healthcert_config_path":       rig.Write(t, path("healthcert.hcl"), ""),
		"healthcert_delegate_path":     rig.Write(t, path("cert.pem"), "the delegate"),
	}
	play := func(allow string) rig.Cmd {
		return rig.Command(rig.Peer(t, "ansible-playbook"), "-i", "inventory.yml", "-e", vars.JSON(t),
			"-e", `{"healthcert_allow": `+allow+`}`, inRepo("deploy/ansible/healthcert.yml")).In(dir).
			With("LC_ALL=C.UTF-8")
	}
	for allow, want := range map[string]string{
		`{}`:                                  "",
		`{"health": []}`:                      " --allow health=",
		`{"jwks": [], "health": ["lb-1", 2]}`: " --allow health=lb-1 --allow health=2 --allow jwks=",
	} {
		play(allow).Must(t)
		rig.Equal(t, rig.Read(t, path("healthcert.args")), "up --json --node node-1"+want+"\n")
	}
	for stage, want := range map[string]string{"true": " --stage", "false": ""} {
		vars["healthcert_stage"] = stage // a string, as "-e" on the command line gives it
		play(`{}`).Must(t)
		rig.Equal(t, rig.Read(t, path("healthcert.args")), "up --json --node node-1"+want+"\n")
	}
	play(`{"health": "lb-1", "jwks": null}`).Exits(t, 2, "allow.health must be a list", "allow.jwks must be a list")

	// On a node with no config, up with no issuer flag would make a node CA.
	rig.Must(t, os.Remove(path("healthcert.hcl")))
	play(`{}`).Exits(t, 2, "This node needs a delegate")
}

func TestSystemAnsibleStopsAtAFailure(t *testing.T) {
	r := startRollout(t)
	r.run(t, r.playbook("-e", "healthcert_ca_key="), 2, "set healthcert_ca_cert and healthcert_ca_key")
	r.run(t, r.playbook("-e", "healthcert_consul_token=5e1f0f3a-0000-4000-8000-000000000000"), 2,
		"consul acl token create", "Nothing was written")
	r.server.Sh(t, "test ! -e /etc/healthcert/healthcert.hcl")
	r.client.Sh(t, "test ! -e /usr/bin/healthcert")
	r.noKeyIsLeft(t)
	rig.Equal(t, r.play(t, "--limit=node-1"), "node-1")
	rig.Must(t, r.shows(t, "ok", "unchecked")())
}

func TestSystemAnsibleUpgrade(t *testing.T) {
	r := startRollout(t)
	r.play(t, onClient)
	const source = "/etc/$HOME `a`; 'b' ~.crl"
	rig.Write(t, r.client.Path(source), r.ca.CRL(t, 1))
	newer := rig.Fields{"healthcert_package": release(t, "1.0.1") + ".deb", "healthcert_new_delegate": true, "healthcert_up_args": []string{"--crl", source}}
	rig.Equal(t, r.play(t, onClient, "-e", newer.JSON(t)), "node-2")
	rig.Eventually(t, "the client runs the new version", r.shows(t, "unchecked", "ok +1.0.1"))
	rig.Equal(t, rig.Read(t, r.clientDelegates(t)[1]), installedDelegate(t, r.client))
	rig.Contains(t, rig.Read(t, r.client.Path("/etc/healthcert/healthcert.hcl")), hclString(source))

	r.play(t, onClient, "-e", "healthcert_state=down")
	rig.Equal(t, r.play(t, onClient), "node-2")
	rig.Eventually(t, "it is up again, on the inventory's version", r.shows(t, "unchecked", "ok +1.0.0"))
	rig.Equal(t, len(r.clientDelegates(t)), 2)
}

func TestSystemAnsibleWithVault(t *testing.T) {
	r, vault := startRollout(t), rig.StartVault(t)
	vault.MountDelegate(t, "pki", r.ca)
	vault.EnableAuth(t, "approle", "approle")
	login := vault.AddAppRole(t, "approle", "node-2", "pki")
	for name, source := range map[string]string{"vault-ca.pem": vault.CAFile, "node-2/role-id": login.RoleIDFile, "node-2/secret-id": login.SecretIDFile} {
		rig.Write(t, filepath.Join(r.Dir, name), rig.Read(t, source))
	}
	r.client.Lend(t, strings.TrimPrefix(vault.URL, "https://"))
	r.Replacements = []string{"https://vault.example.com:8200", vault.URL}
	rig.Write(t, filepath.Join(r.Dir, "host_vars", "node-2.yml"), r.Block(t, "With Vault or step-ca", "yaml"))
	r.upAndAway(t)
	r.movesSecretsOutOfEtc(t)
}

// movesSecretsOutOfEtc starts from a client that has its secrets where the role of an earlier release put them.
func (r rollout) movesSecretsOutOfEtc(t *testing.T) {
	t.Helper()
	variables := filepath.Join(r.Dir, "host_vars", "node-2.yml")
	current := rig.Read(t, variables)
	rig.Write(t, variables, strings.ReplaceAll(current, "/var/lib/healthcert/secrets", "/etc/healthcert/secrets"))
	r.run(t, r.playbook(onClient), 2, "write /var/lib/healthcert/secrets/secret-id in place of")
	rig.Write(t, variables, current)

	r.play(t, onClient)
	r.client.Sh(t, `cd /var/lib/healthcert; cp -a consul-token secrets /etc/healthcert
sed -i s,/var/lib/healthcert,/etc/healthcert, /etc/healthcert/issuer.hcl
healthcert up --issuer-config /etc/healthcert/issuer.hcl --consul-token-file /etc/healthcert/consul-token
rm -r consul-token secrets`)
	r.client.Command(t, "healthcert", "verify").Exits(t, 1, "/etc/healthcert/consul-token", "/etc/healthcert/secrets/secret-id")
	rig.Write(t, r.client.Path("/etc/healthcert/issuer.env"), "VAULT_CACERT=/etc/healthcert/secrets/vault-ca.pem\n")

	rig.Equal(t, r.play(t, onClient), "node-2")
	rig.Equal(t, r.client.Sh(t, "cd /etc/healthcert; find . -name consul-token -o -path './secrets/*'"), "./secrets/vault-ca.pem")
	rig.Eventually(t, "verify passes", r.client.Command(t, "healthcert", "verify").ExitsWith(t, 0))
}

func TestSystemAnsibleWithANodeCAAndTheRPM(t *testing.T) {
	r := startRollout(t)
	r.upAndAway(t, "-e", rig.Fields{"healthcert_package": r.pkg + ".rpm", "healthcert_issuer": "node-ca"}.JSON(t))
}

// upAndAway sets the client up with no delegate, and removes it all again. Each is done twice.
func (r rollout) upAndAway(t *testing.T, args ...string) {
	t.Helper()
	args = append(args, onClient, "-e", "healthcert_ca_key=")
	rig.Equal(t, r.play(t, args...), "node-2")
	rig.Must(t, r.shows(t, "unchecked", "ok")())
	r.writesNothing(t, "", args...)

	args = append(args, "-e", "healthcert_state=absent")
	rig.Equal(t, r.play(t, args...), "node-2")
	rig.Equal(t, r.client.Sh(t, `find /etc/healthcert /var/lib/healthcert/consul-token /var/lib/healthcert/secrets /usr/bin/health* /var/cache/healthcert* -type f -not -name '*.lock' 2>/dev/null || true`), "")
	rig.Must(t, r.shows(t, "unchecked", "unchecked")())
	r.writesNothing(t, "", args...)
}
