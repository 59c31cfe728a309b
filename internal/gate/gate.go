// Package gate is healthgate: a TLS server that admits confined identities and
// answers each with the one route of its role, which it asks the agent itself.
//
// It holds the agent's certificate, so it stays small and imports no CA client.
// handler.go decides, upstream.go asks the agent, reload.go follows the files,
// and conns.go bounds what strangers can hold.
package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon/idle"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/gate/protocol"
)

// pollInterval is how soon a changed file, a revocation above all, takes effect.
const pollInterval = 500 * time.Millisecond

// A Gate serves one config file.
type Gate struct {
	log      *slog.Logger
	state    atomic.Pointer[state]
	upstream *upstream
	stats    *stats
	tls      *tls.Config
	conns    *connLimit
	// answering is held for reading while a request is answered, so that close can wait for them.
	answering sync.RWMutex

	// Only Start and Run touch these.
	files    files
	listener net.Listener
	metrics  metrics.Listener
}

// Start loads the config and everything that it names, and begins to serve.
// Run must follow. A gate that cannot read the agent's files reads keycopy's
// copies in the given directory, unless that is "".
func Start(configPath, copies string, logger *slog.Logger) (*Gate, error) {
	g := &Gate{log: logger, stats: newStats(logger)}
	g.upstream, g.conns, g.tls = newUpstream(g.stats), newConnLimit(g.stats), g.tlsConfig()
	g.files.configPath, g.files.copies = configPath, copies
	if err := g.load(); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

// Run follows the files until ctx ends. A signal on reload reads them all again at once.
func (g *Gate) Run(ctx context.Context, reload <-chan os.Signal) error {
	defer g.close()
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	var memory idle.Trimmer
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-reload:
			g.log.Info("reloading on request")
			g.files.forget()
			g.upstream.reconnect()
		case <-tick.C:
		}
		g.refresh()
		memory.Trim()
	}
}

// close lets the requests in flight finish.
func (g *Gate) close() {
	if g.listener != nil {
		_ = g.listener.Close()
	}
	g.answering.Lock()
	defer g.answering.Unlock()
	g.conns.closeAll()
	g.metrics.Close()
	g.upstream.close()
}

// serve answers on ln, and closes the listener that it replaces.
func (g *Gate) serve(ln net.Listener) {
	go protocol.Accept(ln, g.serveConn, func(err error) { g.log.Error("cannot accept a connection", "error", err) })
	if g.listener != nil {
		_ = g.listener.Close()
	}
	g.listener = ln
}

func listen(address config.Address) (net.Listener, error) {
	// The idle timeout ends dead connections, so TCP keep-alive would only cost system calls.
	open := func() (net.Listener, error) {
		return (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), address.Network, address.Addr)
	}
	ln, err := open()
	if address.IsSocket() && errors.Is(err, syscall.EADDRINUSE) && isStaleSocket(address.Addr) && os.Remove(address.Addr) == nil {
		ln, err = open()
	}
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

// shareSocket opens the socket to its group, or to everyone as a loopback port
// would be. Either way the client certificate is what admits.
func shareSocket(c config.Gate) error {
	if !c.Listen.IsSocket() {
		return nil
	}
	group, err := atomicfile.LookupGroup(c.SocketGroup)
	if err != nil {
		return fmt.Errorf("gate.socket_group: %w", err)
	}
	if group == atomicfile.NoGroup {
		return os.Chmod(c.Listen.Addr, 0o666)
	}
	if err := os.Chown(c.Listen.Addr, -1, group); err != nil {
		return fmt.Errorf("gate.socket_group: %w; add the gate's user to that group", err)
	}
	return os.Chmod(c.Listen.Addr, 0o660)
}
