package gate

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestEachFailureOfTheAgentHasItsResult(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*fixture)
		want  string
	}{
		"dead": {func(f *fixture) { _ = f.agent.server.Close() }, "502 agent-down"},
		"crashes": {func(f *fixture) {
			f.agent.answer(func(http.ResponseWriter, *http.Request) { _ = f.agent.server.Close() })
		}, "502 agent-down"},
		"hangs up and keeps listening": {func(f *fixture) {
			f.agent.answer(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		}, "503 gate-error"},
		"shows an expired certificate": {func(f *fixture) {
			f.agent.useTLS(f.ca.Agent(f.t, agentName, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }), f.ca)
		}, "502 agent-down"},
		"silent": {func(f *fixture) {
			rig.Edit(f.t, f.configFile, `"30s"`, `"300ms"`)
			f.agent.answer(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		}, "504 agent-timeout"},
		"refuses the gate":   {func(f *fixture) { f.agent.useTLS(f.agentCert, rig.NewCA(f.t)) }, "503 gate-error"},
		"is from another CA": {func(f *fixture) { f.agent.useTLS(rig.NewCA(f.t).Agent(f.t, agentName), f.ca) }, "503 gate-error"},
		"is no agent":        {func(f *fixture) { f.agent.useTLS(f.ca.Agent(f.t, "cli.global.nomad"), f.ca) }, "503 gate-error"},
		"never stops": {func(f *fixture) {
			f.agent.answer(func(w http.ResponseWriter, _ *http.Request) {
				for chunk, err := make([]byte, 1<<20), error(nil); err == nil; {
					_, err = w.Write(chunk)
				}
			})
		}, "503 gate-error"},
	} {
		t.Run(name, func(t *testing.T) {
			f := started(t)
			rig.Equal(t, f.health(f.identity), "200 agent")
			c.fault(f)
			f.sighup()
			rig.Equal(t, f.health(f.identity), c.want)
		})
	}
}

func TestARestartedAgentIsNotTakenForDead(t *testing.T) {
	f := started(t)
	rig.Equal(t, f.health(f.identity), "200 agent")
	rig.Must(t, f.agent.server.Close())
	f.agent.start(t)
	rig.Equal(t, f.health(f.identity), "200 agent")
}

func TestAnAgentThatHangsUpTwiceIsNotTakenForDead(t *testing.T) {
	f := started(t)
	f.agent.answer(func(w http.ResponseWriter, _ *http.Request) {
		if f.agent.conns.Load() <= 2 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusTooManyRequests)
	})
	rig.Equal(t, f.health(f.identity), "429 agent")
}

func TestConcurrentRequestsShareOneCallAndNothingIsCached(t *testing.T) {
	f := started(t)
	release := make(chan struct{})
	f.agent.answer(func(http.ResponseWriter, *http.Request) { <-release })
	var callers sync.WaitGroup
	start := time.Now()
	for range 20 {
		callers.Go(func() {
			if got := f.health(f.identity); got != "200 agent" {
				t.Error(got)
			}
		})
	}
	f.metric(`decisions_total{reason="allowed"} 20`)
	// A slow machine gets one more call for each period of sharing. The last caller may be counted and not yet waiting.
	close(release)
	most := 2 + int(time.Since(start)/shareFor)
	callers.Wait()
	calls := func() int { return strings.Count(f.agent.seen.String(), "GET ") }
	shared := calls()
	if shared > most {
		t.Fatalf("20 requests made %d calls", shared)
	}
	rig.Equal(t, f.health(f.identity), "200 agent")
	rig.Equal(t, calls(), shared+1)
}

func TestARequestThatHangsDoesNotHoldUpLaterCallers(t *testing.T) {
	f := started(t)
	release, requests := make(chan struct{}), atomic.Int32{}
	f.agent.answer(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			<-release
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	first := make(chan string)
	go func() { first <- f.health(f.identity) }()
	rig.Eventually(t, "the agent has the first request", f.agent.seen.Has("GET "))
	time.Sleep(shareFor)
	rig.Equal(t, f.health(f.identity), "200 agent")
	close(release)
	rig.Equal(t, <-first, "500 agent")
}

func TestAnAgentThatHoldsEveryRequestGetsAFixedNumber(t *testing.T) {
	f := started(t)
	release := make(chan struct{})
	f.agent.answer(func(http.ResponseWriter, *http.Request) { <-release })
	var callers sync.WaitGroup
	for i := range maxLanes + 2 {
		callers.Go(func() { f.health(f.identity) })
		rig.Eventually(t, "the agent has the request", func() error {
			if got := strings.Count(f.agent.seen.String(), "GET "); got < min(i+1, maxLanes) {
				return fmt.Errorf("it has %d", got)
			}
			return nil
		})
		time.Sleep(shareFor)
	}
	rig.Equal(t, strings.Count(f.agent.seen.String(), "GET "), maxLanes)
	close(release)
	callers.Wait()
}

func TestAKeptAliveConnectionDoesNotHideABrokenReload(t *testing.T) {
	f := started(t)
	rig.Equal(t, f.health(f.identity), "200 agent")
	f.agent.useTLS(rig.NewCA(t).Agent(t, agentName), f.ca)
	rig.Equal(t, f.health(f.identity), "200 agent")
	f.eventually(f.identity, "503 gate-error")
}

func TestAPausedAgentWakesToOneHandshake(t *testing.T) {
	f := newFixture(t)
	paused, err := net.Listen("tcp", rig.Addr(t)) // the kernel accepts, and nobody answers
	rig.Must(t, err)
	defer paused.Close()
	rig.Edit(t, f.configFile, f.agent.address, paused.Addr().String())
	rig.Edit(t, f.configFile, `"30s"`, `"1s"`)
	f.start()
	for range 2 {
		rig.Equal(t, f.health(f.identity), "504 agent-timeout")
	}
	conn, err := paused.Accept()
	rig.Must(t, err)
	secure := tls.Server(conn, f.agent.tls.Load())
	defer secure.Close()
	rig.Must(t, secure.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = io.WriteString(secure, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
	rig.Must(t, err)
	rig.Equal(t, f.health(f.identity), "200 agent")
}

func TestThePreviousCredentialServesUntilTheAgentTakesTheNewOne(t *testing.T) {
	f := started(t)
	rig.Equal(t, f.health(f.identity), "200 agent")
	old, next := f.ca, rig.NewCA(t)
	nextCert := next.Agent(t, agentName)
	rig.Write(t, f.caFile, rig.Read(t, old.CertFile)+rig.Read(t, next.CertFile))
	f.install(nextCert)
	f.sighup()
	f.ca = next // the gate now serves under it
	rig.Equal(t, f.health(f.identity), "200 agent")
	f.metric("upstream_previous_credential 1")
	rig.Contains(t, f.log.String(), "reload Nomad")

	f.agent.useTLS(nextCert, next)
	f.sighup()
	rig.Equal(t, f.health(f.identity), "200 agent")
	f.metric("upstream_previous_credential 0")

	f.agent.useTLS(f.agentCert, old) // only the previous one would work now, and it is gone
	f.sighup()
	rig.Equal(t, f.health(f.identity), "503 gate-error")
}
