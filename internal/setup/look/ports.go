package look

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// gateRuntimeDir is the directory that the gate's packaged unit creates as it starts.
const gateRuntimeDir = "/run/healthgate"

// A listener is an address at which one of our programs listens.
type listener struct {
	// setting is the config key that sets the address. flag is set-up's flag for it, if there is one.
	setting, flag string
	address       network.Address
}

func listeners(n checker.Node, kind checker.Kind) []listener {
	var all []listener
	if n.Config.HasAgent() {
		all = append(all, listener{"gate.listen", "gate-listen", n.Config.Gate.Listen})
	}
	addMetrics := func(block string, at network.HostPort) {
		if at != (network.HostPort{}) {
			all = append(all, listener{block + ".metrics_listen", "", network.TCP(at.String())})
		}
	}
	addMetrics("gate", n.Config.Gate.MetricsListen)
	addMetrics("renew", n.Config.Renew.MetricsListen)
	if kind.Attaches() {
		addMetrics("heartbeat", n.Config.Heartbeat.MetricsListen)
	} else if kind == checker.HTTP || kind == checker.ConsulHTTP {
		all = append(all, listener{"the relay's address", "relay-listen", network.TCP(n.RelayAddress(kind))})
	}
	if checker.Publishes(n.Config) {
		addMetrics("jwks", n.Config.JWKS.MetricsListen)
		all = append(all, listener{"the key publisher's address", "relay-listen", network.TCP(n.Publisher.Address())})
	}
	return all
}

// Addresses returns where a node's programs listen. It reads only the node's Config, Agent, RelayListen and Publisher.
func Addresses(n checker.Node, kind checker.Kind) (addresses []network.Address) {
	for _, l := range listeners(n, kind) {
		addresses = append(addresses, l.address)
	}
	return addresses
}

// checkPorts checks that each program can listen where it is told to.
func (l *looker) checkPorts() {
	for _, each := range listeners(l.Node, l.Checker) {
		var err error
		if each.address.IsSocket() {
			err = l.trySocket(each.address.Addr)
		} else if socket, listenErr := net.Listen("tcp", each.address.Addr); listenErr == nil {
			defer socket.Close() // held until the end, so that two of our own settings cannot share a port
		} else {
			err = listenErr
		}
		switch {
		case errors.Is(err, syscall.EADDRINUSE):
			l.checkHolder(each)
		case errors.Is(err, fs.ErrNotExist):
			l.refuse(command("mkdir", "-p", filepath.Dir(each.address.Addr)), "%s is %s, whose directory does not exist", each.setting, each.address)
		case err != nil:
			l.refuse(l.move(each), "%s cannot be %s: %v", each.setting, each.address, err)
		}
	}
}

// trySocket returns the error that listening on a unix socket would give, without creating it.
func (l *looker) trySocket(path string) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil && l.Packaged && filepath.Dir(path) == gateRuntimeDir:
		return nil
	case err != nil:
		_, err = os.Stat(filepath.Dir(path))
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is there")
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if errors.Is(err, syscall.ECONNREFUSED) { // the gate removes a socket that a killed process left
		return nil
	} else if err == nil {
		_ = conn.Close()
	}
	return syscall.EADDRINUSE
}

// checkHolder reports an address that is in use, unless this node's own running program holds it.
func (l *looker) checkHolder(each listener) {
	isOurs := slices.ContainsFunc(l.Ours, func(ours network.Address) bool {
		return ours == each.address || !ours.IsSocket() && ours.Port() == each.address.Port()
	})
	holder := ""
	for _, p := range listenersAt(each.address) {
		holder = fmt.Sprintf(" by %q (process %d)", p.name, p.PID)
		if p.PID == os.Getpid() {
			holder = " by another of healthcert's settings"
		}
		isOurs = isOurs && p.PID != os.Getpid() && slices.Contains([]string{"healthcert", "healthgate", "healthprobe", "systemd"}, p.name)
	}
	if !isOurs {
		l.refuse(l.move(each), "%s is %s, which is in use%s", each.setting, each.address, holder)
	}
}

// move returns the command that gives a listener another address: the next free port, if it has a flag.
func (l *looker) move(each listener) string {
	if each.flag == "" {
		return `"${EDITOR:-vi}" ` + command(l.Node.Config.Path)
	}
	at, err := network.ParseHostPort(each.address.Addr)
	if err != nil || each.address.IsSocket() {
		return l.rerun(each.flag, config.DefaultGateListen)
	}
	planned := Addresses(l.Node, l.Checker)
	if os.Geteuid() != 0 {
		at.Port = max(at.Port, jwks.FirstOpenPort)
	}
	for port := at.Port + 1; port <= min(at.Port+100, math.MaxUint16); port++ {
		next := network.HostPort{Host: at.Host, Port: port}.String()
		if socket, err := net.Listen("tcp", next); err == nil {
			_ = socket.Close()
			if !slices.ContainsFunc(planned, func(a network.Address) bool { return a.Port() == port }) {
				return l.rerun(each.flag, next)
			}
		}
	}
	// No port works, so the host is not one of this machine's.
	return l.rerun(each.flag, network.HostPort{Host: "127.0.0.1", Port: at.Port}.String())
}
