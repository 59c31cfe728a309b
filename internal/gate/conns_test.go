package gate

import (
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/daemon"

	"github.com/healthcert/healthcert/test/rig"
)

func TestIdleStrangersDisplaceOnlyEachOther(t *testing.T) {
	f := started(t)
	checker := f.dial(f.identity)
	rig.Equal(t, summary(get(checker)), "200 agent")
	for range maxConns + 50 {
		conn, err := net.Dial("tcp", f.address)
		rig.Must(t, err)
		defer conn.Close()
	}
	rig.Equal(t, f.health(f.identity), "200 agent")
	rig.Equal(t, summary(get(checker)), "200 agent")
	page, err := f.metrics.Get("/metrics")
	rig.Must(t, err)
	rig.Lacks(t, page, "evicted_total 0\n")
}

func TestTheStalestAdmittedConnectionMakesRoom(t *testing.T) {
	f := started(t)
	open := func() *rig.RawConn {
		conn := f.dial(f.identity)
		rig.Equal(t, summary(get(conn)), "200 agent")
		return conn
	}
	busy, stale := open(), open()
	for range maxConns - 1 {
		rig.Equal(t, summary(get(busy)), "200 agent")
		open()
	}
	f.metric("connections_evicted_total 1")
	rig.Equal(t, isClosed(stale), true)
	rig.Equal(t, summary(get(busy)), "200 agent")
}

func TestASilentConnectionIsClosed(t *testing.T) {
	f := started(t)
	conn, err := net.Dial("tcp", f.address)
	rig.Must(t, err)
	defer conn.Close()
	rig.Equal(t, isClosed(conn), true)
}

func TestHeadersAreBounded(t *testing.T) {
	f := started(t)
	for size, want := range map[int]int{daemon.MaxHeader - 100: 200, daemon.MaxHeader: 431} {
		reply, err := f.dial(f.identity).Do(rig.RawRequest("GET", healthPath, strings.Repeat("x", size)))
		rig.Contains(t, summary(reply, err), strconv.Itoa(want))
	}
}

func TestAMalformedRequestIsCounted(t *testing.T) {
	f := started(t)
	rig.Equal(t, f.health(f.identity), "200 agent")
	reply, err := f.dial(f.identity).Do([]byte("nonsense\r\n\r\n"))
	rig.Must(t, err)
	rig.Equal(t, reply.Status, http.StatusBadRequest)
	f.metric(`decisions_total{reason="malformed"} 1`, `decisions_total{reason="allowed"} 1`, `decisions_total{reason="handshake"} 0`)
}
