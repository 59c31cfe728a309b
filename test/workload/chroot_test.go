package workload_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

// The client has Nomad's default chroot_env, and the node has healthcert's default paths.
func TestAJobCannotReadTheNodesSecrets(t *testing.T) {
	rig.NeedRoot(t)
	node := rig.NewSandbox(t, rig.NewLAN(t), "node-1", rig.Dir(t))
	nomad := startExecClient(t, node)
	node.Sh(t, "healthcert up --checker http").Must(t)
	node.Sh(t, `umask 077
		mkdir /var/lib/healthcert/secrets
		for file in /etc/healthcert/consul-token /var/lib/healthcert/{consul-token,secrets/secret-id}; do
			echo for root alone >$file
		done
		ln -s /var/lib/healthcert/consul-token /etc/healthcert/link
		ln -s /var/lib/healthcert /etc/healthcert/state
		echo VAULT_TOKEN=for root alone >/etc/healthcert/issuer.env`).Must(t)

	id := runSleeper(t, nomad)
	read := func(path string) string { return nomad.CLI(t, "alloc", "fs", id, "sleep"+path).Run(t).Output() }
	for _, path := range []string{"/etc/healthcert/consul-token", "/etc/healthcert/issuer.env"} {
		rig.Contains(t, read(path), "for root alone")
	}
	for _, path := range []string{
		"/var/lib/healthcert/consul-token", "/var/lib/healthcert/secrets/secret-id", "/var/lib/healthcert/delegate/key.pem",
		"/etc/healthcert/link", "/etc/healthcert/state/secrets/secret-id",
	} {
		node.Sh(t, "test -s "+path).Must(t)
		answer := read(path)
		rig.Lacks(t, answer, "for root alone", "PRIVATE KEY")
		if !regexp.MustCompile(`no such file|escapes`).MatchString(answer) {
			t.Errorf("%s: %s", path, answer)
		}
	}

	verify := node.Sh(t, "healthcert verify").Exits(t, 1, "/etc/healthcert/issuer.env", "/var/lib/healthcert/secrets/issuer.env")
	rig.Lacks(t, verify.Output(), "for root alone")
	node.Sh(t, "healthcert up").Exits(t, 0, "nomad alloc fs", "node-1 is up")
	node.Sh(t, "mv /etc/healthcert/issuer.env /var/lib/healthcert/secrets; healthcert verify").Must(t)
}

// startExecClient starts an agent that sees the node's /etc and /var/lib. Its /usr has
// only what it and the task need, since Nomad copies that directory for each task.
func startExecClient(t *testing.T, node *rig.Sandbox) *rig.Nomad {
	nomad := rig.NewNomad(t, rig.NomadOptions{AlsoClient: true, Host: node.Host})
	rig.Edit(t, filepath.Join(nomad.ConfigDir, "nomad.hcl"), `= "raw_exec"`, `= "exec"`)
	rig.Must(t, os.Symlink(nomad.ConfigDir, node.Path("/etc/nomad.d")))
	script := fmt.Sprintf(`root=%s nomad=$(command -v nomad)
		for file in /bin/{sleep,df} $(ldd /bin/{sleep,df} "$nomad" | grep -o '/\S* (' | tr -d ' ('); do
			install -D "$file" "$root$(realpath "$(dirname "$file")")/$(basename "$file")"
		done
		mount --bind "$root/usr" /usr
		exec "$nomad" agent -config /etc/nomad.d`, render.Shell(rig.Dir(t)))
	nomad.Process = node.Sh(t, script).Start(t)
	nomad.AwaitHealthy(t)
	return nomad
}

// runSleeper runs a job with the exec driver until the test ends, and returns its allocation's ID.
func runSleeper(t *testing.T, nomad *rig.Nomad) string {
	const job = `{"Job": {"ID": "sleep", "TaskGroups": [{"Name": "sleep", "Tasks": [
		{"Name": "sleep", "Driver": "exec", "Config": {"command": "/bin/sleep", "args": ["600"]}}]}]}}`
	api := nomad.API()
	_, err := api.OK(http.MethodPost, "/v1/jobs", job)
	rig.Must(t, err)
	const allocations = "/v1/job/sleep/allocations"
	t.Cleanup(func() { // tasks outlive the agent
		_, err := api.OK(http.MethodDelete, "/v1/job/sleep", "")
		rig.Must(t, err)
		rig.Eventually(t, "the job ends", api.Answers(allocations, `"ClientStatus":"complete"`))
	})
	rig.Eventually(t, "the job runs", api.Answers(allocations, `"ClientStatus":"running"`))
	body, err := api.Get(allocations)
	rig.Must(t, err)
	var all []allocationStatus
	rig.Must(t, json.Unmarshal([]byte(body), &all))
	return all[0].ID
}
