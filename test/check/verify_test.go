package check_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWithoutConsul(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	for name, test := range map[string]func(*testing.T, *node){
		"ports":                             testPorts,
		"the gate's socket":                 testGateSocket,
		"odd paths for --ca-key":            testOddKeyPaths,
		"the relay":                         testRelay,
		"the renewer":                       testRenewer,
		"a node that is up needs a renewer": testNoRenewer,
		"the renewer's state file":          testUnwritableState,
		"HAProxy's hook":                    testHook,
		"form and settings":                 testFormAndSettings,
		"Nomad's TLS settings change":       testTLSDrift,
		"something else behind the gate":    testNotNomad,
		"a node that is down":               testDown,
		"a node with no checker":            testNoChecker,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newNode(t, agent))
		})
	}
	for name, test := range map[string]func(*testing.T, machine){
		"Prometheus's group":               testPrometheusGroup,
		"a remedy for one of two checkers": testRemedyForOneOfTwoCheckers,
		"an unrelated problem":             testUnrelatedProblem,
		"a CA that a unit cannot see":      testHiddenCA,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newMachine(t, agent))
		})
	}
}

func testDown(t *testing.T, n *node) {
	n.setUp(t, "--checker", "haproxy")
	n.startGate(t)
	well := n.healthcert(t, "verify").Must(t)
	rig.Contains(t, well, "This node is well")
	rig.Lacks(t, well, "is down", "403 refused")
	n.Gate.Kill()
	n.healthcert(t, "down").Must(t)

	fix := n.says(t, "checkers", "fail", "the node is down")
	summary := n.healthcert(t, "verify").Exits(t, 1, "this node has 1 problem, and fails").Stdout
	first, _, _ := strings.Cut(summary, "\n\n")
	rig.Equal(t, first, "FAIL  disk, checkers: the node is down: "+
		`"healthcert down" has removed its checkers' files`+"\n  fix: "+fix)
	rig.Lacks(t, summary, "haproxy.cfg is missing", "UNKNOWN")
	n.healthcert(t, "verify", "--all").Exits(t, 1, "RESULT", "the node is down", "haproxy.cfg is missing", "\npass ")
	rig.Equal(t, n.says(t, "compare haproxy.cfg", "fail"), fix)
	rig.Equal(t, n.says(t, "GET /v1/agent/health", "unknown"), fix)
	n.runFix(t, fix)
	n.startGate(t)
	n.healthcert(t, "verify").Must(t)
}

func testNoChecker(t *testing.T, n *node) {
	n.setUp(t, "--checker", "haproxy")
	n.startGate(t)
	rig.Lacks(t, n.healthcert(t, "verify").Must(t), "has no checker,")
	n.healthcert(t, "down", "--checker", "haproxy").Must(t)
	n.healthcert(t, "renew", "--once").Must(t) // the identity no longer has the checker's group
	n.says(t, "checkers", "skipped", "note:", "has no checker", "--checker KIND")
	n.healthcert(t, "verify").Exits(t, 0, "note  disk, checkers: the node has no checker", "This node is well")
}

func TestTheScrapeAndADeadAgent(t *testing.T) {
	t.Parallel()
	const scrape, metrics = "GET /v1/metrics?format=prometheus", "GET /v1/metrics"
	on := newNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	agent := rig.NewNomad(t, rig.NomadOptions{})
	rig.Edit(t, filepath.Join(agent.ConfigDir, "nomad.hcl"), "prometheus_metrics = true", "")
	agent.Start(t)
	agent.AwaitHealthy(t)
	off := newMachine(t, agent)
	off.addUser(t, "prometheus", prometheusID)
	for _, n := range []*node{on, off.node} {
		n.setUp(t, "--checker", "prometheus")
		n.startGate(t)
	}
	off.shell(t, "systemctl enable --now healthgate.service").Must(t)
	on.says(t, scrape, "pass", "200")
	rig.Contains(t, off.says(t, scrape, "fail", "415"), "prometheus_metrics = true")
	rig.Contains(t, accepts(t, off.healthcert(t, "up")), "prometheus_metrics = true")

	t.Log("The same holds for a gate that --gate names.")
	on.setUp(t, "--gate", on.GateAddress)
	on.says(t, scrape, "pass", "200")
	rig.Contains(t, accepts(t, off.healthcert(t, "up", "--gate", off.GateAddress)), "on that node: add telemetry")

	t.Log("A remedy points at what has stopped.")
	on.Nomad.Kill()
	rig.Equal(t, on.says(t, metrics, "fail", "the Nomad agent is not running"), "systemctl start nomad")
	on.says(t, metrics, "fail", "on that node: systemctl start nomad")
	on.Gate.Kill()
	on.says(t, metrics, "unknown", "loopback only", "--gate-listen")
	rig.Lacks(t, on.says(t, "GET /v1/agent/health", "unknown", "healthgate is running"), "--gate-listen")
}

func testRelay(t *testing.T, n *node) {
	n.setUp(t, "--checker", "http", "--relay-listen", rig.Addr(t))
	n.startGate(t)
	n.says(t, "GET /", "fail", "no answer", "healthprobe-relay")
	n.start(t, "healthprobe relay")
	n.awaitWell(t)

	n.Gate.Kill()
	rig.Edit(t, n.Config, n.GateAddress, rig.Addr(t))
	cause := n.says(t, "compare relay.env", "fail", "it has 'gate://"+n.GateAddress)
	effect := n.says(t, "GET /", "fail")
	rig.Equal(t, effect, cause) // the relay is not to blame, so its row has the same remedy
	n.GateAddress = rig.Addr(t)
	n.setUp(t)
	n.startGate(t)
	n.willSay(t, "GET /", "fail", "cannot tell", "old settings")
}

func (n *node) startRenewer(t *testing.T) *rig.Process {
	t.Helper()
	renewer := n.healthcert(t, "renew").Start(t)
	renewer.Await(t, "the renewer runs", renewer.Logged("msg=renewing"))
	return renewer
}

func testRenewer(t *testing.T, n *node) {
	n.bootstrap(t, "--checker", "haproxy").Must(t)
	n.startGate(t)
	n.says(t, "running", "skipped", "no sign yet")
	renewer := n.startRenewer(t)
	n.healthcert(t, "renew", "--once").Must(t)
	n.says(t, "running", "pass", "on the current config")

	taken := listen(t, "tcp", rig.Addr(t))
	rig.Write(t, n.Config, rig.Read(t, n.Config)+fmt.Sprintf("\nrenew {\n  metrics_listen = %q\n}\n", taken.Addr()))
	n.says(t, "running", "fail", "earlier config", "metrics_listen")
	renewer.Stop(t)
	n.healthcert(t, "renew").Exits(t, 1, "metrics_listen")
	n.says(t, "running", "fail", "has stopped", "metrics_listen")
	rig.Must(t, taken.Close())

	renewer = n.startRenewer(t)
	n.awaitWell(t)
	renewer.Signal(t, syscall.SIGSTOP)
	n.willSay(t, "running", "fail", "stuck")
	renewer.Kill()
	n.says(t, "running", "fail", "has stopped")
	n.healthcert(t, "renew", "--once").Exits(t, 0, "not due")
	n.says(t, "running", "fail", "has stopped")
	rig.Equal(t, identitydir.Dir{Path: n.Identity}.RenewerHasStopped(), true) // as the heartbeat tells fleet
	n.healthcert(t, "renew", "--once").Exits(t, 0, "not due")
	rig.Equal(t, identitydir.Dir{Path: n.Identity}.RenewerHasStopped(), false)
	n.says(t, "running", "pass", "timer or cron")
}

func testNoRenewer(t *testing.T, n *node) {
	accepts(t, n.up(t, "--checker", "haproxy"))
	n.startGate(t)
	n.says(t, "running", "fail", "has never run")
	n.healthcert(t, "renew", "--once").Exits(t, 0, "not due")
	n.healthcert(t, "verify").Must(t)
}

// testUnwritableState shows that a state file which cannot be written does not stop renewal.
func testUnwritableState(t *testing.T, n *node) {
	n.bootstrap(t, "--checker", "haproxy").Must(t)
	rig.Must(t, os.Mkdir(filepath.Join(n.StateDir, "renewer.json"), 0o700))
	rig.Must(t, os.RemoveAll(n.Identity))
	renewer := n.startRenewer(t)
	renewer.Await(t, "it warns", renewer.Logged("cannot write the state file"))
	renewer.Await(t, "it issues", n.healthcert(t, "status").ExitsWith(t, 0))
}

// runFix runs the command in a remedy of the form "run COMMAND".
func (n *node) runFix(t *testing.T, fix string) {
	t.Helper()
	_, command, found := strings.Cut(fix, "run healthcert ")
	rig.Equal(t, found, true)
	n.shell(t, "healthcert "+command).Must(t)
}

func testHook(t *testing.T, n *node) {
	n.bootstrap(t, "--checker", "haproxy").Must(t)
	n.startGate(t)
	n.healthcert(t, "verify").Must(t)
	setHook := func(line string) {
		rig.Write(t, n.Config, regexp.MustCompile(`on_renew *=.*`).ReplaceAllString(rig.Read(t, n.Config), line))
	}
	for _, none := range []string{"", `# on_renew = ["true"]`} {
		setHook(none)
		n.runFix(t, n.says(t, "compare healthcert.hcl", "fail", "on_renew"))
		n.healthcert(t, "verify").Must(t)
	}
	setHook(`on_renew = ["true"]`) // a hook of the operator's own will do
	n.healthcert(t, "verify").Must(t)
	setHook(`on_renew = ["no-such-program"]`)
	n.says(t, "on_renew of consul", "fail", "no-such-program")
}

func testFormAndSettings(t *testing.T, n *node) {
	n.bootstrap(t, "--checker", "haproxy").Must(t)
	n.startGate(t)
	file := filepath.Join(n.Dir, "haproxy.cfg")
	text := rig.Read(t, file)
	for _, sameSettings := range []string{text + "\n# a comment\n", strings.ReplaceAll(text, "  ", "\t")} {
		rig.Write(t, file, sameSettings)
		n.says(t, "compare haproxy.cfg", "skipped", "note:", "right settings")
		rig.Lacks(t, n.healthcert(t, "status").Must(t), "out of date")
	}
	for _, changed := range []string{
		strings.Replace(text, "verify required", "verify none", 1),
		strings.Replace(text, "option httpchk", "# option httpchk", 1),
		text + "  timeout check 1s\n",
	} {
		rig.Write(t, file, changed)
		n.says(t, "compare haproxy.cfg", "fail", "out of date")
		n.healthcert(t, "status").Exits(t, 0, "haproxy.cfg is out of date")
	}
	rig.Must(t, os.Remove(file))
	n.says(t, "compare haproxy.cfg", "fail", "is missing")
	n.healthcert(t, "bootstrap").Must(t)
	n.says(t, "compare haproxy.cfg", "pass")

	rig.Write(t, n.Config, strings.ReplaceAll(rig.Read(t, n.Config), " = ", "=")+"# a comment\n")
	n.healthcert(t, "verify").Must(t)
}

func testTLSDrift(t *testing.T, n *node) {
	n.bootstrap(t, "--checker", "haproxy").Must(t)
	n.startGate(t)
	moved := rig.Write(t, filepath.Join(rig.Dir(t), "moved.pem"), rig.Read(t, n.Nomad.CertFile))
	for setting, value := range map[string]string{
		"cert_file":         moved,
		"tls_min_version":   "tls13",
		"tls_cipher_suites": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
	} {
		n.editNomad(t, `tls { %s = %q }`, setting, value)
		n.healthcert(t, "status").Exits(t, 0, setting, value)
		n.runFix(t, n.says(t, "compare healthcert.hcl", "fail", setting, value))
		rig.Lacks(t, n.healthcert(t, "status").Must(t), "out of date")
	}
}

// testNotNomad puts a server with the agent's certificate where Nomad's config says that the agent is.
func testNotNomad(t *testing.T, n *node) {
	const webPage = "<html>Welcome</html>"
	for _, c := range []struct {
		status  int
		body    string
		isNomad bool
	}{
		{http.StatusOK, `{"server": {"ok": true, "message": "ok"}}`, true},
		{http.StatusInternalServerError, `{"server": {"ok": false, "message": "No cluster leader"}}`, true},
		{http.StatusNotFound, "404 page not found", false},
		{http.StatusOK, webPage, false},
		{http.StatusOK, `{"status": "up"}`, false},
		{http.StatusInternalServerError, webPage, false},
	} {
		t.Log(c.status, c.body)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))
		pair, err := tls.LoadX509KeyPair(n.Nomad.CertFile, n.Nomad.KeyFile)
		rig.Must(t, err)
		server.TLS = &tls.Config{
			Certificates: []tls.Certificate{pair},
			ClientAuth:   tls.RequireAndVerifyClientCert,
			ClientCAs:    n.Nomad.CA.Pool(),
		}
		server.StartTLS()
		t.Cleanup(server.Close)

		n.editNomad(t, `ports { http = %d }`, server.Listener.Addr().(*net.TCPAddr).Port)
		n.bootstrap(t, "--checker", "haproxy").Must(t)
		n.startGate(t)
		switch {
		case c.isNomad && c.status == http.StatusOK:
			n.says(t, "GET /v1/agent/health", "pass", "from the agent")
			accepts(t, n.dryRun(t))
		case c.isNomad:
			n.says(t, "health", "fail", "No cluster leader")
			accepts(t, n.dryRun(t))
		default:
			n.says(t, "GET /v1/agent/health", "fail", "not how Nomad answers")
			refuses(t, n.dryRun(t), "not how Nomad answers")
		}
		n.Gate.Kill()
	}
}

func TestAnIssuingCAInTheAgentsCertificateFile(t *testing.T) {
	t.Parallel()
	root := rig.NewCA(t)
	issuing := root.Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) { c.Subject.CommonName = "Issuing CA" })
	cert := issuing.Agent(t, "server.global.nomad")
	rig.Write(t, cert.CertFile, pemfile.EncodeCertificates(cert.Leaf(), issuing.Leaf()))
	n := newNode(t, rig.StartNomad(t, rig.NomadOptions{CA: root, Cert: cert}))

	refuses(t, n.up(t, "--checker", "haproxy", "--ca-key", rig.NewCA(t).KeyFile), "does not match")
	refuses(t, n.up(t, "--checker", "haproxy", "--ca-key", cert.KeyFile), "not a CA")
	n.setUp(t, "--checker", "haproxy", "--ca-key", issuing.KeyFile)
	rig.Equal(t, slices.ContainsFunc(rig.LoadIdentity(t, n.Identity).Chain, issuing.Leaf().Equal), true)
	n.startGate(t)
	n.healthcert(t, "verify").Must(t)
	rig.Lacks(t, n.up(t, "--ca-key", issuing.KeyFile).Exits(t, 0).Output(), "wrote")
}
