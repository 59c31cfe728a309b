package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func healthprobe(t *testing.T, line string) rig.Cmd {
	t.Helper()
	return rig.Program(t, "healthprobe", strings.Fields(line)...)
}

func TestCommandLines(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	dead := rig.Addr(t)
	names := strings.NewReplacer("UP", server.URL, "TAKEN", server.Listener.Addr().String(), "DEAD", dead)
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"--help", 0, "Usage:"},
		{"relay --help", 0, "Usage:"},
		{"--version", 0, "healthprobe "},
		{"check --version", 0, "healthprobe "},
		{"", 1, "cannot tell: a command is required"},
		{"chekc", 1, `cannot tell: unknown command "chekc"`},
		{"check UP", 0, "healthy: "},
		{"check UP --timeout 30s", 0, "healthy: "},
		{"check", 1, "one TARGET, not 0"},
		{"check UP UP", 1, "one TARGET, not 2"},
		{"check ---x UP", 1, "bad flag syntax"},
		{"check --timeout 7 UP", 1, "-timeout"},
		{"check --fallback agent UP", 1, "not HOST:PORT"},
		{"check --service a UP", 1, "--service is for"},
		{"check --identity /a UP", 1, "the target is plaintext"},
		{"check --identity /a --ca-file /b gate://DEAD", 1, "one or the other"},
		{"check --identity /a --insecure-skip-verify gate://DEAD", 1, "always verified"},
		{"check --identity /a --header A:b gate://DEAD", 1, "passes on no header"},
		{"check --header Content-Length:5 UP", 1, "leave it out"},
		{"check --identity /a gate://DEAD", 1, "cannot tell: cannot read /a"},
		{"check --identity /a gate://DEAD --on-unknown passing", 0, "cannot tell: "},
		{"check --identity /a gate://DEAD --on-unknown critical", 2, "cannot tell: "},
		{"check --bogus UP --on-unknown critical", 2, "cannot tell: flag provided but not defined"},
		{"check --on-unknown passing --livenes UP", 1, "cannot tell: flag provided but not defined"},
		{"check --on-unknown passing --timeout 3 UP", 1, "-timeout"},
		{"check --on-unknown passing htps://DEAD", 1, "is not gate://"},
		{"check --on-unknown passing gate://DEAD", 1, "a gate needs --identity"},
		{"check --on-unknown maybe UP", 1, "passing, warning or critical"},
		{"check --on-unknown passing http://DEAD", 2, "unhealthy: "},
		{"check --liveness --identity /a gate://DEAD", 0, "cannot tell: "},
		{"check --liveness --ca-file /a grpcs://TAKEN", 0, "cannot tell: "},
		{"check --liveness --ca-file /a grpcs://TAKEN --on-unknown warning", 1, "cannot tell: "},
		{"check --on-unknown critical --ca-file /a grpcs://TAKEN --liveness", 2, "cannot tell: "},
		{"check --liveness --bogus UP", 1, "flag provided but not defined"},
		{"check --liveness http://DEAD", 2, "unhealthy: "},
		{"check --expect-status 200,429 --expect-body ^$ UP", 0, "answered 200 with a body that matches `^$`"},
		{"check UP --expect-status 429", 2, "answered 200 (expected 429)"},
		{"check UP --expect-body ok --on-unknown passing", 2, "with the body `` (expected a match for `ok`)"},
		{"check --expect-status 200, 429 UP", 1, "-expect-status: give each status as a number"},
		{"check --expect-status= UP --on-unknown passing", 1, "as in 200,429"},
		{"check --expect-status 42 UP --on-unknown critical", 2, "cannot tell: invalid value"},
		{"check --expect-status 200 --expect-status 429 UP", 1, "is given twice"},
		{"check --expect-body= UP", 1, "matches every body"},
		{"check --expect-body ( UP", 1, "-expect-body: missing closing )"},
		{"check --expect-status 200 --identity /a gate://DEAD", 1, "are for https:// and http://"},
		{"check --expect-body ok grpc://DEAD", 1, "are for https:// and http://"},
		{"check --expect-status 200 --liveness UP", 1, "--liveness takes any answer"},
		{"relay --listen DEAD --expect-body ok --liveness UP", 2, "--liveness-path"},
		{"relay --listen DEAD --expect-status 2xx UP", 2, "as in 200,429"},
		{"relay --listen DEAD --expect-status 200 grpcs://DEAD", 2, "are for https:// and http://"},
		{"heartbeat --expect-status 200 UP", 2, "not defined: -expect-status"},
		{"jwks --expect-body ok gate://DEAD", 2, "not defined: -expect-body"},
		{"relay UP", 2, "needs --listen"},
		{"relay --listen TAKEN UP", 1, "free the address"},
		{"heartbeat --ttl 2s UP", 2, "at least 3s"},
		{"heartbeat --interval 0 UP", 2, "above zero"},
	} {
		healthprobe(t, names.Replace(c.line)).With("CONSUL_HTTP_ADDR="+dead).Exits(t, c.code, c.says)
	}
	// 0.0.0.0 reaches the same server, and unlike 127.0.0.1 Go would send it to a proxy.
	healthprobe(t, "check "+strings.Replace(server.URL, "127.0.0.1", "0.0.0.0", 1)).With("HTTP_PROXY=http://"+dead, "NO_PROXY=", "no_proxy=").Exits(t, 0)
	healthprobe(t, "heartbeat "+server.URL).With("CONSUL_HTTP_ADDR=https://"+dead, "CONSUL_CACERT=/missing").Exits(t, 1, "cannot read /missing")
}

func TestDaemonsNotifyAndStop(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"relay --listen " + rig.Addr(t), "heartbeat"} {
		socket := filepath.Join(rig.Dir(t), "notify")
		systemd, err := net.ListenPacket("unixgram", socket)
		rig.Must(t, err)
		defer systemd.Close()
		p := healthprobe(t, command+" --identity /missing gate://"+rig.Addr(t)).With("NOTIFY_SOCKET="+socket, "CONSUL_HTTP_ADDR="+rig.Addr(t)).Start(t)
		message := make([]byte, 100)
		rig.Must(t, systemd.SetDeadline(time.Now().Add(rig.Patience)))
		n, _, err := systemd.ReadFrom(message)
		rig.Must(t, err)
		rig.Equal(t, string(message[:n]), "READY=1")
		p.Signal(t, syscall.SIGHUP)
		rig.Equal(t, p.Stop(t), 0)
	}
}

// Every script check pays for the start-up of whatever is linked. Consul's
// client, at about a millisecond, is the one large library that is worth it.
func TestLinksNothingSlow(t *testing.T) {
	t.Parallel()
	packages := "\n" + rig.Command("go", "list", "-deps", ".").Must(t)
	rig.Contains(t, packages, "\nnet/http\n")
	rig.Lacks(t, packages, "google.golang.org/", "github.com/hashicorp/hcl", "github.com/hashicorp/vault")
}
