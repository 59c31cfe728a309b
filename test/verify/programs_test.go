package verify_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/setup/verify"
	"github.com/healthcert/healthcert/test/rig"
)

func TestANodeWithoutConsul(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	setUp := func(t *testing.T, checker string, flags ...string) *node {
		t.Parallel()
		n := &node{Node: rig.NewNode(t, agent)}
		n.choose(t, checker, flags...)
		n.StartGate(t)
		return n
	}
	startRenewer := func(t *testing.T, n *node) *rig.Process {
		renewer := n.Healthcert(t, "renew").Start(t)
		renewer.Await(t, "the renewer runs", renewer.Logged("msg=renewing"))
		return renewer
	}

	t.Run("the relay", func(t *testing.T) {
		n := setUp(t, "http", "--relay-listen", rig.Addr(t))
		n.fails(t, "GET /", "no answer", "healthprobe-relay")
		n.start(t, "relay")
		n.awaitWell(t)
		rig.Edit(t, n.Config, n.GateAddress, rig.Addr(t))
		n.fails(t, "compare relay.env", "it has gate://"+n.GateAddress)
		n.GateAddress = rig.Addr(t)
		n.Gate.Kill()
		n.choose(t, "http")
		n.StartGate(t)
		n.fails(t, "GET /", "cannot tell", "old settings")
	})

	t.Run("the renewer", func(t *testing.T) {
		n := setUp(t, "haproxy")
		rig.Must(t, n.says(t, "running", verify.Skipped, "no sign yet")())
		renewer := startRenewer(t, n)
		n.Healthcert(t, "renew", "--once").Must(t)
		rig.Must(t, n.says(t, "running", verify.Pass, "on the current config")())

		taken, err := net.Listen("tcp", rig.Addr(t))
		rig.Must(t, err)
		rig.Write(t, n.Config, rig.Read(t, n.Config)+fmt.Sprintf("\nrenew {\n  metrics_listen = %q\n}\n", taken.Addr()))
		n.fails(t, "running", "earlier config", "metrics_listen")
		renewer.Stop(t)
		n.Healthcert(t, "renew").Exits(t, 1, "metrics_listen")
		n.fails(t, "running", "has stopped", "metrics_listen")
		rig.Must(t, taken.Close())

		renewer = startRenewer(t, n)
		n.awaitWell(t)
		renewer.Signal(t, syscall.SIGSTOP)
		rig.Eventually(t, "a frozen renewer is noticed", n.says(t, "running", verify.Fail, "stuck"))
		renewer.Kill()
		n.fails(t, "running", "has stopped")
		n.Healthcert(t, "renew", "--once").Exits(t, 0, "not due")
		rig.Must(t, n.says(t, "running", verify.Pass, "timer or cron")())
	})

	t.Run("a node that is up needs a renewer", func(t *testing.T) {
		n := setUp(t, "haproxy")
		n.Healthcert(t, "up", "--no-start").Must(t)
		n.fails(t, "running", "has never run")
		n.Healthcert(t, "renew", "--once").Exits(t, 0, "not due")
		n.Healthcert(t, "verify").Must(t)
	})

	t.Run("a state file that cannot be written does not stop renewal", func(t *testing.T) {
		n := setUp(t, "haproxy")
		rig.Must(t, os.Mkdir(filepath.Join(n.StateDir, "renewer.json"), 0o700))
		rig.Must(t, os.RemoveAll(n.Identity))
		renewer := startRenewer(t, n)
		renewer.Await(t, "it warns and issues", rig.All(renewer.Logged("cannot write the state file"), n.Healthcert(t, "status").ExitsWith(t, 0)))
	})

	t.Run("the agent's TLS files move", func(t *testing.T) {
		t.Parallel()
		n := &node{Node: rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: agent.CA}))}
		n.choose(t, "haproxy")
		moved := n.Nomad.CertFile + ".new"
		rig.Must(t, os.Rename(n.Nomad.CertFile, moved))
		n.editNomad(t, fmt.Sprintf(`tls { cert_file = %q }`, moved))
		n.fails(t, "compare healthcert.hcl", "agent.cert_file", moved)
		n.Healthcert(t, "status").Exits(t, 0, "agent.cert_file", moved)
	})
}
