package check

import (
	"context"
	"errors"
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
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/internal/render"
)

// gateRuntimeDir is the directory that the gate's packaged unit creates as it starts.
const gateRuntimeDir = "/run/healthgate"

// A listener is an address at which one of our programs listens.
type listener struct {
	// setting is what a message calls the address.
	setting string
	address network.Address
	// unit is the unit that listens there.
	unit node.Unit
	// moveTo returns the command that sets another address. It is nil if only the config file can.
	moveTo func(address string) string
}

// listeners returns the addresses at which our programs listen, given a config and the node's checkers.
func listeners(p node.Plan, c *config.Config, checkers []node.Checker) (all []listener) {
	addMetrics := func(block string, at network.HostPort, unit node.Unit) {
		if at != (network.HostPort{}) {
			all = append(all, listener{block + ".metrics_listen", network.TCP(at.String()), unit, nil})
		}
	}
	if c.HasAgent() {
		moveTo := func(to string) string { return rerun(p, gateListenFlag, to) }
		all = append(all, listener{"gate.listen", c.Gate.Listen, node.GateUnit, moveTo})
	}
	addMetrics("gate", c.Gate.MetricsListen, node.GateUnit)
	addMetrics("renew", c.Renew.MetricsListen, node.RenewerUnit)
	for _, checker := range checkers {
		moveTo := func(to string) string { return rerunFor(p, checker.Kind, relayListenFlag, to) }
		in := p.Input(checker)
		switch checker.Kind {
		case render.Consul:
			addMetrics("heartbeat", c.Heartbeat.MetricsListen, node.HeartbeatUnit)
		case render.HTTP:
			all = append(all, listener{"the relay's address", network.TCP(in.RelayAddress()), node.RelayUnit, moveTo})
		case render.JWKS:
			addMetrics("jwks", c.JWKS.MetricsListen, node.PublisherUnit)
			address := network.TCP(in.PublisherAddress())
			all = append(all, listener{"the key publisher's address", address, node.PublisherSocket, moveTo})
		}
	}
	return all
}

// isHeldByUs reports whether the program that holds a listener's address may be our own, from an earlier set-up.
func isHeldByUs(p node.Plan, l listener) bool {
	stored := p.Spec.Stored
	isKnownToBeStopped := p.Spec.ManagesUnits && !p.Facts.Have.Units[l.unit].Active
	if stored.Config == nil || isKnownToBeStopped {
		return false
	}
	checkers := stored.Checkers
	if stored.Retired != "" { // a retired checker may run the heartbeat or the relay
		checkers = slices.Concat(checkers, []node.Checker{{Kind: render.Consul}, {Kind: render.HTTP}})
	}
	return slices.ContainsFunc(listeners(p, stored.Config, checkers), func(before listener) bool {
		hasSamePort := !l.address.IsSocket() && before.address.Port() == l.address.Port()
		return before.setting == l.setting && (before.address == l.address || hasSamePort)
	})
}

// portsAreFree checks that each program can listen where it is told to.
func portsAreFree(_ context.Context, p node.Plan) (findings []node.Finding) {
	planned := listeners(p, p.Config(), p.Spec.Checkers)
	for i, l := range planned {
		r := ask(toPort, l.address.String())
		if j := slices.IndexFunc(planned[:i], l.overlaps); j >= 0 {
			findings = append(findings, r.fail(moveCommand(p, l, planned),
				"%s is %s, and %s has that port too", l.setting, l.address, planned[j].setting))
			continue
		}
		err := tryListening(l.address, p.Spec.ManagesUnits)
		isInUse := errors.Is(err, syscall.EADDRINUSE)
		switch {
		case err == nil || (isInUse && isHeldByUs(p, l)):
			continue
		case isInUse:
			findings = append(findings, r.fail(moveCommand(p, l, planned),
				"%s is %s, which is in use", l.setting, l.address))
		case errors.Is(err, fs.ErrNotExist):
			mkdir := render.Shell("mkdir", "-p", filepath.Dir(l.address.Addr))
			findings = append(findings, r.fail(mkdir, "%s is %s, whose directory does not exist", l.setting, l.address))
		default:
			findings = append(findings, r.fail(moveCommand(p, l, planned),
				"%s cannot be %s: %v", l.setting, l.address, err))
		}
	}
	return findings
}

// overlaps reports whether two listeners would compete for one TCP port.
func (l listener) overlaps(other listener) bool {
	if l.address.IsSocket() || other.address.IsSocket() || l.address.Port() != other.address.Port() {
		return false
	}
	host, _, _ := net.SplitHostPort(l.address.Addr)
	otherHost, _, _ := net.SplitHostPort(other.address.Addr)
	isWildcard := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return isWildcard(host) || isWildcard(otherHost) || network.SameHost(host, otherHost)
}

// tryListening returns the error that a program would get from listening at an address.
func tryListening(address network.Address, isPackaged bool) error {
	if address.IsSocket() {
		return trySocket(address.Addr, isPackaged)
	}
	socket, err := net.Listen("tcp", address.Addr)
	if err != nil {
		return err
	}
	return socket.Close()
}

// trySocket returns the error that listening on a unix socket would give, without creating it.
func trySocket(path string, isPackaged bool) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil && isPackaged && filepath.Dir(path) == gateRuntimeDir:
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
	}
	if err == nil {
		_ = conn.Close()
	}
	return syscall.EADDRINUSE
}

// moveCommand returns the command that gives a listener another address: the next free port, if it has a flag.
func moveCommand(p node.Plan, l listener, planned []listener) string {
	const portsToTry = 100
	at, err := network.ParseHostPort(l.address.Addr)
	switch {
	case l.moveTo == nil:
		return `"${EDITOR:-vi}" ` + render.Shell(p.Spec.ConfigPath)
	case err != nil: // the address is the gate's unix socket
		return l.moveTo(config.DefaultGateListen)
	case os.Geteuid() != 0 && l.unit == node.PublisherSocket:
		return "run this as root, since the key publisher needs a port that other users cannot take"
	case os.Geteuid() != 0:
		at.Port = max(at.Port, jwks.FirstOpenPort)
	}
	lastPort := min(at.Port+portsToTry, math.MaxUint16)
	for port := at.Port + 1; port <= lastPort; port++ {
		next := network.HostPort{Host: at.Host, Port: port}.String()
		isPlanned := slices.ContainsFunc(planned, func(other listener) bool { return other.address.Port() == port })
		if !isPlanned && tryListening(network.TCP(next), false) == nil {
			return l.moveTo(next)
		}
	}
	// No port works, so the address is not this machine's.
	return l.moveTo(network.HostPort{Host: p.Facts.Loopback, Port: at.Port}.String())
}
