//go:build system

package bounds_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// onHungMount returns the command in a mount namespace of its own, where dir is a FUSE filesystem whose server never answers.
func onHungMount(t *testing.T, dir string, c rig.Cmd) rig.Cmd {
	rig.NeedRoot(t)
	mounted := func(args ...string) rig.Cmd {
		const script = `exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 hung "$0" && exec "$@"`
		return rig.Command(append([]string{rig.Peer(t, "unshare"), "--mount", "sh", "-c", script, dir}, args...)...)
	}
	if r := mounted("true").Run(t); r.Code != 0 {
		rig.Missing(t, "cannot mount with FUSE: %s", r.Stderr)
	}
	return mounted(c.Args...)
}

func linkInto(t *testing.T, dir, path string) {
	rig.Must(t, os.Symlink(filepath.Join(dir, "file"), path+"~"))
	rig.Must(t, os.Rename(path+"~", path))
}

func TestSystemAHungMountStopsNothingElseInTheGate(t *testing.T) {
	t.Parallel()
	for file, part := range gateFiles {
		t.Run(part, func(t *testing.T) {
			n, dir := newNode(t), rig.Dir(t)
			rig.Write(t, n.path("state/denied"), "01\n")
			n.Gate = onHungMount(t, dir, rig.Program(t, "healthgate", "--config", n.Config)).Start(t)
			n.Gate.Await(t, "the gate serves", n.Gate.Logged("msg=serving"))
			assertGateGoesOn(t, n, file, part, func(path string) { linkInto(t, dir, path) })
			rig.Contains(t, n.Gate.Log(), "check the mount")
		})
	}
}

func TestSystemAnIdentityOnAHungMountStopsNoOther(t *testing.T) {
	n, dir := newNode(t), rig.Dir(t)
	rig.Edit(t, n.Config, "gate {", "identity \"hung\" { dir = \""+dir+"/identity\" }\ngate {")
	renewer := onHungMount(t, dir, n.run("renew")).Start(t)
	revoke := onHungMount(t, dir, n.run("revoke", "--serial", "0a")).Start(t)
	check := onHungMount(t, dir, rig.Program(t, "healthprobe", "check", "--timeout", "1s", "--identity", dir, "gate://"+n.GateAddress)).Start(t)
	ends(t, check, 1, "the timeout ended")
	ends(t, revoke, 0, "denied 0a")
	rig.Edit(t, n.Config, "gate {", "identity \"second\" {}\ngate {")
	rig.Within(t, promptly, "the renewer follows the config", renewer.Logged("msg=issued identity=second"))
	stops(t, renewer)
}

func TestSystemAHungMountLetsHealthprobeAnswerAndStop(t *testing.T) {
	dir, gate, listen := rig.Dir(t), "gate://"+rig.Addr(t), rig.Addr(t)
	command := rig.Program(t, "healthprobe", "relay", "--listen", listen, "--timeout", "1s", "--identity", dir, gate)
	relay := onHungMount(t, dir, command).Start(t)
	relay.Await(t, "the relay serves", relay.Logged("msg=serving"))
	response, err := rig.Client{Base: "http://" + listen}.Do(http.MethodGet, "/", "")
	rig.Must(t, err)
	rig.Equal(t, response.Status, http.StatusTooManyRequests)
	stops(t, relay)

	command = rig.Program(t, "healthprobe", "heartbeat", "--node", "a", "--identity", dir, gate)
	environment := []string{"env", "CONSUL_HTTP_ADDR=" + rig.Addr(t), "CONSUL_HTTP_TOKEN_FILE=" + dir + "/token"}
	heartbeat := onHungMount(t, dir, rig.Command(append(environment, command.Args...)...)).Start(t)
	heartbeat.Await(t, "the heartbeat names the file", heartbeat.Logged(dir+"/token"))
	stops(t, heartbeat)
}
