package gate

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/network"
)

func listen(address network.Address) (net.Listener, error) {
	if address.IsSocket() && isStaleSocket(address.Addr) {
		_ = os.Remove(address.Addr) // if that fails, so does Listen
	}
	ln, err := net.Listen(address.Network, address.Addr)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("gate.listen: %w; create the socket's directory first", err)
	} else if err != nil {
		return nil, fmt.Errorf("gate.listen: %w; free the address or choose another", err)
	}
	return ln, nil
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

// shareSocket opens the socket to its group, or else to everyone, like a loopback
// port. Either way, a caller still needs a certificate.
func shareSocket(c gateconfig.Gate) error {
	if !c.Listen.IsSocket() {
		return nil
	}
	id, err := group.Lookup(c.SocketGroup)
	if err != nil {
		return fmt.Errorf("gate.socket_group: %w", err)
	}
	if id == group.None {
		return os.Chmod(c.Listen.Addr, 0o666)
	}
	if err := os.Chown(c.Listen.Addr, -1, id); err != nil {
		return fmt.Errorf("gate.socket_group: %w; add the gate's user to that group", err)
	}
	return os.Chmod(c.Listen.Addr, 0o660)
}
