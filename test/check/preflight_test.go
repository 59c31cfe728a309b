package check_test

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A cluster is a server and a client, which share a Consul with ACLs and TLS.
type cluster struct {
	consul         *rig.Consul
	server, client *rig.Nomad
	// policy is the least that the server's heartbeat needs, and token has it.
	policy, token string
}

func TestPreflight(t *testing.T) {
	t.Parallel()
	c := &cluster{consul: rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: true, OnlyPassing: true})}
	c.server = startRegistered(t, rig.NomadOptions{Consul: c.consul})
	c.client = startRegistered(t, rig.NomadOptions{Consul: c.consul, Name: "node-2", Join: c.server})
	c.policy = newNode(t, c.server).leastPolicy(t)
	c.token = c.consul.Token(t, c.policy)
	rig.Throughout(t, "the agent is in DNS", c.consul.Resolves("nomad", c.server.HTTP, c.server.RPC, c.server.Serf))

	t.Run("a dry run leaves no trace", c.testDryRun)
	t.Run("all problems come at once", c.testAllAtOnce)
	t.Run("Consul is down", c.testConsulIsDown)
	t.Run("Consul's TLS", c.testConsulTLS)
	t.Run("a namespace", c.testNamespace)
	t.Run("Nomad is not registered", c.testUnregistered)
	t.Run("the heartbeat's token", c.testToken)
	t.Run("bootstrap and the token", c.testBootstrapToken)
	t.Run("the token's remedy", c.testTokenRemedy)
	t.Run("Nomad's user names another address", c.testForeignAddress)
	t.Run("the units' users", c.testUnitUsers)
	t.Run("what the units hide", c.testSandbox)
	t.Run("a token in the chroots of tasks", c.testTokenInChroots)
	t.Run("an issuer's secret in the chroots of tasks", c.testIssuerInChroots)
}

func (c *cluster) testDryRun(t *testing.T) {
	n := newNode(t, c.server)
	before := rig.Snapshot(t, n.Dir, n.nomadConfig, c.consul.ConfigDir)
	rig.Equal(t, accepts(t, n.dryRun(t, tokenFlag(t, c.token))), "")
	rig.Equal(t, rig.Snapshot(t, n.Dir, n.nomadConfig, c.consul.ConfigDir), before)
	rig.Equal(t, accepts(t, n.up(t, tokenFlag(t, c.token))), "")
	rig.Must(t, c.consul.Passing(0)())
}

func (c *cluster) testAllAtOnce(t *testing.T) {
	n := newNode(t, c.server)
	n.editNomad(t, `ports { http = %d }`, rig.Port(t))
	r := n.up(t, "--gate-listen", c.consul.Address, "--ca-key", "missing.pem").
		Exits(t, 1, "not running", "no token", "in use", "missing.pem")
	rig.Equal(t, len(outcomeOf(t, r).Problems), 4)
	rig.Equal(t, len(rig.Command("ls", "-A", n.Dir).Must(t)), 0)
}

func (c *cluster) testConsulIsDown(t *testing.T) {
	n := newNode(t, c.server)
	n.editNomad(t, `consul { address = %q }`, rig.Addr(t))
	refuses(t, n.up(t).With("CONSUL_HTTP_ADDR="+c.consul.Address),
		"Consul does not answer", "not by this shell's CONSUL_HTTP_ADDR", "--checker http", "systemctl start consul")
	rig.Equal(t, accepts(t, n.dryRun(t, "--checker", "http", "--relay-listen", rig.Addr(t))), "")
	accepts(t, n.bootstrap(t))
}

// consulVariables returns the variables that lead to a Consul with TLS, apart from the one that names its CA.
func consulVariables(c *rig.Consul) []string {
	return []string{
		"CONSUL_HTTP_ADDR=https://" + c.Address,
		"CONSUL_CLIENT_CERT=" + c.Cert.CertFile,
		"CONSUL_CLIENT_KEY=" + c.Cert.KeyFile,
	}
}

// useVariables replaces Nomad's consul block with a nomad.env.
func (n *node) useVariables(t *testing.T, variables ...string) {
	t.Helper()
	n.writeNomad(t, "consul.hcl", "")
	n.writeNomad(t, "nomad.env", "%s", strings.Join(variables, "\n"))
}

func (c *cluster) testConsulTLS(t *testing.T) {
	n, token, ca := newNode(t, c.server), tokenFlag(t, c.token), c.consul.CA.CertFile
	upWith := func(variables ...string) rig.Cmd {
		n.useVariables(t, append(consulVariables(c.consul), variables...)...)
		return n.dryRun(t, token)
	}
	caDir := filepath.Dir(rig.Write(t, filepath.Join(rig.Dir(t), "ca.pem"), rig.Read(t, ca)))
	for _, good := range []string{"SSL_CERT_FILE=" + ca, "SSL_CERT_DIR=" + caDir, "CONSUL_CAPATH=" + caDir} {
		rig.Equal(t, accepts(t, upWith(good)), "")
	}
	for fault, variables := range map[string][]string{
		"no CA":                 nil,
		"another CA":            {"SSL_CERT_FILE=" + rig.NewCA(t).CertFile},
		"another name":          {"SSL_CERT_FILE=" + ca, "CONSUL_TLS_SERVER_NAME=other"},
		"no client certificate": {"SSL_CERT_FILE=" + ca, "CONSUL_CLIENT_CERT=", "CONSUL_CLIENT_KEY="},
		"plain HTTP":            {"CONSUL_HTTP_ADDR=" + c.consul.Address},
	} {
		t.Log(fault)
		rig.Lacks(t, refuses(t, upWith(variables...), "something listens", "ca_file"), "systemctl")
	}
	rig.Lacks(t, refuses(t, upWith("CONSUL_CACERT=/no/ca.pem"), "/no/ca.pem"), "systemctl")
}

func (c *cluster) testNamespace(t *testing.T) {
	n, token := newNode(t, c.server), tokenFlag(t, c.token)
	n.editNomad(t, `consul { namespace = "x" }`)
	rig.Lacks(t, refuses(t, n.dryRun(t, token), `namespace "x"`), "restart")
	n.editNomad(t, `consul { namespace = "default" }`)
	accepts(t, n.dryRun(t, token))
	n.editNomad(t, "")
	n.writeNomad(t, "nomad.env", "CONSUL_NAMESPACE=y")
	refuses(t, n.dryRun(t, token), `namespace "y"`)

	// No Consul with namespaces can be had here, so a recorder shows that the name is passed on.
	enterprise := startRecorder(t)
	n.useVariables(t, "CONSUL_HTTP_ADDR="+enterprise.address, "CONSUL_NAMESPACE=y")
	accepts(t, n.bootstrap(t))
	rig.Contains(t, enterprise.String(), "ns=y")
	rig.Contains(t, rig.Read(t, filepath.Join(n.Dir, "heartbeat.env")), "CONSUL_NAMESPACE")
}

func (c *cluster) testUnregistered(t *testing.T) {
	n, token := newNode(t, c.server), tokenFlag(t, c.token)
	n.editNomad(t, `consul { auto_advertise = false }`)
	refuses(t, n.up(t, token), "zz-edit.hcl turns consul.auto_advertise off")
	port := rig.Port(t)
	n.editNomad(t, `ports { serf = %d }`, port)
	refuses(t, n.up(t, token), "Consul shows no serf.nomad at "+rig.Loopback(port), "systemctl restart nomad")
	rig.Equal(t, accepts(t, n.bootstrap(t, token)), "")
}

func TestPreflightOfTheAgent(t *testing.T) {
	t.Parallel()
	agent := rig.NewNomad(t, rig.NomadOptions{CA: rig.NewCA(t), Expect: 3})
	n := newNode(t, agent)
	up := n.dryRun(t, "--checker", "haproxy")
	refuses(t, up, "not running", "systemctl start nomad")
	accepts(t, n.bootstrap(t, "--checker", "haproxy"))

	agent.Start(t)
	rig.Contains(t, accepts(t, up), "no leader")

	serverOnly := agent.CA.Agent(t, "server.global.nomad", func(c *x509.Certificate) {
		c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	})
	n.editNomad(t, "tls {\n cert_file = %q\n key_file = %q\n}", serverOnly.CertFile, serverOnly.KeyFile)
	refuses(t, up, "refuses its own certificate", "nomad tls cert create -server")

	newCA := rig.NewCA(t)
	notLoaded := newCA.Agent(t, "server.global.nomad")
	bothCAs := rig.Write(t, filepath.Join(rig.Dir(t), "ca.pem"), rig.Read(t, agent.CAFile)+rig.Read(t, newCA.CertFile))
	n.editNomad(t, "tls {\n ca_file = %q\n cert_file = %q\n key_file = %q\n}",
		bothCAs, notLoaded.CertFile, notLoaded.KeyFile)
	refuses(t, up, "refuses its own certificate", "systemctl reload nomad")

	n.editNomad(t, "")
	rig.Edit(t, n.Config, "agent {\n", "agent {\n  timeout = \"1s\"\n")
	agent.Signal(t, syscall.SIGSTOP)
	refuses(t, up, "does not answer", "systemctl restart nomad")
}

func listen(t *testing.T, network, address string) net.Listener {
	t.Helper()
	socket, err := net.Listen(network, address)
	rig.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func testPorts(t *testing.T, n *node) {
	relay := rig.Addr(t)
	listen(t, "tcp", relay)
	fix := refuses(t, n.up(t, "--checker", "http", "--relay-listen", relay), "the relay's address", "in use")
	n.shell(t, fix).Must(t)

	n.startGate(t)
	accepts(t, n.up(t)) // the node's own gate may hold its port
	other := newNode(t, n.Nomad)
	fix = refuses(t, other.up(t, "--checker", "haproxy", "--gate-listen", n.GateAddress), "gate.listen", "in use")
	other.shell(t, fix).Must(t)
	fix = refuses(t, other.up(t, "--gate-listen", "192.0.2.1:4649"), "gate.listen cannot be")
	rig.Contains(t, fix, "--gate-listen 127.0.0.1:4649")

	metrics := rig.Addr(t)
	rig.Write(t, n.Config, rig.Read(t, n.Config)+fmt.Sprintf("\nrenew {\n  metrics_listen = %q\n}\n", metrics))
	accepts(t, n.up(t))
	refuses(t, n.up(t, "--gate-listen", metrics), "renew.metrics_listen", "gate.listen")
	rig.Edit(t, n.Config, "gate {\n", fmt.Sprintf("gate {\n  metrics_listen = %q\n", metrics))
	refuses(t, n.up(t), "renew.metrics_listen", "gate.metrics_listen")
}

func testGateSocket(t *testing.T, n *node) {
	path := filepath.Join(rig.Dir(t), "a b", "gate.sock")
	up := n.dryRun(t, "--checker", "http", "--relay-listen", rig.Addr(t), "--gate-listen", "unix://"+path)
	n.shell(t, refuses(t, up, "directory does not exist")).Must(t)
	accepts(t, up)

	socket := listen(t, "unix", path).(*net.UnixListener)
	refuses(t, up, "gate.sock, which is in use")
	socket.SetUnlinkOnClose(false)
	rig.Must(t, socket.Close())
	accepts(t, up)

	rig.Must(t, os.Remove(path))
	rig.Write(t, path, "")
	refuses(t, up, "not a socket")
}

func testOddKeyPaths(t *testing.T, n *node) {
	dir := rig.Dir(t)
	for _, name := range []string{"a; b/k.pem", "a: b/k.pem", "a\n  fix: b/k.pem", "%s; " + rand.Text()} {
		up := n.dryRun(t, "--checker", "haproxy", "--ca-key", name).In(dir)
		problems := outcomeOf(t, up.Run(t)).Problems
		rig.Equal(t, len(problems), 1)
		rig.Contains(t, problems[0].What, name, "no such file")
		rig.Contains(t, problems[0].Fix, "name the agent CA's key with --ca-key")

		rig.Write(t, filepath.Join(dir, name), rig.Read(t, n.Nomad.CA.KeyFile))
		accepts(t, up)
	}
}
