package renewal_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/test/rig"
)

func TestService(t *testing.T) {
	t.Parallel()
	address := rig.Addr(t)
	n := bareNode(t, fmt.Sprintf(`
identity "hangs" {
  on_renew         = ["sleep", "600"]
  on_renew_timeout = "10m"
}
identity "fails" { dir = "ca.pem/below-a-file" }
identity "quick" { ttl = "5s" }
renew {
  metrics_listen   = %q
  metrics_textfile = "healthcert.prom"
}
`, address))
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(n.Dir, "notify")})
	rig.Must(t, err)
	defer socket.Close()
	var systemd rig.Buffer
	go func() { _, _ = io.Copy(&systemd, socket) }()

	renewer := n.Healthcert(t, "renew").With("NOTIFY_SOCKET="+socket.LocalAddr().String(), "WATCHDOG_USEC=300000").Start(t)
	renewer.Await(t, "ready, then the watchdog", systemd.Has("READY=1WATCHDOG=1WATCHDOG=1"))
	rig.Eventually(t, "one identity renews while others are stuck", func() error {
		return atLeast("certificates", strings.Count(renewer.Log(), "msg=issued identity=quick"), 2)
	})
	metrics := rig.Client{Base: "http://" + address}
	rig.Eventually(t, "metrics", metrics.Answers("/metrics", `healthcert_identity_valid{identity="consul"} 1`,
		`healthcert_identity_valid{identity="fails"} 0`, `healthcert_failing{identity="fails"} 1`, `healthcert_hook_pending{identity="hangs"} 1`))
	rig.Eventually(t, "the textfile", rig.Command("grep", "healthcert_failures_total", filepath.Join(n.Dir, "healthcert.prom")).ExitsWith(t, 0))

	good, serial := rig.Read(t, n.Config), mustBeValid(t, n)
	rig.Write(t, n.Config, good+"oops = 1\n")
	renewer.Signal(t, syscall.SIGHUP)
	renewer.Await(t, "a broken config is reported", renewer.Logged("still renewing with the last good config"))
	awaitIssued(t, renewer, issuedCount(renewer)+1)
	rig.Write(t, n.Config, good+`identity "added" {}`)
	renewer.Await(t, "a new identity is issued, with no signal", metrics.Answers("/metrics", `healthcert_identity_valid{identity="added"} 1`))
	rig.Equal(t, mustBeValid(t, n), serial)

	rig.Must(t, os.Truncate(filepath.Join(n.Identity, "key.pem"), 0))
	renewer.Await(t, "damage is repaired", metrics.Answers("/metrics", `healthcert_identity_valid{identity="consul"} 1`))
	rig.Equal(t, renewer.Stop(t), 0)
	rig.Eventually(t, "stopping", systemd.Has("STOPPING=1"))
}

// A file size limit of zero fails each write to a file, as a full disk does.
func TestTheStateFileShowsAServiceThatHasNoRoomToWrite(t *testing.T) {
	t.Parallel()
	n := bareNode(t, "")
	n.Healthcert(t, "issue").Must(t)
	state := func() renewer.State {
		s, err := renewer.ReadState(n.StateDir)
		rig.Must(t, err)
		return s
	}
	limited := append([]string{"sh", "-c", `ulimit -f 0 && exec "$@"`, "sh"}, n.Healthcert(t, "renew").Args...)
	service := rig.Command(limited...).Start(t)
	service.Await(t, "it warns", service.Logged("cannot write the state file"))
	first := state()
	rig.Equal(t, first.Found, false)
	rig.Equal(t, time.Since(first.LastActive) < time.Minute, true)
	service.Await(t, "the time advances", func() error {
		return atLeast("seconds", int(state().LastActive.Sub(first.LastActive).Seconds()), 1)
	})
	service.Kill()
	rig.Equal(t, state().LastActive.IsZero(), true)
}

func TestMetricsAndAlerts(t *testing.T) {
	t.Parallel()
	promtool, rules := rig.Peer(t, "promtool"), filepath.Join(rig.Root(), "deploy", "prometheus", "alerts.yml")
	rig.Command(promtool, "check", "rules", rules).Must(t)
	rig.Command(promtool, "test", "rules", "testdata/alerts_test.yml").Must(t)

	n, gateMetrics := rig.StartNode(t, rig.NomadOptions{}), rig.Client{Base: "http://" + rig.Addr(t)}
	rig.Edit(t, n.Config, "gate {", fmt.Sprintf("renew { metrics_textfile = \"out.prom\" }\ngate {\nmetrics_listen = %q", strings.TrimPrefix(gateMetrics.Base, "http://")))
	list := filepath.Join(n.Dir, "fleet.crl")
	n.Healthcert(t, "revoke", "--ca-cert", n.Nomad.CA.CertFile, "--ca-key", n.Nomad.CA.KeyFile, "--crl", list, "--new", "--serial", "01").Must(t)
	n.Bootstrap(t, "--crl", list).Must(t)
	n.Healthcert(t, "renew", "--once").Must(t)
	n.Probe(t).Must(t)
	rig.Eventually(t, "the gate's metrics", gateMetrics.Answers("/metrics",
		`healthgate_decisions_total{reason="allowed"} 1`, `healthgate_upstream_duration_seconds_bucket{le="+Inf"} 1`))
	page, err := gateMetrics.Get("/metrics")
	rig.Must(t, err)
	page += rig.Read(t, filepath.Join(n.Dir, "out.prom"))

	serving := rig.NewCA(t).Agent(t, "localhost")
	publisher := []string{
		"jwks", "--listen", rig.Addr(t), "--tls-cert-file", serving.CertFile, "--tls-key-file", serving.KeyFile,
	}
	for _, command := range [][]string{{"heartbeat", "--fail-safe", "--node", "a"}, publisher} {
		listen := rig.Addr(t)
		daemon := rig.Program(t, "healthprobe", append(command, "--identity", n.Identity, "--metrics-listen", listen, "gate://"+n.GateAddress)...).With("CONSUL_HTTP_ADDR=" + rig.Addr(t)).Start(t)
		daemon.Await(t, "it serves metrics", rig.Listening(listen))
		own, err := rig.Client{Base: "http://" + listen}.Get("/metrics")
		rig.Must(t, err)
		page += own
	}
	exporter := rig.Addr(t)
	rig.Program(t, "healthcert", "fleet", "--listen", exporter).With("CONSUL_HTTP_ADDR="+rig.Addr(t)).Start(t).Await(t, "it serves metrics", rig.Listening(exporter))
	fleet, err := rig.Client{Base: "http://" + exporter}.Get("/metrics")
	rig.Must(t, err)
	page += fleet
	rig.Cmd{Args: []string{promtool, "check", "metrics"}, Stdin: page}.Must(t)

	for _, name := range regexp.MustCompile(`health(cert|gate|probe)_\w+`).FindAllString(rig.Read(t, rules), -1) {
		rig.Contains(t, page, "# TYPE "+name+" ")
	}
	docs := rig.Read(t, filepath.Join(rig.Root(), "docs", "monitoring.md"))
	for _, match := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(page, -1) {
		rig.Contains(t, docs, "`"+match[1]+"`")
	}
}
