package metrics

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/network"
)

// maxScrapes keeps a crowd of scrapers from using up the file descriptors that the program's real work needs.
const maxScrapes = 16

// A Listener serves GET /metrics on an address that can change. The zero value serves nothing.
type Listener struct{ daemon.Listener }

// Set moves the listener to address, or stops it for the zero value. If the new
// address cannot be bound, the old one stays.
func (l *Listener) Set(address network.HostPort, fill func(*Page)) error {
	if address == (network.HostPort{}) {
		l.Close()
		return nil
	}
	server := daemon.NewServer(handler(fill), maxScrapes)
	server.SetKeepAlivesEnabled(false)
	serve := func(ln net.Listener) { _ = server.Serve(ln) }
	if err := l.Move(network.TCP(address.String()), serve); err != nil {
		return fmt.Errorf("cannot serve metrics: %w; free the address or choose another", err)
	}
	return nil
}

func handler(fill func(*Page)) http.HandlerFunc {
	// Scrapes share the page that is being made. Otherwise slow fills would pile up for callers who have left.
	var pages singleflight.Group
	return func(w http.ResponseWriter, r *http.Request) {
		isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
		if r.URL.Path != "/metrics" || !isRead {
			http.Error(w, "there is only GET /metrics", http.StatusNotFound)
			return
		}
		page := daemon.Await(r.Context(), pages.DoChan("", func() (any, error) {
			var page Page
			page.Timeout, _ = time.ParseDuration(r.Header.Get("X-Prometheus-Scrape-Timeout-Seconds") + "s")
			fill(&page)
			return page.Bytes(), nil
		}))
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(page.Val.([]byte)) // the scraper reports a failure
	}
}
