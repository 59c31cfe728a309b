package check_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
	// Certificates in these tests are a year old, so each ends soon once it has less than about 19 days left.
	soon, notYet = 10*day + time.Hour, 25*day + time.Hour
)

// endsIn makes a certificate a year old, with so much time left.
func endsIn(left time.Duration) rig.Tweak {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(-year), time.Now().Add(left) }
}

// renewAgent writes a certificate to the agent's files, and does not reload Nomad.
func renewAgent(t *testing.T, agent *rig.Nomad, tweaks ...rig.Tweak) {
	t.Helper()
	agent.Cert = agent.CA.Agent(t, "server.global.nomad", tweaks...)
	rig.Write(t, agent.KeyFile, rig.Read(t, agent.Cert.KeyFile))
	rig.Write(t, agent.CertFile, rig.Read(t, agent.Cert.CertFile))
}

// oneProblem runs verify, which must print exactly one problem, with all the parts in it or in its fix.
func (n *node) oneProblem(t *testing.T, parts ...string) (problem string) {
	t.Helper()
	printed := n.healthcert(t, "verify").Exits(t, 1, "this node has 1 problem").Stdout
	problem, _, _ = strings.Cut(printed, "\n\n")
	rig.Contains(t, problem, append(parts, "\n  fix: ")...)
	return problem
}

// startRealUp sets a machine up, so that "healthcert up" checks it as it does under systemd.
func (m machine) startRealUp(t *testing.T, flags ...string) {
	t.Helper()
	m.installUnit(t, "haproxy.service")
	m.setUp(t, append(flags, "--checker", "haproxy")...)
	m.startGate(t)
	m.shell(t, "systemctl enable --now healthgate.service").Must(t)
	m.shell(t, "systemctl enable --now healthcert-renew.timer").Must(t) // so that up expects no running renewer
}

func TestTheAgentsCertificateThroughItsLife(t *testing.T) {
	t.Parallel()
	const notLoaded, reload = "renewed on disk, and Nomad has not loaded it", "systemctl reload nomad"
	ca := rig.NewCA(t)
	agent := rig.StartNomad(t, rig.NomadOptions{CA: ca, Cert: ca.Agent(t, "server.global.nomad", endsIn(soon))})
	m := newMachine(t, agent)
	m.startRealUp(t)

	t.Log("It ends soon.")
	end := agent.Cert.Leaf().NotAfter.UTC().Format(time.RFC3339)
	m.oneProblem(t, "the agent's certificate expires in 10 days, at "+end, "nomad tls cert create -server", reload)
	m.healthcert(t, "status").Exits(t, 0, "warning: the agent's certificate in "+agent.CertFile+" expires in 10 days")
	rig.Contains(t, accepts(t, m.healthcert(t, "up", "--allow", "health=lb-1")), "expires in 10 days")
	rig.Contains(t, m.shell(t, "cat "+m.Config).Must(t), "lb-1")

	t.Log("A renewed file protects nothing until Nomad has loaded it.")
	renewAgent(t, agent, endsIn(notYet))
	m.oneProblem(t, notLoaded, "expires in 10 days", "fix: "+reload)
	rig.Lacks(t, m.healthcert(t, "status").Must(t), "warning: the agent's")
	agent.Signal(t, syscall.SIGHUP)
	m.willSay(t, "expiry", "pass", "the agent's certificate expires in 25 days")

	t.Log("An early renewal may wait for its reload, but not for long.")
	renewAgent(t, agent)
	m.healthcert(t, "verify").Exits(t, 0, "note  agent, reload", notLoaded, reload)
	rig.Must(t, os.Chtimes(agent.CertFile, time.Time{}, time.Now().Add(-6*time.Minute)))
	m.oneProblem(t, notLoaded, "fix: "+reload)
	rig.Contains(t, accepts(t, m.healthcert(t, "up")), notLoaded)
	agent.Signal(t, syscall.SIGHUP)
	m.awaitWell(t)
	rig.Lacks(t, m.healthcert(t, "verify").Must(t), notLoaded)

	t.Log("The gate presents the file's certificate, so an older one there counts before Nomad loads it.")
	renewAgent(t, agent, endsIn(soon))
	m.oneProblem(t, "the agent's certificate in "+agent.CertFile+" expires in 10 days")

	t.Log("It has expired.")
	renewAgent(t, agent, endsIn(-3*time.Hour-time.Minute))
	agent.Signal(t, syscall.SIGHUP)
	m.willSay(t, "expiry", "fail", "the agent's certificate expired 3 hours ago")
	m.oneProblem(t, "the agent's certificate expired 3 hours ago", "nomad tls cert create -server")
	refuses(t, m.dryRun(t), "expired at")
	renewAgent(t, agent)
	m.oneProblem(t, notLoaded, "expired 3 hours ago", "fix: "+reload)
	agent.Signal(t, syscall.SIGHUP)
	m.awaitWell(t)
}

func TestTheEndsOfCAsAndIdentities(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t, func(c *x509.Certificate) { c.NotBefore = time.Now().Add(-2 * year) })
	agent := rig.NewNomad(t, rig.NomadOptions{CA: ca})
	unused := rig.NewCA(t, endsIn(soon))
	rig.Write(t, agent.CAFile, rig.Read(t, unused.CertFile)+rig.Read(t, ca.CertFile))
	agent.Start(t)
	agent.AwaitHealthy(t)
	for name, test := range map[string]func(*testing.T, *node){
		"a delegate":       testDelegateEnds,
		"Vault's delegate": testVaultsDelegateEnds,
		"a node CA":        testNodeCAEnds,
		"an identity CA":   testIdentityCAEnds,
		"an identity":      testIdentityEnds,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newNode(t, agent))
		})
	}
}

// delegateEndingIn returns the directory of a delegate for the node that is a year old.
func delegateEndingIn(t *testing.T, ca rig.Cert, nodeName string, left time.Duration) (dir string) {
	t.Helper()
	request := delegate.Request{Scope: delegate.NodeScope(rig.Name(t, nodeName, policy.Health)), TTL: year + left}
	pair, err := delegate.New(ca.Pair, request, time.Now().Add(-year))
	rig.Must(t, err)
	return filepath.Dir(rig.Save(t, pair).CertFile)
}

func testDelegateEnds(t *testing.T, n *node) {
	ca := n.Nomad.CA
	n.setUp(t, "--checker", "blackbox", "--delegate", delegateEndingIn(t, ca, "node-1", notYet))
	n.startGate(t)
	n.says(t, "expiry", "pass", "the delegate expires in 25 days") // nor does the bundle's unused CA count

	n.setUp(t, "--delegate", delegateEndingIn(t, ca, "node-1", soon))
	problem := n.oneProblem(t, "the delegate expires in 10 days")
	commands := regexp.MustCompile(`run "(healthcert delegate .*)" with a new DIR, and run (.*) here`).
		FindStringSubmatch(problem)
	files := strings.NewReplacer("--ca-cert FILE --ca-key FILE", "--ca-cert "+ca.CertFile+" --ca-key "+ca.KeyFile)
	n.shell(t, files.Replace(commands[1])+" && "+commands[2]).In(rig.Dir(t)).Must(t)
	n.healthcert(t, "verify").Must(t)

	t.Log("One that has expired is the cause of all else.")
	expired := delegateEndingIn(t, ca, "node-1", -3*day)
	for _, file := range []string{delegate.CertFile, delegate.KeyFile} {
		rig.Write(t, filepath.Join(n.StateDir, "delegate", file), rig.Read(t, filepath.Join(expired, file)))
	}
	n.oneProblem(t, "the delegate expired 3 days ago", "healthcert delegate --node node-1")
}

func testVaultsDelegateEnds(t *testing.T, n *node) {
	vault := rig.StartVault(t)
	scope, err := delegate.RegionScope("global")
	rig.Must(t, err)
	key, err := pemfile.NewKey()
	rig.Must(t, err)
	request := delegate.Request{Scope: scope, TTL: year + soon}
	chain, err := delegate.Sign(n.Nomad.CA.Pair, request, key.Public(), time.Now().Add(-year))
	rig.Must(t, err)
	old := rig.Save(t, pemfile.Pair{Chain: chain, Key: key})
	vault.Write(t, "sys/mounts/old", rig.Fields{"type": "pki"})
	vault.Write(t, "old/config/ca", rig.Fields{"pem_bundle": rig.Read(t, old.KeyFile) + rig.Read(t, old.CertFile)})
	vault.Allow(t, "old", rig.Grant(t, policy.Health))
	vault.MountDelegate(t, "new", n.Nomad.CA)
	useMount := func(mount string) {
		vault.EnableAuth(t, "approle", mount)
		block := vault.IssuerBlock(mount, vault.AddAppRole(t, mount, "node-1", mount).Block())
		n.setUp(t, "--checker", "blackbox", "--issuer-config", rig.Write(t, filepath.Join(n.Dir, "issuer.hcl"), block))
	}

	useMount("old")
	n.startGate(t)
	n.oneProblem(t, "the delegate expires in 10 days", "give Vault a new delegate", "--csr")
	useMount("new")
	n.healthcert(t, "verify").Must(t)
}

func testNodeCAEnds(t *testing.T, n *node) {
	n.setUp(t, "--checker", "blackbox")
	n.startGate(t)
	n.says(t, "expiry", "pass", "the node CA expires in")

	old, err := delegate.NewNodeCA(rig.Name(t, "node-1", policy.Health), time.Now().Add(soon-20*year))
	rig.Must(t, err)
	dir := filepath.Join(n.StateDir, "delegate")
	rig.Must(t, pemfile.WritePair(old, filepath.Join(dir, delegate.CertFile), filepath.Join(dir, delegate.KeyFile)))
	rig.Write(t, filepath.Join(n.StateDir, "node-ca.pem"), pemfile.EncodeCertificates(old.Leaf()))
	n.healthcert(t, "issue").Must(t)
	n.runFix(t, n.says(t, "expiry", "fail", "the node CA expires in 10 days"))
	n.awaitWell(t)
}

// testIdentityCAEnds has a host with no agent, whose identity is from a CA that the gate trusts beside the agent CA.
func testIdentityCAEnds(t *testing.T, n *node) {
	lasting := rig.NewCA(t, endsIn(notYet))
	ending := rig.NewCA(t, endsIn(soon))
	bundle := rig.Write(t, filepath.Join(rig.Dir(t), "cas.pem"), rig.Read(t, lasting.CertFile)+rig.Read(t, ending.CertFile))
	n.setUp(t, "--checker", "blackbox", "--identity-ca", bundle, "--allow", "health=lb-1")
	n.startGate(t)

	host := n.newBalancer(t, "--identity-ca", bundle, "--delegate", delegateEndingIn(t, lasting, "lb-1", year))
	host.says(t, "expiry", "pass", lasting.Leaf().Subject.CommonName, "expires in 25 days")
	host = n.newBalancer(t, "--identity-ca", bundle, "--delegate", delegateEndingIn(t, ending, "lb-1", year))
	host.oneProblem(t, ending.Leaf().Subject.CommonName, "expires in 10 days", "docs/ca-rotation.md")
	n.healthcert(t, "verify").Must(t) // no chain of the node's own has that CA
}

// newBalancer sets up lb-1, a host with no agent that asks this node's gate.
func (n *node) newBalancer(t *testing.T, flags ...string) *node {
	t.Helper()
	host := newNode(t, n.Nomad)
	host.healthcert(t, append([]string{
		"up", "--no-start", "--state-dir", host.StateDir, "--agent-ca", n.Nomad.CAFile, "--node", "lb-1",
		"--checker", "blackbox", "--gate", n.GateAddress, "--group", strconv.Itoa(os.Getegid()),
	}, flags...)...).Must(t)
	host.healthcert(t, "renew", "--once").Must(t)
	return host
}

func testIdentityEnds(t *testing.T, n *node) {
	n.setUp(t, "--checker", "blackbox")
	n.startGate(t)
	n.SetIdentity(t, `ttl = "10s"`)
	n.healthcert(t, "issue").Must(t)
	// The certificate is dated back by minutes, so by its own dates it is in its last third from the start.
	n.says(t, "identity consul", "pass")
	n.willSay(t, "identity consul", "fail", "less than a third of its life left", "renew --once")
	n.willSay(t, "expiry", "fail", "the identity consul expired")
	n.runFix(t, n.oneProblem(t, "the identity consul expired"))
	n.healthcert(t, "verify").Must(t)
}

func TestTheAgentsCAEnds(t *testing.T) {
	t.Parallel()
	root := rig.NewCA(t)
	issuing := root.Sign(t, pemfile.RootTemplate(), endsIn(soon))
	cert := issuing.Agent(t, "server.global.nomad")
	rig.Write(t, cert.CertFile, pemfile.EncodeCertificates(cert.Leaf(), issuing.Leaf()))
	n := newNode(t, rig.StartNomad(t, rig.NomadOptions{CA: root, Cert: cert}))
	n.setUp(t, "--checker", "blackbox") // under a node CA, only the agent's chain has that CA
	n.startGate(t)
	name := issuing.Leaf().Subject.CommonName
	n.oneProblem(t, name, "expires in 10 days", "docs/ca-rotation.md")
	n.healthcert(t, "status", "--json").Exits(t, 0, name, `"ok": true`)

	t.Log("A CA that is on the identity's chain too is named once, and the delegate that ends with it is not.")
	n.setUp(t, "--ca-key", issuing.KeyFile)
	n.oneProblem(t, name, "expires in 10 days")
}
