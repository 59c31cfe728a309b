package probe_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

const bodyLimit = 64 << 10

// expecting returns a check of a new server, with the values of the two flags. An empty one is not given.
func expecting(t *testing.T, statuses, pattern string, handler http.HandlerFunc) probe.Checker {
	t.Helper()
	check := checker(t, "http://"+serve(t, nil, handler), probe.Credentials{})
	var err error
	if statuses != "" {
		check.Expect.Statuses, err = probe.ParseStatuses(statuses)
		rig.Must(t, err)
	}
	if pattern != "" {
		check.Expect.Body, err = probe.ParseBodyPattern(pattern)
		rig.Must(t, err)
	}
	rig.Must(t, check.Validate())
	return check
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// after sends a status and the start of a body, and leaves the rest to a handler.
func after(status int, start string, rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer(status, start)(w, r)
		_ = http.NewResponseController(w).Flush()
		rest(w, r)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func TestExpectedAnswers(t *testing.T) {
	t.Parallel()
	const healthy, unhealthy = probe.Healthy, probe.Unhealthy
	filler := func(n int) string { return strings.Repeat("x", n) }
	slowly := func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(300 * time.Millisecond) // longer than a check waits for a body that it does not need
		fmt.Fprint(w, "k")
	}
	for name, c := range map[string]struct {
		statuses, pattern string
		server            http.HandlerFunc
		want              probe.Outcome
		cause             string
	}{
		"a listed failure":       {"200,429", "", answer(429, ""), healthy, "answered 429"},
		"a listed 408":           {"408", "", answer(408, ""), healthy, "answered 408"},
		"an unlisted success":    {"200,429", "", answer(204, ""), unhealthy, "answered 204 (expected 200 or 429)"},
		"an unlisted failure":    {"200", "", answer(503, "sealed\n"), unhealthy, "answered 503 (expected 200) sealed"},
		"a listed redirect":      {"302", "", answer(302, ""), healthy, "answered 302"},
		"an unlisted redirect":   {"200", "", answer(302, ""), unhealthy, "(expected 200), a redirect to /elsewhere"},
		"a status needs no body": {"429", "", after(429, "", hang), healthy, "answered 429"},

		"a match":                 {"", "o+k", answer(200, "all ok here"), healthy, "with a body that matches `o+k`"},
		"no match":                {"", ":[0-9]+", answer(200, `""`), unhealthy, "with the body `\"\"` (expected a match for `:[0-9]+`)"},
		"another case":            {"", "ok", answer(200, "OK"), unhealthy, "`OK`"},
		"a match with a failure":  {"", "ok", answer(500, "ok"), unhealthy, "answered 500 (expected 2xx) ok"},
		"a match with a redirect": {"", "ok", answer(302, "ok"), unhealthy, "not followed"},
		"both hold":               {"429", "standby", answer(429, "standby"), healthy, "answered 429 with a body"},
		"only the status holds":   {"429", "standby", answer(429, "slow down"), unhealthy, "`slow down`"},
		"only the body holds":     {"429", "standby", answer(200, "standby"), unhealthy, "(expected 429)"},
		"no body":                 {"", ".", answer(204, ""), unhealthy, "with the body ``"},
		"no body, as expected":    {"", "^$", answer(204, ""), healthy, "answered 204"},

		"a last line break":      {"", "^ok$", answer(200, "ok\n"), healthy, ""},
		"a last CRLF":            {"", "^ok$", answer(200, "ok\r\n"), healthy, ""},
		"a line break asked for": {"", `^ok\n$`, answer(200, "ok\n"), healthy, ""},
		"a second line":          {"", "^ok$", answer(200, "ok\nfailed\n"), unhealthy, `"ok\nfailed\n"`},
		"any line":               {"", "(?m)^ok$", answer(200, "db\nok\nmore"), healthy, ""},
		"not UTF-8":              {"", "^caf. ok", answer(200, "caf\xe9 ok"), healthy, ""},
		"not UTF-8, no match":    {"", "ok", answer(200, "\xff\x1b[31m"), unhealthy, `"\xff\x1b[31m"`},
		"not UTF-8, a failure":   {"200", "", answer(500, "caf\xe9"), unhealthy, "caf\ufffd"},

		"at the limit":            {"", "ok$", answer(200, filler(bodyLimit-2)+"ok"), healthy, ""},
		"long, an early match":    {"", "^ok.*", answer(200, "ok"+filler(1<<20)), healthy, ""},
		"long, an open quotation": {"", `\Qo(k`, answer(200, "o(k"+filler(1<<20)), healthy, ""},
		"long, the last match":    {"", "no|ok", answer(200, filler(bodyLimit-2)+"ok"+filler(9)), healthy, ""},
		"long, a late match":      {"", "ok", answer(200, filler(bodyLimit-1)+"ok"), unhealthy, "only 64 KiB are searched"},
		"long, a false end":       {"", "^x+$", answer(200, filler(1<<20)+"failed"), unhealthy, "only 64 KiB are searched"},

		"slow":                      {"", "^ok$", after(200, "o", slowly), healthy, ""},
		"cut off":                   {"", "ok", after(200, "ok", hangUp), unhealthy, "was cut off (unexpected EOF): `ok`"},
		"a failure needs no ending": {"", "ok", after(503, "", hang), unhealthy, "answered 503"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check := expecting(t, c.statuses, c.pattern, c.server)
			result := check.Check()
			expect(t, result, c.want, c.cause)
			rig.Equal(t, utf8.ValidString(result.Cause), true)
			rig.Equal(t, len(result.Cause) < 400, true)
		})
	}
}

func TestAnExpectedBodyMustEndInTime(t *testing.T) {
	t.Parallel()
	check := expecting(t, "", "ok", after(200, "ok", hang))
	check.Timeout = 200 * time.Millisecond
	rig.Eventually(t, "the header comes in time, and the body does not", func() error {
		result := check.Check()
		if result.Outcome == probe.Healthy {
			t.Fatal(result)
		}
		if result.Outcome != probe.Unhealthy || !strings.Contains(result.Cause, "did not end within 200ms: `ok`") {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}

func TestExpectationsAreParsed(t *testing.T) {
	t.Parallel()
	statuses, err := probe.ParseStatuses(" 200 ,\t599, 200 ")
	rig.Must(t, err)
	rig.Equal(t, statuses.String(), "200 or 599")
	for _, list := range []string{"", " ", ",", "200,", "200,,429", "200 429", "2xx", "200-299", "ok", "+200", "0200"} {
		_, err := probe.ParseStatuses(list)
		rig.Fails(t, err, "with commas between them, as in 200,429")
	}
	for _, list := range []string{"0", "-200", "100", "199", "200,600", "2000"} {
		_, err := probe.ParseStatuses(list)
		rig.Fails(t, err, "use 200 to 599")
	}
	for text, want := range map[string]string{
		"": "matches every body", "a\n(": "missing closing )", "*": "missing argument", "(?!down)": "unsupported", "\xff": "UTF-8",
	} {
		_, err := probe.ParseBodyPattern(text)
		rig.Fails(t, err, want)
		rig.Lacks(t, err.Error(), "\n")
	}
}

func TestRelayExpectsOnEveryPathButLiveness(t *testing.T) {
	t.Parallel()
	var server atomic.Value
	check := expecting(t, "200,429", "leader", func(w http.ResponseWriter, r *http.Request) {
		server.Load().(http.HandlerFunc)(w, r)
	})
	address, _ := startRelayOf(t, check, probe.OnUnknown{})
	for _, c := range []struct {
		server http.HandlerFunc
		want   string
	}{
		{answer(429, "the leader is elsewhere"), "200 healthy\n"},
		{answer(200, "an internal detail"), "503 unhealthy\n"},
		{answer(503, "leader"), "503 unhealthy\n"},
		{after(200, "leader", hangUp), "503 unhealthy\n"},
		{answer(200, "leader"), "200 healthy\n"},
	} {
		server.Store(c.server)
		rig.Equal(t, askRelay(t, address, http.MethodGet, "/"), c.want)
		rig.Equal(t, askRelay(t, address, http.MethodHead, "/"), c.want[:len("200 ")])
		rig.Equal(t, askRelay(t, address, http.MethodGet, "/live"), "200 healthy\n")
	}
}
