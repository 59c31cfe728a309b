package workload_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const lowAddress, highAddress = "127.0.0.1:653", "127.0.0.1:8653"

// A host is a network namespace of one test's own.
type host struct{ rig.Host }

// newHost returns a host on which any user may listen from the given port up.
func newHost(t *testing.T, firstOpenPort int) host {
	h := host{rig.NewLAN(t).Host}
	set := fmt.Sprintf("echo %d >/proc/sys/net/ipv4/ip_unprivileged_port_start", firstOpenPort)
	h.Inside(t, rig.Command("sh", "-c", set)).Must(t)
	return h
}

// publisher returns the command of a publisher that has no gate to ask.
func publisher(t *testing.T, flags ...string) []string {
	command := []string{rig.Binary(t, "healthprobe"), "jwks", "--identity", rig.Dir(t), "gate://127.0.0.1:4649"}
	return append(command, flags...)
}

// start starts a publisher that opens its own socket.
func (h host) start(t *testing.T, address string, flags ...string) *rig.Process {
	return h.Inside(t, rig.Command(publisher(t, append(flags, "--listen", address)...)...)).Start(t)
}

// activate has systemd's own program hold a socket, and start a publisher on it.
func (h host) activate(t *testing.T, address string, flags ...string) *rig.Process {
	holder := []string{rig.Peer(t, "systemd-socket-activate"), "--listen", address}
	p := h.Inside(t, rig.Command(slices.Concat(holder, publisher(t, flags...))...)).Start(t)
	p.Await(t, "the socket is there", p.Logged("Listening on"))
	conn, err := h.Dial(t.Context(), "tcp", address)
	rig.Must(t, err)
	rig.Must(t, conn.Close())
	return p
}

func serves(t *testing.T, p *rig.Process) {
	t.Helper()
	p.Await(t, "it serves", p.Logged("a gate does not serve the keys"))
	rig.Equal(t, p.Stop(t), 0)
}

func TestPlainHTTPNeedsAPortThatNoOtherUserCanTake(t *testing.T) {
	t.Parallel()
	cert := rig.NewCA(t).Agent(t, "localhost")
	withTLS := []string{"--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile}
	const allowed, anyUser = "", "any local user can take"
	for _, c := range []struct {
		firstOpenPort      int
		address            string
		alone, withSystemd string
	}{
		{1024, lowAddress, allowed, allowed},
		{654, lowAddress, allowed, allowed},
		{653, lowAddress, "ip_unprivileged_port_start is 653", allowed},
		{0, lowAddress, "ip_unprivileged_port_start is 0", allowed},
		{1024, "127.0.0.1:1024", anyUser, anyUser},
		{0, highAddress, anyUser, anyUser},
		{1024, "0.0.0.0:653", "not a loopback address", "not a loopback address"},
	} {
		t.Run(fmt.Sprint(c.address, " from ", c.firstOpenPort), func(t *testing.T) {
			t.Parallel()
			h := newHost(t, c.firstOpenPort)
			expect := func(p *rig.Process, refusal string, code int) {
				t.Helper()
				if refusal == allowed {
					serves(t, p)
					return
				}
				rig.Equal(t, p.Wait(t), code)
				rig.Contains(t, p.Log(), refusal, "--tls-cert-file")
			}
			expect(h.start(t, c.address), c.alone, 2)
			expect(h.activate(t, c.address), c.withSystemd, 1)
			serves(t, h.start(t, c.address, withTLS...))
			serves(t, h.activate(t, c.address, withTLS...))
		})
	}
}

func TestThePublisherTakesItsSocketFromSystemd(t *testing.T) {
	t.Parallel()
	h := newHost(t, 0)
	p := h.activate(t, lowAddress, "--listen", lowAddress)
	curl := rig.Command(rig.Peer(t, "curl"), "-q", "-si", "--noproxy", "*", "http://"+lowAddress+keysPath)
	h.Inside(t, curl).Exits(t, 0, http.StatusText(http.StatusBadGateway), "no Nomad server's gate answered")
	serves(t, p)
	rig.Contains(t, p.Log(), "once healthprobe-jwks.socket is stopped")

	p = h.activate(t, lowAddress, "--listen", "127.0.0.1:654")
	rig.Equal(t, p.Wait(t), 1)
	rig.Contains(t, p.Log(), "make them agree")

	// These variables are meant for another process, so they bring no socket.
	h.Inside(t, rig.Command(publisher(t, "--listen", lowAddress)...)).
		With("LISTEN_FDS=1", "LISTEN_PID=1").Exits(t, 1, "any local user can take")
}

func TestAnotherUserCannotTakeThePublishersPort(t *testing.T) {
	t.Parallel()
	// A relay stands for any program of that user's.
	startOther := func(h host) *rig.Process {
		return h.Inside(t, rig.Command("setpriv", "--reuid=54321", "--regid=54321", "--clear-groups",
			rig.Binary(t, "healthprobe"), "relay", "--listen", lowAddress, "http://127.0.0.1:1")).Start(t)
	}
	isRefused := func(h host, cause string) {
		t.Helper()
		p := startOther(h)
		rig.Equal(t, p.Wait(t), 1)
		rig.Contains(t, p.Log(), cause)
	}
	isRefused(newHost(t, 1024), "permission denied")

	open := newHost(t, 0)
	holder := open.Inside(t, rig.Command(rig.Peer(t, "systemd-socket-activate"), "--listen", lowAddress, "true")).Start(t)
	holder.Await(t, "the socket is there", holder.Logged("Listening on"))
	isRefused(open, "address already in use")
	holder.Kill()
	control := startOther(open)
	control.Await(t, "nothing protects the port", control.Logged("msg=serving"))
}

func TestSetUpRefusesAPortOnWhichThePublisherWouldNotStart(t *testing.T) {
	t.Parallel()
	ca, n := rig.NewCA(t), rig.NewNode(t, nil)
	usual, open := newHost(t, 1024), newHost(t, 0)
	setUp := func(h host, flags ...string) rig.Cmd {
		common := []string{
			"up", "--no-start", "--state-dir", n.StateDir, "--agent-ca", ca.CertFile, "--ca-key", ca.KeyFile,
			"--node", "vault-1", "--checker", "jwks", "--gate", "127.0.0.1:4649",
		}
		return h.Inside(t, n.Healthcert(t, append(common, flags...)...))
	}
	before := rig.Snapshot(t, n.Dir)
	setUp(usual, "--relay-listen", highAddress).Exits(t, 1, "any local user can take", "--relay-listen "+lowAddress)
	setUp(open).Exits(t, 1, "ip_unprivileged_port_start is 0", "sysctl -w")
	rig.Equal(t, rig.Snapshot(t, n.Dir), before)

	rig.Lacks(t, setUp(usual).Exits(t, 0).Output(), "any local user")
	rig.Lacks(t, usual.Inside(t, n.Healthcert(t, "verify", "--all")).Run(t).Output(), "any local user")
	open.Inside(t, n.Healthcert(t, "verify", "--all")).Exits(t, 1, "ip_unprivileged_port_start is 0")
	open.Inside(t, n.Healthcert(t, "down", "--purge")).Must(t)
}

// test/deploy compares the running processes, under real systemd.
func TestThePackagedPublisherSharesItsUserWithNoOtherUnit(t *testing.T) {
	t.Parallel()
	unit := func(name string) string {
		return rig.Read(t, filepath.Join(rig.Root(), "deploy/systemd", "healthprobe-"+name+".service"))
	}
	rig.Contains(t, unit("jwks"), "\nDynamicUser=yes\n")
	rig.Lacks(t, unit("jwks"), "\nUser=") // systemd would take a user that exists, in place of a new one
	for _, other := range []string{"relay", "heartbeat"} {
		rig.Contains(t, unit(other), "\nUser=healthprobe\n")
	}
}
