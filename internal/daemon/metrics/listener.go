package metrics

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
)

const (
	maxScrapes    = 16
	scrapeTimeout = 5 * time.Second
)

// A Listener serves GET /metrics on an address that can change. The zero value serves nothing.
type Listener struct {
	address  string
	listener net.Listener
}

// Set moves the listener to address, or stops it for "". If the new address
// cannot be bound, the old one stays.
func (l *Listener) Set(address string, fill func(*Page)) error {
	if address == l.address {
		return nil
	}
	var ln net.Listener
	if address != "" {
		var err error
		if ln, err = net.Listen("tcp", address); err != nil {
			return fmt.Errorf("metrics_listen: %w; free the address or choose another", err)
		}
		slots := make(chan struct{}, maxScrapes)
		go protocol.Accept(ln, func(conn net.Conn) { scrape(conn, slots, fill) }, func(error) {}) // the scraper reports it
	}
	l.Close()
	l.address, l.listener = address, ln
	return nil
}

// Close stops serving.
func (l *Listener) Close() {
	if l.listener != nil {
		_ = l.listener.Close()
	}
	*l = Listener{}
}

// scrape answers one request, or none if every slot is taken: a crowd here must
// not use up the files that the program's real work needs.
func scrape(raw net.Conn, slots chan struct{}, fill func(*Page)) {
	defer raw.Close()
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	default:
		return
	}
	conn := protocol.NewConn(raw)
	call, err := conn.ReadCall(time.Now().Add(scrapeTimeout), scrapeTimeout)
	if err != nil {
		return
	}
	answer := protocol.Text("", http.StatusNotFound, "there is only GET /metrics")
	if path, _, _ := strings.Cut(call.Target, "?"); path == "/metrics" && (call.Method == http.MethodGet || call.Method == http.MethodHead) {
		var page Page
		fill(&page)
		answer = protocol.Answer{Status: http.StatusOK, ContentType: "text/plain; version=0.0.4; charset=utf-8", Body: page.Bytes()}
	}
	call.Last = true
	_ = conn.Answer(call, answer, time.Now().Add(scrapeTimeout)) // the scraper reports it
}
