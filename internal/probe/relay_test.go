package probe_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

// startRelay relays a handler's status until stop, which returns once Serve has.
func startRelay(
	t *testing.T, target http.HandlerFunc, headerFile string, onUnknown probe.OnUnknown,
) (address string, stop func() error) {
	t.Helper()
	upstream := httptest.NewServer(target)
	t.Cleanup(upstream.Close)
	parsed, err := probe.ParseTarget(upstream.URL + "/fixed")
	rig.Must(t, err)
	return startRelayOf(t, probe.Checker{Target: parsed, Timeout: rig.Patience, HeaderFile: headerFile}, onUnknown)
}

func startRelayOf(t *testing.T, check probe.Checker, onUnknown probe.OnUnknown) (address string, stop func() error) {
	t.Helper()
	ln, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	r := probe.NewRelay(check, onUnknown, "/live", slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- r.Serve(ctx, ln) }()
	return ln.Addr().String(), func() error {
		cancel()
		return <-ended
	}
}

func askRelay(t *testing.T, address, method, path string) string {
	response, err := rig.Client{Base: "http://" + address, Header: http.Header{"X-Nomad-Token": {"t"}}}.Do(method, path, "")
	if err != nil {
		t.Error(err)
	}
	return fmt.Sprint(response.Status, " ", response.Body)
}

func TestRelayCallerChoosesNothingAndLearnsOnlyTheStatus(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 10)
	address, _ := startRelay(t, func(w http.ResponseWriter, r *http.Request) {
		seen <- fmt.Sprint(r.Method, " ", r.RequestURI, " ", r.Header)
		http.Error(w, "an internal detail", http.StatusInternalServerError)
	}, "", probe.OnUnknown{})
	for method, want := range map[string]string{http.MethodGet: "503 unhealthy\n", http.MethodOptions: "503 unhealthy\n", http.MethodHead: "503 "} {
		rig.Equal(t, askRelay(t, address, method, "/v1/jobs?x=1"), want)
		rig.Equal(t, <-seen, "GET /fixed map[User-Agent:[healthprobe]]")
	}
	rig.Contains(t, askRelay(t, address, http.MethodPost, "/"), "405")
	rig.Equal(t, len(seen), 0)

	// "OPTIONS *", from a caller that then closes its sending half.
	rig.Eventually(t, "the relay answers", func() error {
		conn, err := net.Dial("tcp", address)
		rig.Must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "OPTIONS * HTTP/1.0\r\n\r\n")
		rig.Must(t, conn.(*net.TCPConn).CloseWrite())
		line, err := bufio.NewReader(conn).ReadString('\n')
		if err == nil {
			rig.Contains(t, line, "503")
		}
		return err
	})
}

func TestRelayOnlyTheLivenessPathTakesAnyAnswer(t *testing.T) {
	t.Parallel()
	fail := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }
	address, _ := startRelay(t, fail, "", probe.OnUnknown{})
	for path, want := range map[string]string{"/live": "200 healthy\n", "/live?x": "200 healthy\n", "/": "503 unhealthy\n", "/live/": "503 unhealthy\n"} {
		rig.Equal(t, askRelay(t, address, http.MethodGet, path), want)
	}
}

func TestRelayOnUnknown(t *testing.T) {
	t.Parallel()
	for onUnknown, want := range map[probe.Outcome]string{probe.Healthy: "200", probe.Unknown: "429", probe.Unhealthy: "503"} {
		choice := probe.OnUnknown{Chosen: onUnknown, IsChosen: true}
		address, _ := startRelay(t, func(http.ResponseWriter, *http.Request) {}, "/missing", choice)
		for _, path := range []string{"/", "/live"} {
			rig.Equal(t, askRelay(t, address, http.MethodGet, path), want+" cannot tell\n")
		}
	}
	address, _ := startRelay(t, func(http.ResponseWriter, *http.Request) {}, "/missing", probe.OnUnknown{})
	rig.Equal(t, askRelay(t, address, http.MethodGet, "/"), "429 cannot tell\n")
	rig.Equal(t, askRelay(t, address, http.MethodGet, "/live"), "200 cannot tell\n")
}

func TestRelayTargetSeesOneRequestAtATime(t *testing.T) {
	t.Parallel()
	var busy atomic.Bool
	address, _ := startRelay(t, func(w http.ResponseWriter, _ *http.Request) {
		if busy.Swap(true) {
			w.WriteHeader(http.StatusConflict)
		}
		time.Sleep(20 * time.Millisecond)
		busy.Store(false)
	}, "", probe.OnUnknown{})
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			if got := askRelay(t, address, http.MethodGet, "/"); got != "200 healthy\n" {
				t.Error(got)
			}
		})
	}
	callers.Wait()
}

func TestRelayStopFinishesTheCheckUnderWay(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan bool), make(chan bool)
	address, stop := startRelay(t, func(http.ResponseWriter, *http.Request) {
		close(arrived)
		<-release
	}, "", probe.OnUnknown{})
	answer, stopped := make(chan string), make(chan error)
	go func() { answer <- askRelay(t, address, http.MethodGet, "/") }()
	<-arrived
	go func() { stopped <- stop() }()
	rig.Eventually(t, "the listener closes", func() error {
		if rig.Listening(address)() == nil {
			return errors.New("still open")
		}
		return nil
	})
	close(release)
	rig.Equal(t, <-answer, "200 healthy\n")
	rig.Must(t, <-stopped)
}
