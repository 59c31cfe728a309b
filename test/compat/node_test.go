package compat_test

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A node has its programs at fixed paths, as a package installs them, so that an upgrade changes no path in a
// checker's config. It has no systemd: start and stop do what the packaged units do.
type node struct {
	*rig.Node
	release rig.Release
	bin     string
	// consulDir is Consul's config directory, which is empty if there is no Consul.
	consulDir string
	// hasAgent is false on a host with no agent. Nomad is then the agent whose gate the host asks.
	hasAgent bool
	running  []*rig.Process
	// revoked is the certificate that revokeIdentity put on the deny list.
	revoked rig.Cert
}

// eachRelease runs a parallel subtest for each release.
func eachRelease(t *testing.T, test func(*testing.T, rig.Release)) {
	for _, release := range rig.Releases() {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

// newNode returns a node that has a release installed and is not set up.
func newNode(t *testing.T, release rig.Release, agent *rig.Nomad) *node {
	t.Helper()
	n := newTodaysNode(t, agent)
	n.release = release
	n.install(t, filepath.Dir(release.Binary(t, "healthcert")))
	return n
}

// newTodaysNode returns a node that has today's programs and is not set up.
func newTodaysNode(t *testing.T, agent *rig.Nomad) *node {
	t.Helper()
	n := &node{Node: rig.NewNode(t, agent), bin: rig.Dir(t), consulDir: rig.Dir(t), hasAgent: true}
	if agent.Consul != nil {
		n.consulDir = agent.Consul.ConfigDir
	}
	// This systemctl lets HAProxy's on_renew hook succeed, and keeps every other call from the real one.
	systemctl := rig.Write(t, filepath.Join(n.bin, "systemctl"), "#!/bin/sh\ntest \"$1\" = try-reload-or-restart\n")
	rig.Must(t, os.Chmod(systemctl, 0o755))
	n.install(t, filepath.Dir(rig.Binary(t, "healthcert")))
	return n
}

// upgrade stops the release's programs, and installs today's.
func (n *node) upgrade(t *testing.T) {
	t.Helper()
	n.stop(t)
	n.install(t, filepath.Dir(rig.Binary(t, "healthcert")))
}

func (n *node) install(t *testing.T, from string) {
	t.Helper()
	for _, program := range []string{"healthcert", "healthgate", "healthprobe"} {
		path := filepath.Join(n.bin, program)
		rig.Must(t, os.Link(filepath.Join(from, program), path+".new"))
		rig.Must(t, os.Rename(path+".new", path))
	}
}

// program returns a command for a program that is installed on the node.
func (n *node) program(name string, args ...string) rig.Cmd {
	return rig.Command(slices.Concat([]string{filepath.Join(n.bin, name)}, args)...).With(n.path())
}

func (n *node) path() string { return "PATH=" + n.bin + ":/usr/bin:/bin" }

func (n *node) healthcert(args ...string) rig.Cmd {
	return n.program("healthcert", slices.Concat([]string{"--config", n.Config}, args)...)
}

// paths returns the flags that name the node's files and its gate's port.
func (n *node) paths() []string {
	if !n.hasAgent {
		return []string{"--state-dir", n.StateDir, "--agent-ca", n.Nomad.CAFile}
	}
	return []string{
		"--state-dir", n.StateDir, "--nomad-config", n.Nomad.ConfigDir,
		"--consul-config-dir", n.consulDir, "--gate-listen", n.GateAddress,
	}
}

func (n *node) bootstrap(t *testing.T, flags ...string) {
	t.Helper()
	n.healthcert(slices.Concat([]string{"bootstrap"}, n.paths(), flags)...).Must(t)
}

// setUp sets up a node whose agent runs, with "up" if the release has it.
func (n *node) setUp(t *testing.T, flags ...string) {
	t.Helper()
	if n.release == rig.FirstRelease {
		n.bootstrap(t, flags...)
		return
	}
	n.healthcert(slices.Concat([]string{"up", "--no-start"}, n.paths(), flags)...).Must(t)
}

// file returns the path of a file beside the config.
func (n *node) file(name string) string { return filepath.Join(n.Dir, name) }

// dropIn is the file with which a retired checker stops Nomad from registering itself.
func (n *node) dropIn() string { return filepath.Join(n.Nomad.ConfigDir, "zz-healthcert.hcl") }

// consulFile defines the agent's services under a retired checker, and later becomes the stand-in file.
func (n *node) consulFile() string { return filepath.Join(n.consulDir, "healthcert-node-1.json") }

// start starts the renewer, the gate, and a healthprobe with the arguments in each stored .env file.
func (n *node) start(t *testing.T) {
	t.Helper()
	n.startUnit(t, n.healthcert("renew"))
	if n.hasAgent {
		n.startGate(t)
	}
	for _, command := range []string{"heartbeat", "relay", "jwks"} {
		if file := n.file(command + ".env"); exists(t, file) {
			// systemd unquotes the arguments twice: as it reads the file, and as it splits them into words.
			const unit = `set -a; . "$1"; eval "exec healthprobe $2 $HEALTHPROBE_ARGS"`
			n.startUnit(t, rig.Command("sh", "-c", unit, "sh", file, command).With(n.path()))
		}
	}
}

func (n *node) startGate(t *testing.T) {
	t.Helper()
	n.startUnit(t, n.program("healthgate", "--config", n.Config))
}

// startUnit starts a program, and waits until the program says that it is ready, as systemd does for Type=notify.
func (n *node) startUnit(t *testing.T, c rig.Cmd) {
	t.Helper()
	path := filepath.Join(rig.Dir(t), "notify")
	socket, err := net.ListenPacket("unixgram", path)
	rig.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	var messages rig.Buffer
	go func() { _, _ = io.Copy(&messages, socket.(*net.UnixConn)) }() // ends when the socket is closed

	program := c.With("NOTIFY_SOCKET=" + path).Start(t)
	n.running = append(n.running, program)
	program.Await(t, "the program is ready", messages.Has("READY=1"))
}

// stop stops the programs, the last one first. None may have ended by itself.
func (n *node) stop(t *testing.T) {
	t.Helper()
	for _, program := range slices.Backward(n.running) {
		if program.Exited() {
			t.Fatalf("a program has ended:\n%s", program.Log())
		}
		program.Stop(t)
	}
	n.running = nil
}

// await waits like rig.Eventually, but fails at once if one of the node's programs ends.
func (n *node) await(t *testing.T, what string, check func() error) {
	t.Helper()
	rig.Eventually(t, what, func() error {
		for _, program := range n.running {
			if program.Exited() {
				t.Fatalf("%s: a program has ended:\n%s", what, program.Log())
			}
		}
		return check()
	})
}

func (n *node) awaitVerify(t *testing.T) {
	t.Helper()
	n.await(t, "verify passes", n.healthcert("verify").ExitsWith(t, 0))
}

// admits returns a check that the node's gate answers a certificate on the health route.
func (n *node) admits(cert rig.Cert) func() error {
	client := rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), cert)}
	return client.Answers(policy.Health.Path())
}

// refuses returns a check that the node's gate refuses one certificate while it admits another, the control.
func (n *node) refuses(cert, control rig.Cert) func() error {
	return func() error {
		if n.admits(cert)() == nil {
			return errors.New("the gate admits the certificate")
		}
		return n.admits(control)()
	}
}

// revokeIdentity revokes the health identity, which issues a successor.
func (n *node) revokeIdentity(t *testing.T) {
	t.Helper()
	n.revoked = rig.LoadIdentity(t, n.Identity)
	n.healthcert("revoke", filepath.Base(n.Identity)).Must(t)
}

// obeysDenyList checks that the gate refuses what revokeIdentity revoked, and admits the current identity.
func (n *node) obeysDenyList(t *testing.T) {
	t.Helper()
	rig.Must(t, n.refuses(n.revoked, rig.LoadIdentity(t, n.Identity))())
}

// identities returns the fields of "status --json" that stay the same until an identity is issued again.
func (n *node) identities(t *testing.T) string {
	t.Helper()
	var status struct {
		Identities []struct{ Name, URI, Dir, State, Serial, Issued, Expires string }
	}
	rig.Must(t, json.Unmarshal([]byte(n.healthcert("status", "--json").Must(t)), &status))
	if len(status.Identities) == 0 {
		t.Fatal("status shows no identity")
	}
	text, err := json.MarshalIndent(status.Identities, "", "  ")
	rig.Must(t, err)
	return string(text)
}

// upAgain runs "up" with no choice of its own, and returns the checker that the node then has.
func (n *node) upAgain(t *testing.T) string {
	t.Helper()
	return runJSON(t, n.healthcert("up", "--no-start"), 0).Text(t, "checker")
}

// purge runs "down --purge", which must remove the config and every key.
func (n *node) purge(t *testing.T) {
	t.Helper()
	const key = "PRIVATE KEY"
	if len(filesWith(t, n.Dir, key)) == 0 { // the control
		t.Fatal("the node has no key to purge")
	}
	n.healthcert("down", "--purge").Must(t)
	rig.Equal(t, strings.Join(filesWith(t, n.Dir, key), "\n"), "")
	rig.Equal(t, exists(t, n.Config), false)
}

// removes runs healthcert, and checks that each of the files is there before and gone afterwards.
func (n *node) removes(t *testing.T, args []string, files ...string) {
	t.Helper()
	for _, file := range files {
		if !exists(t, file) {
			t.Fatalf("%s is missing before %q", file, args)
		}
	}
	n.healthcert(args...).Must(t)
	for _, file := range files {
		if exists(t, file) {
			t.Fatalf("%s is left after %q", file, args)
		}
	}
}

// removal returns the command with which a release's users take the checks off a node.
func removal(release rig.Release) []string {
	if release == rig.FirstRelease {
		return []string{"bootstrap", "--undo"}
	}
	return []string{"down"}
}

func exists(t *testing.T, path string) bool {
	t.Helper()
	_, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	rig.Must(t, err)
	return true
}

// filesWith returns the regular files under dir that hold the text.
func filesWith(t *testing.T, dir, text string) (found []string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(rig.Read(t, path), text) {
			found = append(found, path)
		}
		return err
	}))
	return found
}

// runJSON runs a command with --json. The command must exit with the code, and print one object whose "ok" agrees.
func runJSON(t *testing.T, c rig.Cmd, code int) (object rig.Fields) {
	t.Helper()
	c.Args = slices.Concat(c.Args, []string{"--json"})
	rig.Must(t, json.Unmarshal([]byte(c.Exits(t, code).Stdout), &object))
	rig.Equal(t, object["ok"], any(code == 0))
	return object
}

// newDelegate makes a node's delegate with a release, and returns its directory.
func newDelegate(t *testing.T, release rig.Release, ca rig.Cert, name string) string {
	t.Helper()
	dir := filepath.Join(rig.Dir(t), name)
	args := []string{"delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--node", name, "--out", dir}
	release.Program(t, "healthcert", args...).Must(t)
	return dir
}

// identityUnder signs a health identity with the delegate in a directory.
func identityUnder(t *testing.T, delegateDir, name string) rig.Cert {
	t.Helper()
	delegate := rig.Load(t, filepath.Join(delegateDir, "cert.pem"), filepath.Join(delegateDir, "key.pem"))
	return delegate.Identity(t, rig.Name(t, name, policy.Health))
}
