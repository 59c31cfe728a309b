package gate

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// listen moves the gate's two listeners to where the config says.
func (g *Gate) listen(c gateconfig.Gate) error {
	g.listening.Lock()
	defer g.listening.Unlock()
	if g.closed {
		return net.ErrClosed
	}
	err := g.listener.Move(c.Listen, g.serve)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("gate.listen: %w; create the socket's directory first", err)
	}
	if err != nil {
		return fmt.Errorf("gate.listen: %w; free the address or choose another", err)
	}
	if err := shareSocket(c); err != nil {
		return err
	}
	if err := g.metrics.Set(c.MetricsListen, g.stats.write); err != nil {
		return fmt.Errorf("gate.metrics_listen: %w", err)
	}
	return nil
}

func (g *Gate) stopListening() {
	g.listening.Lock()
	defer g.listening.Unlock()
	g.closed = true
	g.listener.Close()
	g.metrics.Close()
}

// shareSocket opens the socket to its group, or else to everyone, like a loopback
// port. Either way, a caller still needs a certificate.
func shareSocket(c gateconfig.Gate) error {
	if !c.Listen.IsSocket() {
		return nil
	}
	id, err := atomicfile.LookupGroup(c.SocketGroup)
	if err != nil {
		return fmt.Errorf("gate.socket_group: %w", err)
	}
	if id == atomicfile.NoGroup {
		return os.Chmod(c.Listen.Addr, 0o666)
	}
	if err := os.Chown(c.Listen.Addr, -1, id); err != nil {
		return fmt.Errorf("gate.socket_group: %w; add the gate's user to that group", err)
	}
	return os.Chmod(c.Listen.Addr, 0o660)
}
