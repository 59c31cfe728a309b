package metrics

import (
	"fmt"
	"net"
	"net/http"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/network"
)

// maxScrapes keeps a crowd here from using up the files that the program's real work needs.
const maxScrapes = 16

// A Listener serves GET /metrics on an address that can change. The zero value serves nothing.
type Listener struct {
	address  network.HostPort
	listener net.Listener
}

// Set moves the listener to address, or stops it for the zero value. If the new address
// cannot be bound, the old one stays.
func (l *Listener) Set(address network.HostPort, fill func(*Page)) (err error) {
	if address == l.address {
		return nil
	}
	var ln net.Listener
	if address != (network.HostPort{}) {
		if ln, err = net.Listen("tcp", address.String()); err != nil {
			return fmt.Errorf("metrics_listen: %w; free the address or choose another", err)
		}
		server := daemon.NewServer(handler(fill), maxScrapes)
		server.SetKeepAlivesEnabled(false)
		go server.Serve(ln) //nolint:errcheck // it ends when ln is closed
	}
	if l.listener != nil {
		_ = l.listener.Close()
	}
	l.address, l.listener = address, ln
	return nil
}

// Close stops serving.
func (l *Listener) Close() { _ = l.Set(network.HostPort{}, nil) }

func handler(fill func(*Page)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/metrics" || r.Method != http.MethodGet && r.Method != http.MethodHead {
			http.Error(w, "there is only GET /metrics", http.StatusNotFound)
			return
		}
		var page Page
		fill(&page)
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = page.WriteTo(w) // the scraper reports a failure
	}
}
