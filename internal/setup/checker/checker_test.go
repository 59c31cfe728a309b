package checker_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/test/rig"
)

const awkward = `a b 'c' "$HOME" ` + "`d`" + ` %n #é: [e]`

// node returns a Node whose identity has real files, in a directory whose name needs quoting.
func node(t *testing.T, agent string) checker.Node {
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
	n := checker.Node{Config: c, Identity: c.Identities[0], Probe: "/usr/bin/healthprobe"}
	n.Agent.Client, n.Identity.Dir = true, filepath.Join(t.TempDir(), awkward)
	cert := rig.NewCA(t).Agent(t, "a")
	certPEM, keyPEM := rig.Read(t, cert.CertFile), rig.Read(t, cert.KeyFile)
	for name, text := range map[string]string{"ca.pem": certPEM, "cert.pem": certPEM, "key.pem": keyPEM, "combined.pem": certPEM + keyPEM} {
		rig.Write(t, filepath.Join(n.Identity.Dir, name), text)
	}
	return n
}

func render(t *testing.T, kind checker.Kind, n checker.Node) (string, error) {
	t.Helper()
	spec, err := checker.Lookup(kind)
	rig.Must(t, err)
	text, err := spec.Render(n)
	return string(text), err
}

func TestEachProgramAcceptsItsConfig(t *testing.T) {
	t.Parallel()
	for kind, command := range map[checker.Kind]string{
		checker.HAProxy:    "haproxy -c -f DIR/frontend -f FILE",
		checker.Blackbox:   "prometheus-blackbox-exporter --config.check --config.file FILE",
		checker.Prometheus: "promtool check config FILE",
	} {
		for _, gates := range [][]string{nil, {"10.0.0.1:4649", "10.0.0.2:4649", "[fd00::1]:4649"}} {
			n, dir := node(t, "address = \"10.0.0.9:4646\"\ntimeout = \"20500ms\""), rig.Dir(t)
			n.Gates = gates
			text, err := render(t, kind, n)
			rig.Must(t, err)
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
	n.ConsulTokenFile, n.ConsulToken = "/etc/"+awkward, "hunter2"
	n.Agent.Consul.Access = consul.Options{Address: "127.0.0.1:8501", TLS: true, Token: "hunter2", TokenFile: "/hunter2", Auth: "me:hunter2"}
	text, err := render(t, checker.ConsulTTL, n)
	rig.Must(t, err)
	rig.Lacks(t, text, "hunter2")
	words := rig.Command("sh", "-c", text+`eval "set -- $HEALTHPROBE_ARGS"; printf '%s|' "$@" "$CONSUL_HTTP_TOKEN_FILE" "$CONSUL_HTTP_ADDR" "$CONSUL_HTTP_SSL"`).Must(t)
	rig.Equal(t, words, "--identity|"+n.Identity.Dir+"|--fallback|127.0.0.1:4646|--timeout|31s|--ttl|49.5s|gate://127.0.0.1:4649?type=client|"+
		n.ConsulTokenFile+"|127.0.0.1:8501|true|")

	for _, dir := range []string{`/a\b`, "/a\nb", "/a\xff"} {
		n.Identity.Dir = dir
		_, err := render(t, checker.ConsulTTL, n)
		rig.Fails(t, err, "cannot go in heartbeat.env")
	}
}
