package gate

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/gate/protocol"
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
	open := func() *protocol.Conn {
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
	for size, want := range map[int]int{protocol.MaxRequest - 100: 200, protocol.MaxRequest: 431} {
		reply, err := f.dial(f.identity).Do(protocol.Request("GET", "gate", healthPath, strings.Repeat("x", size)), 1<<20, deadline())
		rig.Contains(t, summary(reply, err), strconv.Itoa(want))
	}
}
