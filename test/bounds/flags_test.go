package bounds_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestEverySerialIsDenied(t *testing.T) {
	n := newNode(t)
	n.run("revoke", "--serial", "0a", "--serial=0b", "-serial", "0a").Must(t)
	rig.Equal(t, rig.Read(t, n.path("state/denied")), "0a\n0b\n")
}

func TestAFlagWithTwoValuesIsRefused(t *testing.T) {
	n := newNode(t)
	n.run("status", "--config", n.Config, "--json", "--json=true").Must(t)
	n.run("status", "--config", "other").Exits(t, 2, "--config is given twice", `"other"`)
	n.run("renew", "--once=false", "-once").Exits(t, 2, "--once is given twice")
	n.run("config", "--identity", "a", "haproxy", "--identity=consul").Exits(t, 2, "--identity is given twice", "healthcert config --help")
	delegate := func(flags ...string) rig.Cmd {
		return rig.Program(t, "healthcert", append([]string{"delegate", "--ca-cert", n.ca.CertFile, "--ca-key", n.ca.KeyFile, "--out", n.path("out")}, flags...)...)
	}
	delegate("--node", "a", "--node", "b").Exits(t, 2, "--node is given twice")
	delegate("--node", "a", "--node", "b", "--").Exits(t, 2, "--node is given twice")
	delegate("--node", "a", "--node", "a").Must(t)

	rig.Program(t, "healthgate", "--config", "a", "--config", "b").Exits(t, 2, "--config is given twice")
	rig.Program(t, "healthgate", "--config", "a", "--config", "a", "--version").Must(t)

	n.Probe(t, "--timeout", "60s", "--timeout", "1m").Exits(t, 1, "cannot be reached")
	n.Probe(t, "--timeout", "1s", "--timeout", "2s").Exits(t, 1, "--timeout is given twice")
	rig.Contains(t, n.Probe(t, "--on-unknown", "passing", "--on-unknown", "critical").Run(t).Output(), "--on-unknown is given twice")
	for _, command := range []string{"relay", "heartbeat", "jwks"} {
		ends(t, rig.Program(t, "healthprobe", command, "--identity", "a", "gate://"+n.GateAddress, "--identity", "b").Start(t), 2, "--identity is given twice")
	}
	check := func(headers ...string) rig.Cmd {
		return rig.Program(t, "healthprobe", "check", "--header", headers[0], "--header", headers[1], "http://"+n.GateAddress)
	}
	check("Accept: a", "Accept: b").Exits(t, 2, "refuses connections")
	check("Host: a", "host: b").Exits(t, 1, "Host is given twice")
}

func TestAFlagThatIsNotUsedGetsAWarning(t *testing.T) {
	n, bootstrap := newSetUp(t)
	rig.Lacks(t, bootstrap("--checker", "haproxy").Exits(t, 0).Stderr, "is ignored")
	n.Healthcert(t, "bootstrap", "--ca-key-password-file", "x").Exits(t, 0, "--ca-key-password-file is ignored")
	n.Healthcert(t, "trust", "--from", n.Nomad.CAFile, "--out", filepath.Join(n.Dir, "trust")).Exits(t, 0, "--config is ignored")
	rig.Lacks(t, bootstrap("--undo").Exits(t, 0, "--ca-key is ignored", "removed").Stderr, "--state-dir")
}

func TestGRPCHealthProbeWarnsOfWhatTheOriginalDrops(t *testing.T) {
	t.Parallel()
	link, first, last := filepath.Join(t.TempDir(), "grpc_health_probe"), rig.Addr(t), rig.Addr(t)
	rig.Must(t, os.Symlink(rig.Binary(t, "healthprobe"), link))
	rig.Lacks(t, rig.Command(link, "-addr", last, "-rpc-header", "a: b", "-rpc-header", "c: d").Exits(t, 2).Stderr, "warning")
	rig.Command(link, "-addr", first, "-addr", last).Exits(t, 2, "the last is used", "error: "+last)
	rig.Command(link, "-addr", last, "-gzip", "true", "-tls").Exits(t, 2, "the last 2 arguments are ignored")
}

func TestAKeyTwiceInTheConfigIsRefused(t *testing.T) {
	n := newNode(t)
	rig.Edit(t, n.Config, "gate {", "gate {\n deny_file = \"a\"\n deny_file = \"b\"")
	n.run("status").Exits(t, 2, "deny_file")
	for _, text := range []string{`"node": "a", "node": "b"`, `"gate": {"deny_file": "a", "deny_file": "b"}`, `"gate": {}, "gate": {}`, `"agent": {"ca_file": "b"}`} {
		rig.Write(t, n.Config, `{"agent": {"ca_file": "ca.pem"}, `+text+`}`)
		rig.Program(t, "healthgate", "--config", n.Config).Exits(t, 2, n.Config+":1: ")
	}
}
