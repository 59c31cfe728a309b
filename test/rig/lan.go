package rig

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A Host is a network namespace with no route beyond its LAN. The zero Host is the test's own namespace.
type Host struct {
	// IP is its address on the LAN.
	IP string
	// device is its interface on the LAN.
	device string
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
	l := &LAN{Host: newHost(t, "10.77.0.1", "lan"), hosts: 1}
	l.RunIP(t, "link add lan type bridge", "address add "+l.IP+"/24 dev lan", "link set lan up")
	return l
}

// Join adds a host.
func (l *LAN) Join(t testing.TB) Host {
	t.Helper()
	l.hosts++
	h, port := newHost(t, fmt.Sprint("10.77.0.", l.hosts), "eth0"), fmt.Sprint("port", l.hosts)
	l.RunIP(t, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", port, h.holder.Pid()), "link set "+port+" master lan up")
	h.RunIP(t, "address add "+h.IP+"/24 dev eth0", "link set eth0 up")
	return h
}

// newHost makes a network namespace. Only a child process keeps it alive, so it
// goes away even if the test is killed.
func newHost(t testing.TB, ip, device string) Host {
	t.Helper()
	h := Host{ip, device, Command(Peer(t, "unshare"), "--net", "sh", "-c", "echo ready; exec sleep infinity").Start(t)}
	h.holder.Await(t, "the namespace exists", h.holder.Logged("ready"))
	h.RunIP(t, "link set lo up")
	return h
}

func (h Host) namespace() string { return fmt.Sprintf("/proc/%d/ns/net", h.holder.Pid()) }

func (h Host) isTestsOwn() bool { return h.holder == nil }

// address returns the host's address on its LAN, or loopback for the test's own host.
func (h Host) address() string { return cmp.Or(h.IP, "127.0.0.1") }

// port returns a program's usual port on a host of its own, and reserves another on the test's own host.
func (h Host) port(t testing.TB, usual int) int {
	t.Helper()
	if h.isTestsOwn() {
		return Port(t)
	}
	return usual
}

// RunIP runs commands of the program ip on the host, such as "address add 10.77.0.99/24 dev eth0".
func (h Host) RunIP(t testing.TB, commands ...string) {
	t.Helper()
	cmd := h.Inside(t, Command(Peer(t, "ip"), "-batch", "-"))
	cmd.Stdin = strings.Join(commands, "\n") + "\n"
	cmd.Must(t)
}

// Inside returns the command changed to run in the host's network namespace. It sees the same files as the test.
func (h Host) Inside(t testing.TB, c Cmd) Cmd {
	t.Helper()
	if !h.isTestsOwn() {
		c.Args = slices.Concat([]string{Peer(t, "nsenter"), "--net=" + h.namespace()}, c.Args)
	}
	return c
}

// Dial connects from the host. On a host of its own, the address must not need a lookup.
func (h Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return within(h, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// Listen listens on the host until the test ends.
func (h Host) Listen(t testing.TB, address string) net.Listener {
	t.Helper()
	ln, err := within(h, func() (net.Listener, error) { return net.Listen("tcp", address) })
	Must(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

// Forward runs a TCP forwarder on the host. As socat does, it accepts first, and hangs up if it cannot reach the target.
func (h Host) Forward(t testing.TB, listen, target string) {
	t.Helper()
	forward(h.Listen(t, listen), h, target)
}

// Partition has every packet between the host and each of the others dropped, with no error, until heal is called.
func (h Host) Partition(t testing.TB, others ...Host) (heal func()) {
	t.Helper()
	eachWay := func(format string) {
		for _, other := range others {
			h.RunIP(t, fmt.Sprintf(format, other.IP, h.device))
			other.RunIP(t, fmt.Sprintf(format, h.IP, other.device))
		}
	}
	eachWay("neighbour replace %s dev %s lladdr 02:00:00:00:00:01 nud permanent") // no interface has that address
	return func() { eachWay("neighbour delete %s dev %s") }
}

// Expose forwards a new port on the test's loopback to a port on the host's, and returns the new port.
func (h Host) Expose(t testing.TB, port int) int {
	t.Helper()
	outer := Port(t)
	forward(Host{}.Listen(t, Loopback(outer)), h, Loopback(port))
	return outer
}

// Lend makes a server on the test's loopback reachable at the same port on the host's loopback.
func (h Host) Lend(t testing.TB, address string) {
	t.Helper()
	_, port, err := net.SplitHostPort(address)
	Must(t, err)
	number, err := strconv.Atoi(port)
	Must(t, err)
	forward(h.Listen(t, Loopback(number)), Host{}, Loopback(number))
}

// forward passes each connection on to the target, which it dials from the host.
func forward(ln net.Listener, from Host, target string) {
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
			if far, err := from.Dial(context.Background(), "tcp", target); err != nil {
				_ = near.Close()
			} else {
				go pump(near, far)
				go pump(far, near)
			}
		}
	}()
}
