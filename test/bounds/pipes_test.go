package bounds_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// assertGateGoesOn puts something that hangs in a file's place, and demands that the gate goes on with all else.
func assertGateGoesOn(t *testing.T, n *node, file, part string, hang func(path string)) {
	identity, path := rig.LoadIdentity(t, n.Identity), n.path(file)
	failing := func(value int) func() error {
		return rig.Client{Base: "http://" + n.metrics}.Answers("/metrics", fmt.Sprintf("reload_failing{part=%q} %d", part, value))
	}
	good := rig.Read(t, path)
	hang(path)
	if part == "deny_list" {
		rig.Edit(t, n.Config, "gate {", "gate {\n allow \"health\" { nodes = [\"lb\"] }")
		rig.Within(t, promptly, "the config is reloaded", n.admits(n.ca.Identity(t, rig.Name(t, "lb", policy.Health)), true))
	} else {
		rig.Must(t, n.admits(identity, true)())
		rig.Write(t, n.path("state/denied"), n.serial())
		rig.Within(t, promptly, "a revocation takes effect", n.admits(identity, false))
	}
	rig.Within(t, 2*promptly, "the gate reports the file", failing(1))
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeNamedPipe {
		rig.Write(t, path, good)
		rig.Within(t, promptly, "the gate takes a file in its place", failing(0))
		hang(path)
		n.Gate.Signal(t, syscall.SIGHUP)
	}
	stops(t, n.Gate)
}

var gateFiles = map[string]string{"ca.pem": "certificate", "healthcert.hcl": "config", "state/denied": "deny_list"}

func TestAPipeStopsNothingElseInTheGate(t *testing.T) {
	t.Parallel()
	for file, part := range gateFiles {
		t.Run(part, func(t *testing.T) {
			n := newNode(t)
			rig.Write(t, n.path("state/denied"), "01\n")
			n.StartGate(t)
			assertGateGoesOn(t, n, file, part, func(path string) { makePipe(t, path) })
			if part == "certificate" {
				ends(t, rig.Program(t, "healthgate", "--config", n.Config).Start(t), 1, "is a pipe")
			}
		})
	}
}

// Linux hands SIGTERM to the main thread, which cannot handle it while it waits for a hung mount.
func TestTheGateReadsNoFileOnItsMainThread(t *testing.T) {
	n := newNode(t)
	n.StartGate(t)
	mainThreadIO := fmt.Sprintf("/proc/%d/task/%[1]d/io", n.Gate.Pid())
	before, err := os.ReadFile(mainThreadIO)
	if err != nil {
		t.Skip("the kernel does not count a thread's reads:", err)
	}
	for serials := 1; serials <= 5; serials++ {
		n.run("revoke", "--serial", fmt.Sprintf("%02x", serials)).Must(t)
		rig.Within(t, promptly, "the deny list is reloaded", n.Gate.Logged(fmt.Sprint("denied=", serials)))
	}
	rig.Equal(t, rig.Read(t, mainThreadIO), string(before))
}

func TestAPipeStopsNothingElseInTheCopier(t *testing.T) {
	n := newNode(t)
	copier := rig.Program(t, "healthgate", "--config", n.Config, "--copy-to", n.path("copies")).Start(t)
	copier.Await(t, "the pair is copied", copier.Logged("agent.pem"))
	makePipe(t, n.path("ca.pem"))
	rig.Within(t, promptly, "the copier reports the pipe", copier.Logged("is a pipe"))
	next := n.ca.Agent(t, "server.global.nomad")
	rig.Write(t, n.agent.CertFile, rig.Read(t, next.CertFile))
	rig.Write(t, n.agent.KeyFile, rig.Read(t, next.KeyFile))
	rig.Within(t, promptly, "a new pair is copied", func() error {
		if copied, _ := os.ReadFile(n.path("copies/agent.pem")); !strings.Contains(string(copied), rig.Read(t, next.CertFile)) {
			return os.ErrNotExist
		}
		return nil
	})
	stops(t, copier)
}

func TestAPipeStopsNoRenewalOrRevocation(t *testing.T) {
	n := newNode(t)
	makePipe(t, n.path("state/denied"))
	ends(t, n.run("issue").Start(t), 0, "issued", "is a pipe")
	ends(t, n.run("revoke", "--serial", "0a").Start(t), 1, "not a regular file")
	rig.Must(t, os.Remove(n.path("state/denied")))

	rig.Edit(t, n.Config, "gate {", "revocation { crl = [\"fleet.crl\"] }\ngate {")
	makePipe(t, n.path("fleet.crl"))
	makePipe(t, n.path("ca.pem"))
	renewer, revoke := n.run("renew").Start(t), n.run("revoke", "--serial", "0a").Start(t)
	ends(t, revoke, 0, "denied 0a")
	rig.Within(t, promptly, "the renewer reports both", rig.All(renewer.Logged("ca.pem: it is a pipe"), renewer.Logged("fleet.crl: it is a pipe")))
	rig.Edit(t, n.Config, "gate {", "identity \"second\" {}\ngate {")
	rig.Write(t, n.path("ca.pem"), rig.Read(t, n.ca.CertFile))
	rig.Within(t, promptly, "the renewer follows the config", renewer.Logged("msg=issued identity=second"))
	stops(t, renewer)
}

func startServer(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Token") != "secret" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAPipeCannotOutlastACheck(t *testing.T) {
	t.Parallel()
	url, pipe := startServer(t), makePipe(t, filepath.Join(t.TempDir(), "pipe"))
	ends(t, rig.Program(t, "healthprobe", "check", "--timeout", "200ms", "--header-file", pipe, url).Start(t), 1, "the timeout ended while reading "+pipe)
	ends(t, rig.Program(t, "healthprobe", "check", "--timeout", "200ms", "--ca-file", pipe, "https://"+rig.Addr(t)).Start(t), 1, "the timeout ended")

	headers, address := rig.Write(t, pipe+"-later", "X-Token: secret"), rig.Addr(t)
	relay := rig.Program(t, "healthprobe", "relay", "--listen", address, "--header-file", headers, url).Start(t)
	healthy := rig.Client{Base: "http://" + address}.Answers("/")
	relay.Await(t, "the relay answers", healthy)
	makePipe(t, headers)
	rig.Within(t, promptly, "the relay goes on with the last good headers", rig.All(healthy, relay.Logged("is a pipe")))
	stops(t, relay)
}

// Each writer is slow, as one that asks for a password is.
func TestAPipeGivenOnPurposeIsWaitedFor(t *testing.T) {
	n := newNode(t)
	delegate := func(out string) rig.Cmd {
		return rig.Program(t, "healthcert", "delegate", "--node", "a", "--ca-cert", n.ca.CertFile, "--out", n.path(out), "--ca-key")
	}
	slowly, pipe := "{ sleep 2.5; cat "+n.ca.KeyFile+"; }", makePipe(t, n.path("pipe"))
	var running []*rig.Process
	for _, command := range []rig.Cmd{
		inBash(`"$@" <(`+slowly+`)`, delegate("a")),
		inBash(slowly+` | "$@" /dev/stdin`, delegate("b")),
		inBash(`(sleep 2.5; cat `+n.ca.KeyFile+` >`+pipe+`) & "$@" `+pipe, delegate("c")),
		inBash(`"$@" --header-file <(sleep 2.5; echo X-Token: secret)`, rig.Program(t, "healthprobe", "check", "--timeout", "1m", startServer(t))),
	} {
		running = append(running, command.Start(t))
	}
	waiting := inBash(`exec "$@" `+makePipe(t, n.path("silent")), delegate("d")).Start(t)
	for _, p := range running {
		ends(t, p, 0)
	}
	waiting.Signal(t, syscall.SIGINT)
	ends(t, waiting, 1, "interrupt")
}
