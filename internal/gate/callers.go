package gate

import (
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// smallAnswer is the size up to which an answer is not counted. maxConns of them fit in maxHeld.
	smallAnswer = 64 << 10
	// maxHeld bounds the large answers that are on their way to callers.
	maxHeld = maxBody
	// fairTime is how long a caller has to read a large answer before another may displace it.
	fairTime = 2 * time.Second
	// recheckInterval is the pause between two checks for room, or for the last caller to finish.
	recheckInterval = 20 * time.Millisecond
)

// callers bounds the memory that admitted clients can tie up by not reading their answers, or by hanging up.
type callers struct {
	// waiting counts the callers for whom the agent is being asked, and departed those of them that have hung up.
	waiting, departed atomic.Int64

	mu sync.Mutex
	// held has the large answers that are being sent. Callers may share an answer,
	// so the key is the address of its body.
	held map[*byte]*heldAnswer
}

type heldAnswer struct {
	size    int
	since   time.Time
	readers map[net.Conn]bool
}

// askAgent answers a request with what the agent says about target.
func (g *Gate) askAgent(w http.ResponseWriter, r *http.Request, target string) {
	a := g.callers.await(r, g.upstream.ask(target))
	if len(a.body) > smallAnswer {
		conn := r.Context().Value(connKey{}).(*tls.Conn).NetConn()
		release := g.callers.hold(a, conn)
		defer release()
	}
	a.send(w)
}

func (c *callers) await(r *http.Request, answered <-chan singleflight.Result) answer {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	select {
	case shared := <-answered:
		return shared.Val.(answer)
	case <-r.Context().Done():
	}
	// The caller may have closed only its sending half, so it still gets an answer. But it may be
	// gone, and then no limit on connections counts it. So such callers have a limit of their own.
	defer c.departed.Add(-1)
	if c.departed.Add(1) > maxConns {
		panic(http.ErrAbortHandler)
	}
	return (<-answered).Val.(answer)
}

// hold counts an answer until each of its callers has called release.
func (c *callers) hold(a answer, conn net.Conn) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := &a.body[0]
	if c.held[key] == nil {
		c.held[key] = &heldAnswer{size: len(a.body), since: time.Now(), readers: map[net.Conn]bool{}}
	}
	h := c.held[key]
	h.readers[conn] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(h.readers, conn)
		if len(h.readers) == 0 && c.held[key] == h {
			delete(c.held, key)
		}
	}
}

// makeRoom returns once an answer of that size fits, which is after fairTime at the latest.
// It adds the callers that it cuts off to evicted.
func (c *callers) makeRoom(size int, evicted *atomic.Uint64) {
	for size > smallAnswer && !c.tryToFit(size, evicted) {
		time.Sleep(recheckInterval)
	}
}

func (c *callers) tryToFit(size int, evicted *atomic.Uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.held {
		size += h.size
	}
	oldestFirst := func(a, b *byte) int { return c.held[a].since.Compare(c.held[b].since) }
	for _, key := range slices.SortedFunc(maps.Keys(c.held), oldestFirst) {
		oldest := c.held[key]
		if size <= maxHeld || time.Since(oldest.since) < fairTime {
			break
		}
		for conn := range oldest.readers {
			if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0) // or the kernel would keep what is unsent
			}
			_ = conn.Close()
			evicted.Add(1)
		}
		size -= oldest.size
		delete(c.held, key)
	}
	return size <= maxHeld
}

// finish returns once no caller waits for the agent, and the last has had a second to read its answer.
func (c *callers) finish() {
	for c.waiting.Load() > 0 {
		time.Sleep(recheckInterval)
	}
	time.Sleep(time.Second)
}
