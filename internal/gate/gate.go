package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// maxConns bounds two groups of connections separately: those of strangers, and those of admitted clients.
const maxConns = 256

// A Gate serves one config file.
type Gate struct {
	log      *slog.Logger
	state    atomic.Pointer[state]
	upstream *upstream
	callers  *callers
	stats    *stats
	server   *daemon.Server
	// loaded is closed when Start returns. Connections wait until then.
	loaded chan struct{}
	// unhandled holds the connections with a request that has not reached the handler.
	unhandled sync.Map

	configPath, copyDir string
	files               files
	denyParser          revocation.DenyListCache
	// partsConfig is the config under which refresh last read the other parts.
	partsConfig *gateconfig.Settings
	// published is the content from which state was made.
	published content

	// listening guards the listeners, which a reload moves and close ends for good.
	listening sync.Mutex
	closed    bool
	listener  daemon.Listener
	metrics   metrics.Listener
	// failed ends when a listener fails.
	failed context.Context
	fail   context.CancelCauseFunc
}

// Start loads the config and the files that it names, and begins to serve. Run must
// follow. If copyDir is set, the agent's files are read from the copies that keycopy keeps there.
func Start(configPath, copyDir string, log *slog.Logger) (*Gate, error) {
	g := &Gate{log: log, configPath: configPath, copyDir: copyDir, loaded: make(chan struct{})}
	defer close(g.loaded)
	g.failed, g.fail = context.WithCancelCause(context.Background())
	g.server = daemon.NewServer(g, maxConns)
	g.server.ConnState, g.server.ConnContext = g.connChanged, withConn
	g.stats = newStats(log, &g.server.Evicted)
	g.callers = &callers{held: map[*byte]*heldAnswer{}}
	g.upstream = newUpstream(g.stats, g.callers)
	g.files = g.watchFiles()
	if err := g.load(); err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

// Run follows the files until ctx ends. A signal on reload reads them all again at once.
func (g *Gate) Run(ctx context.Context, reload <-chan os.Signal) error {
	defer g.close()
	ctx, stop := context.WithCancel(ctx)
	defer context.AfterFunc(g.failed, stop)()
	daemon.Poll(ctx, pollInterval, reload, g.refresh)
	return context.Cause(g.failed)
}

// close lets the requests in flight finish.
func (g *Gate) close() {
	daemon.WaitAtMost(time.Second, g.stopListening) // a socket may lie on a mount that hangs
	g.server.StopAfter(g.callers.finish)
	g.upstream.close()
}

func (g *Gate) serve(ln net.Listener) {
	<-g.loaded
	current := func(*tls.ClientHelloInfo) (*tls.Config, error) { return g.state.Load().tls, nil }
	err := g.server.Serve(tls.NewListener(ln, &tls.Config{GetConfigForClient: current}))
	if !errors.Is(err, net.ErrClosed) && !errors.Is(err, http.ErrServerClosed) {
		g.fail(fmt.Errorf("accepting connections on %s: %w", ln.Addr(), err))
	}
}
