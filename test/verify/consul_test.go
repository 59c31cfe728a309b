package verify_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/setup/verify"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheCheckerConsul(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.ConsulOptions{NoScripts: true})
	n.Nomad.Start(t)
	rig.Eventually(t, "Nomad registers itself", n.consul.Resolves("nomad", n.Nomad.HTTP, n.Nomad.RPC, n.Nomad.Serf))
	n.choose(t, "consul")
	n.StartGate(t)
	n.fails(t, "http.nomad", "without our TCP check")
	heartbeat := n.start(t, "heartbeat")
	n.awaitWell(t)
	before := rig.Snapshot(t, n.Dir, n.Nomad.ConfigDir, n.consul.ConfigDir)
	rig.Lacks(t, n.Healthcert(t, "verify").Must(t), n.token)
	rig.Lacks(t, n.Healthcert(t, "status").Must(t), "out of date")
	rig.Equal(t, rig.Snapshot(t, n.Dir, n.Nomad.ConfigDir, n.consul.ConfigDir), before)

	t.Log("The heartbeat cannot tell, and then stops.")
	n.Gate.Kill()
	rig.Eventually(t, "verify gives the reason", n.says(t, "http.nomad", verify.Fail, "cannot tell", "gate"))
	n.StartGate(t)
	heartbeat.Stop(t)
	n.fails(t, "service healthcert", "has stopped")

	t.Log("The heartbeat runs on earlier settings.")
	moved := rig.Write(t, n.tokenFile+".moved", n.token)
	heartbeat, n.tokenFile = n.start(t, "heartbeat"), moved
	n.awaitWell(t)
	n.choose(t, "consul")
	n.fails(t, "settings", "systemctl restart healthprobe-heartbeat")
	heartbeat.Stop(t)
	n.start(t, "heartbeat")
	n.awaitWell(t)

	t.Log("Nomad's config is edited.")
	undo := n.editNomad(t, `consul { tags = ["blue"] }`)
	n.fails(t, "Nomad's registration", "tags", "blue")
	n.editNomad(t, `client { enabled = true }`)
	n.fails(t, "Nomad's registration", "lacks the client http service")
	n.Healthcert(t, "status").Exits(t, 0, "heartbeat.env", "a server alone", "both server and client")
	undo()

	t.Log("The token is deleted, and then too weak.")
	n.consul.DeleteToken(t, n.token)
	n.fails(t, "token", "does not know the token in "+n.tokenFile)
	rig.Write(t, n.tokenFile, n.consul.Token(t, `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`))
	n.fails(t, "token", "may write the service nomad")
	n.newToken(t)
	n.awaitWell(t)

	t.Log("Nomad restarts on another port, and the gate is not to blame.")
	n.Nomad.Stop(t)
	n.Nomad.HTTP = rig.Port(t)
	n.editNomad(t, fmt.Sprintf(`ports { http = %d }`, n.Nomad.HTTP))
	n.Nomad.Start(t)
	n.fails(t, "compare healthcert.hcl", "agent.address", n.Nomad.Address())
	rig.Lacks(t, n.Healthcert(t, "verify").Exits(t, 1).Stdout, "is Nomad running, with TLS", "is healthgate running", "the gate says", "refused the connection")
	n.Healthcert(t, "status", "--json").Exits(t, 0, `"ok": true`, "agent.address", n.Nomad.Address())

	n.consul.Kill()
	n.fails(t, "catalog", "Consul cannot be reached")
}

func TestTheCheckerConsulTTL(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.ConsulOptions{})
	n.Nomad.Start(t)
	n.choose(t, "consul-ttl")
	n.StartGate(t)
	n.start(t, "heartbeat")
	n.awaitWell(t)
	n.consul.DeleteToken(t, n.token)
	n.fails(t, "token", "does not know the token in "+n.tokenFile)
	n.newToken(t)
	n.awaitWell(t)
	n.Nomad.Kill()
	rig.Eventually(t, "verify was right: the dead agent leaves DNS", n.consul.Resolves("nomad"))
}

func TestTheCheckerConsulScript(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.ConsulOptions{})
	n.choose(t, "consul-script")
	n.StartGate(t)
	n.Nomad.Start(t)
	n.fails(t, "loaded file", "consul reload")
	n.consul.Reload(t)
	n.awaitWell(t)

	for edit, words := range map[string][]string{
		`consul { tags = ["blue"] }`:               {"tags", "blue"},
		`consul { server_service_name = "hashi" }`: {"service name is nomad", "hashi"},
		`advertise { http = "127.0.0.2" }`:         {"address is 127.0.0.1", "127.0.0.2"},
		`advertise { rpc = "127.0.0.1:1" }`:        {"server rpc service's port", "has 1"},
		`client { enabled = true }`:                {"lacks the client http service"},
	} {
		undo := n.editNomad(t, edit)
		n.fails(t, "compare healthcert-node-1.json", words...)
		n.Healthcert(t, "status").Exits(t, 0, words...)
		undo()
	}

	t.Log("The token is replaced, one step at a time, while the agent lives.")
	n.consul.DeleteToken(t, n.token)
	n.newToken(t)
	n.fails(t, "token", "does not know the token in", "healthcert-node-1.json")
	n.choose(t, "consul-script")
	n.fails(t, "loaded file", "an earlier token", "consul reload")
	n.consul.Reload(t)
	n.awaitWell(t)

	t.Log("The checker changes, which leaves a stand-in until Nomad restarts.")
	n.Healthcert(t, "up", "--no-start", "--checker", "consul").Must(t)
	n.choose(t, "consul")
	n.start(t, "heartbeat")
	n.Healthcert(t, "renew", "--once").Must(t)
	rig.Eventually(t, "the stand-in must stay", n.says(t, "stand-in file", verify.Pass, "until Nomad next restarts"))
	n.Nomad.Stop(t)
	n.Nomad.Start(t)
	rig.Eventually(t, "the stand-in can go", n.says(t, "stand-in file", verify.Pass, "can go"))
}

func TestACatalogThatIsLeftBehind(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.ConsulOptions{})
	n.choose(t, "consul-script")
	n.StartGate(t)
	n.Nomad.Start(t)
	n.Nomad.AwaitHealthy(t)
	n.consul.Reload(t)
	n.awaitWell(t)
	// With no file to show the deleted token, only the comparison can notice.
	n.consul.DeleteToken(t, n.token)
	n.newToken(t)
	rig.Must(t, os.Remove(filepath.Join(n.StateDir, "bootstrap.json")))
	n.Nomad.Kill()
	rig.Eventually(t, "verify names the check", func() error {
		out := n.Healthcert(t, "verify", "--nomad-config", n.Nomad.ConfigDir).Run(t).Stdout
		if !strings.Contains(out, "critical at the Consul agent and passing in the catalog") {
			return errors.New(out)
		}
		return nil
	})
	rig.Must(t, n.consul.Resolves("http.nomad", n.Nomad.HTTP)())
}

func TestAScriptCheckWhileConsulHasThemOff(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.ConsulOptions{NoScripts: true})
	n.consul.Kill() // set-up refuses the file while Consul can say so
	n.choose(t, "consul-script")
	n.fails(t, "catalog", "enable_local_script_checks")

	file := filepath.Join(n.consul.ConfigDir, "healthcert-node-1.json")
	rig.Must(t, os.Rename(file, file+".away"))
	n.consul.Start(t)
	rig.Must(t, os.Rename(file+".away", file))
	rig.Eventually(t, "verify says so", n.says(t, "script checks", verify.Fail, "Consul has them off"))
	rig.Lacks(t, n.Healthcert(t, "verify").Exits(t, 1).Stdout, "reload Consul", "consul reload")
}
