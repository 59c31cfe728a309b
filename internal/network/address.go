// Package network is shared by all three programs: addresses, and the ways in
// which a connection fails.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A HostPort is a TCP or UDP address. An empty host means every interface.
type HostPort struct {
	Host string
	Port int
}

// ParseHostPort reads HOST:PORT or :PORT. The host can hold nothing that has a
// meaning in a config file or a header.
func ParseHostPort(s string) (HostPort, error) {
	host, port, _ := net.SplitHostPort(s)
	number, err := ParsePort(port)
	isForbidden := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:%", r)
	}
	if err != nil || strings.ContainsFunc(host, isForbidden) {
		return HostPort{}, fmt.Errorf("%q is not HOST:PORT, as in 127.0.0.1:4649", s)
	}
	return HostPort{host, number}, nil
}

// IsRemote reports whether s is HOST:PORT with a host, and so can be dialled from anywhere.
func IsRemote(s string) bool {
	address, err := ParseHostPort(s)
	return err == nil && address.Host != ""
}

// ParsePort reads a port number.
func ParsePort(s string) (int, error) {
	number, err := strconv.ParseUint(s, 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", s)
	}
	return int(number), nil
}

// String returns HOST:PORT.
func (a HostPort) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

// Equal reports whether two addresses are the same, however they are spelt.
func (a HostPort) Equal(b HostPort) bool { return a.Port == b.Port && SameHost(a.Host, b.Host) }

// An Address is a TCP address or a unix socket, as net.Dial takes it.
type Address struct{ Network, Addr string }

// TCP returns a TCP address.
func TCP(address string) Address { return Address{"tcp", address} }

// ParseAddress reads HOST:PORT or unix:///PATH.
func ParseAddress(s string) (Address, error) {
	path, isSocket := strings.CutPrefix(s, "unix://")
	if !isSocket {
		_, err := ParseHostPort(s)
		return TCP(s), err
	}
	const longest = 103 // sun_path on macOS; Linux allows 107
	if !filepath.IsAbs(path) || len(path) > longest {
		return Address{}, fmt.Errorf("%q needs an absolute path of at most %d bytes, "+
			"as in unix:///run/healthgate/gate.sock", s, longest)
	}
	return Address{"unix", path}, nil
}

// IsSocket reports whether the address is a unix socket.
func (a Address) IsSocket() bool { return a.Network == "unix" }

// Port returns a TCP address's port, and 0 for a socket.
func (a Address) Port() int {
	tcp, _ := ParseHostPort(a.Addr)
	return tcp.Port
}

// String returns the address as the config spells it.
func (a Address) String() string {
	if a.IsSocket() {
		return "unix://" + a.Addr
	}
	return a.Addr
}

// Local returns where a client on this machine reaches a listener at the address.
func (a Address) Local() Address { return a.Via(Loopback()) }

// Via is Local for a machine with the given loopback address.
func (a Address) Via(loopback string) Address {
	tcp, err := ParseHostPort(a.Addr)
	isEveryInterface := err == nil && (tcp.Host == "" || net.ParseIP(tcp.Host).IsUnspecified())
	if isEveryInterface {
		return TCP(HostPort{loopback, tcp.Port}.String())
	}
	return a
}

// IsLoopback reports whether a host is "localhost" or a loopback address.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// SameHost reports whether two hosts are the same. Two spellings of one IP address count as the same.
func SameHost(a, b string) bool {
	if ip := net.ParseIP(a); ip != nil {
		return ip.Equal(net.ParseIP(b))
	}
	return strings.EqualFold(a, b)
}

// Listen listens at the address. Every interface means both IPv4 and IPv6, even on a
// machine that has no 127.0.0.1, where net.Listen would take IPv4 alone.
func (a Address) Listen() (net.Listener, error) {
	isEveryInterface := a.Local() != a
	if isEveryInterface {
		if ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6unspecified, Port: a.Port()}); err == nil {
			return ln, nil
		}
	}
	return net.Listen(a.Network, a.Addr)
}

// HostAddresses returns the IP addresses that this machine has now.
func HostAddresses() (hosts []string, err error) {
	addresses, err := net.InterfaceAddrs()
	for _, address := range addresses {
		host, _, _ := strings.Cut(address.String(), "/")
		hosts = append(hosts, host)
	}
	return hosts, err
}

// Loopback returns 127.0.0.1, or ::1 on a machine that has only that.
func Loopback() string {
	hosts, _ := HostAddresses() // with none, the usual address is the best guess
	if slices.Contains(hosts, "::1") && !slices.Contains(hosts, "127.0.0.1") {
		return "::1"
	}
	return "127.0.0.1"
}

// CheckServerURL accepts a server's address in one of the schemes. Its error does not
// repeat the address, which may hold a password.
func CheckServerURL(address string, schemes ...string) error {
	u, err := url.Parse(address)
	switch {
	case err != nil || !slices.Contains(schemes, u.Scheme):
		return fmt.Errorf("it must be a URL that starts with %s://", strings.Join(schemes, ":// or "))
	case u.User != nil || strings.ContainsAny(address, "?#"):
		return errors.New("it may hold no user, password, query or fragment")
	case u.Scheme == "unix" && (u.Host != "" || u.Path == ""):
		return errors.New("it needs an absolute path, as in unix:///run/vault.sock")
	case u.Scheme != "unix" && u.Hostname() == "":
		return errors.New("it names no host")
	}
	return nil
}
