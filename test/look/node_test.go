package look_test

import (
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/look"
	"github.com/healthcert/healthcert/test/rig"
)

// Users and groups that the system does not have.
const (
	gateID = iota + 54301
	probeID
	consulID
)

func user(id uint32) *look.User {
	return &look.User{Name: fmt.Sprint(id), Credential: syscall.Credential{Uid: id, Gid: id}}
}

func (c *cluster) testAgent(t *testing.T) {
	ca := rig.NomadCA(t)
	agent := rig.NewNomad(t, rig.NomadOptions{CA: ca, Expect: 3})
	p := planFor(t, newNode(t, agent), checker.HTTP)
	refuses(t, look.Up(t.Context(), p), "not running", "systemctl start nomad")
	passes(t, look.Bootstrap(t.Context(), p))

	agent.Start(t)
	rig.Contains(t, passes(t, look.Up(t.Context(), p)), "no leader")

	settings := &p.Node.Config.Agent
	serverOnly := ca.Agent(t, "server.global.nomad", func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	settings.CertFile, settings.KeyFile = serverOnly.CertFile, serverOnly.KeyFile
	refuses(t, look.Up(t.Context(), p), "refuses its own certificate", "nomad tls cert create -server")

	newCA := rig.NewCA(t)
	notLoaded := newCA.Agent(t, "server.global.nomad")
	settings.CAFile = rig.Write(t, filepath.Join(rig.Dir(t), "ca.pem"), rig.Read(t, ca.CertFile)+rig.Read(t, newCA.CertFile))
	settings.CertFile, settings.KeyFile = notLoaded.CertFile, notLoaded.KeyFile
	refuses(t, look.Up(t.Context(), p), "refuses its own certificate", "systemctl reload nomad")

	agent.Signal(t, syscall.SIGSTOP)
	settings.Timeout = 300 * time.Millisecond
	refuses(t, look.Up(t.Context(), p), "does not answer")
}

func listen(t *testing.T, address network.Address) net.Listener {
	t.Helper()
	socket, err := net.Listen(address.Network, address.Addr)
	rig.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (c *cluster) testPorts(t *testing.T) {
	p := c.plan(t, checker.HTTP, "")
	up := func() look.Report { return look.Up(t.Context(), p) }
	gate := &p.Node.Config.Gate
	passes(t, up())

	c.node.StartGate(t)
	refuses(t, up(), "gate.listen", `in use by "healthgate"`) // as the gate of another node would be
	p.Ours = look.Addresses(p.Node, p.Checker)
	passes(t, up())

	p.Node.RelayListen = c.node.Nomad.Address()
	p.Ours = look.Addresses(p.Node, p.Checker) // our relay is down, and another program has its port
	_, p.Node.RelayListen, _ = strings.Cut(refuses(t, up(), "the relay's address", `in use by "nomad"`), "--relay-listen ")
	passes(t, up())

	gate.MetricsListen = network.HostPort{Host: "127.0.0.1", Port: rig.Port(t)}
	passes(t, up())
	p.Node.Config.Renew.MetricsListen = gate.MetricsListen
	refuses(t, up(), "renew.metrics_listen", "another of healthcert's settings")
	p.Node.Config.Renew.MetricsListen = network.HostPort{}

	gate.Listen = network.Address{Network: "unix", Addr: filepath.Join(rig.Dir(t), "a b", "gate.sock")}
	run(t, refuses(t, up(), "directory does not exist"))
	passes(t, up())
	socket := listen(t, gate.Listen).(*net.UnixListener)
	refuses(t, up(), "gate.sock, which is in use")
	socket.SetUnlinkOnClose(false)
	rig.Must(t, socket.Close())
	passes(t, up())
}

func (c *cluster) testUnitUsers(t *testing.T) {
	rig.NeedRoot(t)
	p := c.plan(t, checker.Consul, c.token)
	up := func() look.Report { return look.Up(t.Context(), p) }
	p.Users, p.DryRun = look.Users{Gate: user(gateID), Probe: user(probeID)}, true
	access := &p.Node.Agent.Consul.Access
	for _, path := range []*string{&access.CAFile, &access.CertFile, &access.KeyFile} {
		*path = rig.Write(t, filepath.Join(rig.Dir(t), "copy.pem"), rig.Read(t, *path))
	}
	refuses(t, up(), "the identity's key", fmt.Sprint("--group ", probeID))
	p.Node.Identity.Group = fmt.Sprint(probeID)
	passes(t, up())

	token := p.Node.ConsulTokenFile
	p.Node.ConsulTokenFile = filepath.Join(rig.Dir(t), "link")
	rig.Must(t, os.Symlink(token, p.Node.ConsulTokenFile))
	p.Node.Identity.Dir = filepath.Join(rig.Dir(t), "not", "yet")
	for path, want := range map[string]string{
		token:               "cannot read " + p.Node.ConsulTokenFile,
		filepath.Dir(token): "cannot enter " + filepath.Dir(token),
		access.KeyFile:      "cannot read " + access.KeyFile,
		access.CAFile:       "cannot read " + access.CAFile,
		p.Node.Probe:        "cannot run " + p.Node.Probe,
		c.node.StateDir:     fmt.Sprintf("the gate's user (%d) cannot enter %s", gateID, c.node.StateDir),
		filepath.Dir(filepath.Dir(p.Node.Identity.Dir)): "on the way to " + p.Node.Identity.Dir,
	} {
		rig.Must(t, os.Chmod(path, 0o700))
		run(t, refuses(t, up(), want))
		passes(t, up())
	}
	rig.Command("cat", token).As(probeID, probeID).Exits(t, 0)
	rig.Command("cat", token).As(gateID, gateID).Exits(t, 1)

	// A key that Consul's group reads must keep that group.
	rig.Must(t, os.Chown(access.KeyFile, 0, consulID))
	refuses(t, up(), fmt.Sprintf("u:%d:r", probeID), access.KeyFile)
	allowByACL(t, access.KeyFile, probeID)
	passes(t, up())
}

func (c *cluster) testSandbox(t *testing.T) {
	p := c.plan(t, checker.Consul, c.token)
	p.Packaged, p.DryRun = true, true
	hidden := func(token string) string {
		p.Node.ConsulTokenFile = token
		return fmt.Sprint(look.Up(t.Context(), p).Err())
	}
	for _, dir := range []string{"/etc/healthcert/secrets", "/home", "/var/tmp"} {
		rig.Contains(t, hidden(dir+"/no-such-token"), "the heartbeat cannot see "+dir+"/no-such-token, because its unit hides "+dir+"\n  fix: install")
	}
	rig.Lacks(t, hidden("/etc/healthcert/secrets-no-such-token"), "cannot see /etc")
}
