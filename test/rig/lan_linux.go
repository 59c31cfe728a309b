package rig

import (
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A Host is a network namespace with no route beyond its LAN.
type Host struct {
	// IP is its address on the LAN.
	IP     string
	holder *Process
}

// A LAN connects hosts through a bridge. The namespace with the bridge is a Host too.
type LAN struct {
	Host
	hosts int
}

// NewLAN makes a bridge in a namespace of its own.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	NeedRoot(t)
	l := &LAN{Host: newHost(t, "10.77.0.1"), hosts: 1}
	l.ip(t, "link add lan type bridge", "address add "+l.IP+"/24 dev lan", "link set lan up")
	return l
}

// Join adds a host.
func (l *LAN) Join(t testing.TB) Host {
	t.Helper()
	l.hosts++
	h, port := newHost(t, fmt.Sprint("10.77.0.", l.hosts)), fmt.Sprint("port", l.hosts)
	l.ip(t, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", port, h.holder.Pid()), "link set "+port+" master lan up")
	h.ip(t, "address add "+h.IP+"/24 dev eth0", "link set eth0 up")
	return h
}

// newHost makes a network namespace. Only a child process keeps it alive, so it
// goes away even if the test is killed.
func newHost(t testing.TB, ip string) Host {
	t.Helper()
	h := Host{ip, Command(Peer(t, "unshare"), "--net", "sh", "-c", "echo ready; exec sleep infinity").Start(t)}
	h.holder.Await(t, "the namespace exists", h.holder.Logged("ready"))
	h.ip(t, "link set lo up")
	return h
}

func (h Host) namespace() string { return fmt.Sprintf("/proc/%d/ns/net", h.holder.Pid()) }

func (h Host) ip(t testing.TB, commands ...string) {
	t.Helper()
	cmd := h.Inside(t, Command(Peer(t, "ip"), "-batch", "-"))
	cmd.Stdin = strings.Join(commands, "\n") + "\n"
	cmd.Must(t)
}

// Inside returns the command changed to run in the host's network namespace. It sees the same files as the test.
func (h Host) Inside(t testing.TB, c Cmd) Cmd {
	t.Helper()
	c.Args = slices.Concat([]string{Peer(t, "nsenter"), "--net=" + h.namespace()}, c.Args)
	return c
}

// Expose forwards a new port on the test's loopback to a port on the host's, and returns the new port.
func (h Host) Expose(t testing.TB, port int) int {
	t.Helper()
	outer := Port(t)
	ln, err := net.Listen("tcp", Loopback(outer))
	Must(t, err)
	forward(t, ln, func() (net.Conn, error) {
		return within(h, func() (net.Conn, error) { return net.Dial("tcp", Loopback(port)) })
	})
	return outer
}

// Lend makes a server on the test's loopback reachable at the same port on the host's loopback.
func (h Host) Lend(t testing.TB, address string) {
	t.Helper()
	_, port, err := net.SplitHostPort(address)
	Must(t, err)
	number, err := strconv.Atoi(port)
	Must(t, err)
	ln, err := within(h, func() (net.Listener, error) { return net.Listen("tcp", Loopback(number)) })
	Must(t, err)
	forward(t, ln, func() (net.Conn, error) { return net.Dial("tcp", Loopback(number)) })
}

// within opens a socket in the host's namespace.
func within[T any](h Host, open func() (T, error)) (socket T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var own, theirs *os.File
		if own, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return
		}
		defer own.Close()
		if theirs, err = os.Open(h.namespace()); err != nil {
			return
		}
		defer theirs.Close()
		if err = unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
		// Go ends a thread that stays locked, and that would kill every peer started from it.
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return socket, err
}

func forward(t testing.TB, ln net.Listener, dial func() (net.Conn, error)) {
	t.Cleanup(func() { _ = ln.Close() })
	pump := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(to, from) // either side may hang up
	}
	go func() {
		for {
			near, err := ln.Accept()
			if err != nil {
				return
			}
			if far, err := dial(); err != nil {
				_ = near.Close()
			} else {
				go pump(near, far)
				go pump(far, near)
			}
		}
	}()
}
