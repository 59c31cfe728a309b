package daemon

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
)

// A Listener is a listening socket whose address can change. The zero value does not listen.
type Listener struct {
	address network.Address
	socket  net.Listener
}

// Move listens at address and hands the socket to serve. If that fails, the old address stays in use.
func (l *Listener) Move(address network.Address, serve func(net.Listener)) error {
	if address == l.address {
		return nil
	}
	if address.IsSocket() && isStaleSocket(address.Addr) {
		_ = os.Remove(address.Addr) // if that fails, so does Listen
	}
	socket, err := address.Listen()
	// The old socket may be in the way of the new one, as 127.0.0.1:80 is of 0.0.0.0:80.
	old := l.address
	mayOverlap := l.socket != nil && address.Port() == old.Port()
	if errors.Is(err, syscall.EADDRINUSE) && mayOverlap {
		l.Close()
		socket, err = address.Listen()
		if err != nil {
			return errors.Join(err, l.Move(old, serve))
		}
	}
	if err != nil {
		return err
	}
	l.Close()
	l.address, l.socket = address, socket
	go serve(socket)
	return nil
}

// Close stops listening. Open connections stay.
func (l *Listener) Close() {
	if l.socket != nil {
		_ = l.socket.Close()
	}
	*l = Listener{}
}

// isStaleSocket reports whether path is a socket that a killed process left behind.
func isStaleSocket(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
