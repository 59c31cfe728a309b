package render_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

const awkward = `a b 'c' "$HOME" ` + "`d`" + ` %n #é: [e]`

// node returns an Input whose identity has real files, in a directory whose name needs quoting.
func node(t *testing.T, agent string) render.Input {
	t.Helper()
	c, err := config.Parse("/etc/healthcert/healthcert.hcl", fmt.Appendf(nil, `
node = "node-1"
agent {
  ca_file   = "ca.pem"
  cert_file = "cert.pem"
  key_file  = "key.pem"
  %s
}
identity "consul" {}
`, agent))
	rig.Must(t, err)
	n := render.Input{Config: c, Identity: c.Identities[0]}
	n.Agent.Client, n.Identity.Dir = true, filepath.Join(t.TempDir(), awkward)
	cert := rig.NewCA(t).Agent(t, "a")
	certPEM, keyPEM := rig.Read(t, cert.CertFile), rig.Read(t, cert.KeyFile)
	for name, text := range map[string]string{"ca.pem": certPEM, "cert.pem": certPEM, "key.pem": keyPEM, "combined.pem": certPEM + keyPEM} {
		rig.Write(t, filepath.Join(n.Identity.Dir, name), text)
	}
	return n
}

func TestEachProgramAcceptsItsConfig(t *testing.T) {
	t.Parallel()
	for kind, command := range map[render.Kind]string{
		render.HAProxy:    "haproxy -c -f DIR/frontend -f FILE",
		render.Blackbox:   "prometheus-blackbox-exporter --config.check --config.file FILE",
		render.Prometheus: "promtool check config FILE",
	} {
		for _, gates := range [][]string{nil, {"10.0.0.1:4649", "10.0.0.2:4649", "[fd00::1]:4649"}} {
			n, dir := node(t, "address = \"10.0.0.9:4646\"\ntimeout = \"20500ms\""), rig.Dir(t)
			n.Gates = gates
			rendered, err := kind.Render(n)
			rig.Must(t, err)
			text := string(rendered)
			rig.Contains(t, text, "client.global.nomad")
			rig.Equal(t, strings.Contains(text, "[fd00::1]:"), gates != nil)
			rig.Write(t, filepath.Join(dir, "frontend"), "frontend in\n  mode tcp\n  timeout client 1m\n  bind 127.0.0.1:1\n  default_backend nomad-clients\n")
			args := strings.Fields(strings.NewReplacer("DIR", dir, "FILE", rig.Write(t, filepath.Join(dir, "config"), text)).Replace(command))
			args[0] = rig.Peer(t, args[0])
			rig.Lacks(t, rig.Command(args...).Exits(t, 0).Output(), "WARNING")
		}
	}
}

// The test reads the file with a shell, which unquotes it as systemd does.
func TestEnvFileQuotesPathsAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	n := node(t, `timeout = "30s"`)
	n.ConsulTokenFile = "/etc/" + awkward
	n.Agent.Consul.Access = consul.Options{Address: "127.0.0.1:8501", TLS: true, Token: "hunter2", TokenFile: "/hunter2", Auth: "me:hunter2"}
	rendered, err := render.Consul.Render(n)
	rig.Must(t, err)
	text := string(rendered)
	rig.Lacks(t, text, "hunter2")
	words := rig.Command("sh", "-c", text+`eval "set -- $HEALTHPROBE_ARGS"; printf '%s|' "$@" "$CONSUL_HTTP_TOKEN_FILE" "$CONSUL_HTTP_ADDR" "$CONSUL_HTTP_SSL"`).Must(t)
	rig.Equal(t, words, "--node|node-1|--identity|"+n.Identity.Dir+"|--fallback|127.0.0.1:4646|--timeout|31s|gate://127.0.0.1:4649?type=client|"+
		n.ConsulTokenFile+"|127.0.0.1:8501|true|")

	for _, dir := range []string{`/a\b`, "/a\nb", "/a\xff"} {
		n.Identity.Dir = dir
		_, err := render.Consul.Render(n)
		rig.Fails(t, err, "cannot go in heartbeat.env")
	}
}

func TestCompareSeesSettingsAndNotTheirForm(t *testing.T) {
	const want = "# New words.\nHEALTHPROBE_ARGS=\"--node a --fallback b:1 gate://c:2\"\nCONSUL_HTTP_SSL=\"true\"\n"
	for _, c := range []struct{ old, replacement, differences string }{
		{"New words", "Old words", "[] []"},
		{"--node a --fallback b:1", "--fail-safe --fallback  b:1 --node a", "[] []"},
		{"b:1", "b:2", "[--fallback b:2] [--fallback b:1]"},
		{"--node a --fallback b:1", "--node b:1 --fallback a", "[--node b:1 --fallback a] [--node a --fallback b:1]"},
		{"c:2", "c:2?type=server", "[gate://c:2?type=server] [gate://c:2]"},
		{"CONSUL_HTTP_SSL", "#", `[] [CONSUL_HTTP_SSL="true"]`},
	} {
		extra, missing := render.Compare([]byte(strings.Replace(want, c.old, c.replacement, 1)), []byte(want))
		rig.Equal(t, fmt.Sprint(extra, missing), c.differences)
	}
}
