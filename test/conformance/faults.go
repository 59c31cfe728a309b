package conformance

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A Remote is a kind of issuer that talks to a server.
type Remote struct {
	New func(address, caFile string) issuer.Issuer
	// Secret returns the credential in a request, given its body.
	Secret func(body []byte) string
	// Failure returns the body of an error reply, and Denied is the status for a bad credential.
	Failure func(message string) rig.Fields
	Denied  int
}

// ServeTLS starts a fake server, and returns its URL and the CA file that verifies it.
func ServeTLS(t testing.TB, handler http.Handler) (url, caFile string) {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return server.URL, rig.Write(t, filepath.Join(rig.Dir(t), "ca.pem"), pemfile.EncodeCertificates(server.Certificate()))
}

// An exchange is one request to a fake server, which repeats the secret wherever it can.
type exchange struct {
	http.ResponseWriter
	clientGone <-chan struct{}
	secret     string
}

func (e exchange) reply(status int, body string) {
	e.WriteHeader(status)
	fmt.Fprint(e, body)
}

func (e exchange) writeAndClose(text string) {
	if conn, _, err := http.NewResponseController(e.ResponseWriter).Hijack(); err == nil {
		defer conn.Close()
		fmt.Fprint(conn, text)
	}
}

type fault struct {
	name, want string
	answer     func(exchange)
}

func (r Remote) faults(t *testing.T) []fault {
	failure := func(status int, message string) func(exchange) {
		return func(e exchange) { e.reply(status, r.Failure(fmt.Sprintf(message, e.secret)).JSON(t)) }
	}
	return []fault{
		{"denied", "denied: bad credential [secret]", failure(r.Denied, "bad credential %s")},
		{"refused", "refused: two [2J lines [secret]", failure(http.StatusBadRequest, "two\n\x1b[2J\nlines %s")},
		{"a very long message", "xxx[secr..", failure(http.StatusBadRequest, strings.Repeat("x", 295)+"%s"+strings.Repeat("x", 5000))},
		{"failing", "failed with status 500: disk full [secret]", failure(http.StatusInternalServerError, "disk full %s")},
		{"rate-limited", "rate-limited; try again in 2m0s", func(e exchange) {
			e.Header().Set("Retry-After", "120")
			e.reply(http.StatusTooManyRequests, e.secret)
		}},
		{"silent", "no complete answer in time", func(e exchange) { <-e.clientGone }},
		{"silent halfway", "no complete answer in time", func(e exchange) {
			e.reply(http.StatusOK, "{")
			_ = http.NewResponseController(e.ResponseWriter).Flush()
			<-e.clientGone
		}},
		{"endless", "over the limit of 1 MiB", func(e exchange) {
			for err := error(nil); err == nil; {
				_, err = io.WriteString(e, strings.Repeat(e.secret, 100))
			}
		}},
		{"a login page", "(status 200) is not the JSON", func(e exchange) { e.reply(http.StatusOK, "<html>"+e.secret) }},
		{"a proxy's error page", "(status 502) is not the JSON", func(e exchange) { e.reply(http.StatusBadGateway, "<html>"+e.secret) }},
		{"other JSON", "the reply holds no", func(e exchange) { e.reply(http.StatusOK, "{}") }},
		{"not HTTP", "malformed HTTP", func(e exchange) { e.writeAndClose(e.secret + "\r\n\r\n") }},
		{"hanging up", "unreachable", func(e exchange) { e.writeAndClose("") }},
	}
}

// Faults has a fake server misbehave in ways that a real one cannot be made to.
// Each call must end without a deadline from the caller, and return a one-line
// error that names the fault and holds no secret.
func Faults(t *testing.T, r Remote) {
	// Most of the time is waiting, so they all run at once, however few the cores.
	var group sync.WaitGroup
	defer group.Wait()
	for _, f := range r.faults(t) {
		group.Go(func() { t.Run(f.name, func(t *testing.T) { r.testFault(t, f) }) })
	}
}

func (r Remote) testFault(t *testing.T, f fault) {
	var sent atomic.Value
	address, caFile := ServeTLS(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		secret := r.Secret(body)
		sent.Store(secret)
		f.answer(exchange{w, request.Context().Done(), secret})
	}))
	p := Profile(t, policy.Health)
	csr, _ := Request(t, p)
	ended := make(chan error, 1)
	go func() {
		_, err := r.New(address, caFile).Sign(t.Context(), csr, p)
		ended <- err
	}()
	select {
	case <-time.After(rig.Patience):
		t.Fatal("it is still waiting")
	case err := <-ended:
		rig.Fails(t, err, address, f.want)
		rig.Lacks(t, err.Error(), sent.Load().(string)[:5], "\n", "\x1b")
		rig.Equal(t, len(err.Error()) < 1000, true)
		wait, asked := errors.AsType[*issuer.RetryAfterError](err)
		rig.Equal(t, asked && wait.After == 2*time.Minute, f.name == "rate-limited")
	}
}
