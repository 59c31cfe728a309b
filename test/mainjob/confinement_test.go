package mainjob_test

import (
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// rpc calls Status.Ping on the RPC port, and returns nil if Nomad answers.
func rpc(t *testing.T, nomad *rig.Nomad, cert rig.Cert) error {
	t.Helper()
	plain, err := rig.DialRaw(network.TCP(rig.Loopback(nomad.RPC)), nil)
	rig.Must(t, err)
	defer plain.Close()
	_, err = plain.Write([]byte{0x04})
	rig.Must(t, err)
	conn, err := network.Handshake(t.Context(), plain.Conn, rig.TLSConfig(nomad.CA.Pool(), cert))
	if err != nil {
		return err
	}
	_, _ = conn.Write([]byte("\x01\x82\xadServiceMethod\xabStatus.Ping\xa3Seq\x01\x80")) // a failure shows in the read below
	_, err = conn.Read(make([]byte, 512))
	return err
}

func TestNomadRefusesTheIdentityEverywhere(t *testing.T) {
	t.Parallel()
	n := rig.StartNode(t, rig.NomadOptions{Extra: traceLogging})
	identity, control := rig.LoadIdentity(t, n.Identity), n.Nomad.CA.NomadCert(t, "cli")
	for _, route := range rig.NomadRoutes(t) {
		if r, err := n.Nomad.As(identity).Do(http.MethodGet, route, ""); !network.IsAlert(err) && !network.IsGone(err) {
			t.Errorf("%s: %d, %v", route, r.Status, err)
		}
		// Some routes stream for ever, so the control reads only as far as the status.
		conn, err := rig.DialRaw(network.TCP(n.Nomad.Address()), n.Nomad.As(control).TLS)
		rig.Must(t, err)
		_, err = conn.Write(rig.RawRequest(http.MethodHead, route, "control"))
		rig.Must(t, err)
		_, err = conn.Read(make([]byte, 1))
		rig.Must(t, err)
		_ = conn.Close()
	}
	rig.Eventually(t, "Nomad says why", n.Nomad.Logged("unhandled critical extension"))
	rig.Must(t, rpc(t, n.Nomad, n.Nomad.Cert))
	rig.Fails(t, rpc(t, n.Nomad, identity))

	// Nomad needs no seal for that: the extended key usage is enough. test/sealed tries a sealed delegate.
	delegate := n.Nomad.CA.UnsealedDelegate(t, "node-1")
	own := rig.Name(t, "node-1", policy.Health)
	for _, signer := range []rig.Cert{delegate, n.Nomad.CA} {
		_, err := n.Nomad.As(signer.Identity(t, own)).Do(http.MethodGet, "/v1/agent/health", "")
		rig.Fails(t, err)
		rig.Fails(t, rpc(t, n.Nomad, signer.Identity(t, own)))
	}
	rig.Eventually(t, "Nomad says why", n.Nomad.Logged("certificate specifies an incompatible key usage"))
	usages := func(usages ...x509.ExtKeyUsage) rig.Tweak {
		return func(c *x509.Certificate) { c.ExtKeyUsage, c.UnknownExtKeyUsage = usages, nil }
	}
	for name, forge := range map[string]func(ca rig.Cert) rig.Cert{
		"server.global.nomad": func(ca rig.Cert) rig.Cert { return ca.Agent(t, "server.global.nomad") },
		"clientAuth":          func(ca rig.Cert) rig.Cert { return ca.Identity(t, own, usages(x509.ExtKeyUsageClientAuth)) },
		"any usage":           func(ca rig.Cert) rig.Cert { return ca.Identity(t, own, usages(x509.ExtKeyUsageAny)) },
		"no usage":            func(ca rig.Cert) rig.Cert { return ca.Identity(t, own, usages()) },
	} {
		t.Run("the delegate signs "+name, func(t *testing.T) {
			_, err := n.Nomad.As(forge(n.Nomad.CA)).Get("/v1/jobs")
			rig.Must(t, err)
			_, err = n.Nomad.As(forge(delegate)).Do(http.MethodGet, "/v1/jobs", "")
			rig.Fails(t, err)
			rig.Fails(t, rpc(t, n.Nomad, forge(delegate)))
		})
	}

	t.Run("the gate", func(t *testing.T) {
		gate := func(cert rig.Cert) rig.Client {
			return rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), cert)}
		}
		for _, route := range rig.NomadRoutes(t) {
			r, err := gate(identity).Do(http.MethodGet, route, "")
			rig.Must(t, err)
			if want := map[bool]int{true: 200, false: 403}[route == "/v1/agent/health"]; r.Status != want {
				t.Errorf("%s: %d", route, r.Status)
			}
		}
		for _, impostor := range append(rig.Impostors(t, n.Nomad.CA, "node-1"), rig.Impostor{Name: "cli", Cert: control}) {
			if r, err := gate(impostor.Cert).Do(http.MethodGet, "/v1/agent/health", ""); err == nil {
				t.Errorf("%s: %d", impostor.Name, r.Status)
			}
		}
	})
}

func TestProbeExitCodes(t *testing.T) {
	t.Parallel()
	n := rig.StartNode(t, rig.NomadOptions{})
	fallback := []string{"--fallback", n.Nomad.Address()}
	with := func(cert rig.Cert, flags ...string) rig.Cmd {
		return rig.Program(t, "healthprobe", append([]string{"check", "gate://" + n.GateAddress,
			"--ca-file", n.Nomad.CAFile, "--cert-file", cert.CertFile, "--key-file", cert.KeyFile}, flags...)...)
	}
	own := rig.Name(t, "node-1", policy.Health)
	expired := n.Nomad.CA.Identity(t, own, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) })
	exits := func(cmd rig.Cmd, code int, parts ...string) {
		t.Helper()
		rig.Equal(t, strings.Count(cmd.Exits(t, code, parts...).Stdout, "\n"), 1)
	}

	exits(n.Probe(t).With("HTTPS_PROXY=http://"+rig.Addr(t)), 0, "healthy: the agent answered 200", `"ok":true`)
	exits(with(n.Nomad.CA.Identity(t, own)), 0, "healthy")
	exits(with(expired, fallback...), 1, "cannot tell", "expired at")
	exits(with(n.Nomad.CA.Identity(t, rig.Name(t, "stranger", policy.Health)), fallback...), 1, "cannot tell", "refused our certificate")
	exits(n.Probe(t, "--no-such-flag"), 1, "cannot tell", "no-such-flag")
	asClient := []string{"check", "--identity", n.Identity, "gate://" + n.GateAddress + "?type=client"}
	exits(rig.Program(t, "healthprobe", asClient...), 2, "unhealthy: the agent answered 500", "client not enabled")
	exits(rig.Program(t, "healthprobe", append(asClient, "--liveness")...), 0, "healthy")

	n.Gate.Signal(t, syscall.SIGSTOP)
	exits(n.Probe(t, "--timeout", "1s"), 1, "cannot tell", "did not answer within 1s")
	n.Gate.Kill()
	exits(n.Probe(t, fallback...), 1, "cannot tell", "the gate at "+n.GateAddress+" is down")
	n.Nomad.Signal(t, syscall.SIGSTOP)
	exits(n.Probe(t, fallback...), 2, "unhealthy", "is silent")
	n.Nomad.Kill()
	exits(n.Probe(t, fallback...), 2, "unhealthy", "refuses connections", "the gate at")
	exits(n.Probe(t), 1, "cannot tell")

	n.StartGate(t)
	exits(n.Probe(t, "--liveness"), 2, "unhealthy: the agent at "+n.Nomad.Address()+" is down")
	exits(with(expired, fallback...), 2, "unhealthy", "refuses connections")
}

func TestVerify(t *testing.T) {
	t.Parallel()
	results := func(t *testing.T, n *rig.Node, code int) map[string]string {
		t.Helper()
		var report struct {
			OK     bool
			Checks []struct{ Caller, Target, Request, Result string }
		}
		rig.Must(t, json.Unmarshal([]byte(n.Healthcert(t, "verify", "--json").Exits(t, code).Stdout), &report))
		rig.Equal(t, report.OK, code == 0)
		byTarget := map[string]string{}
		for _, c := range report.Checks {
			if _, seen := byTarget[c.Target]; !seen { // the first is the identity's
				byTarget[c.Target] = c.Result
			}
		}
		return byTarget
	}
	t.Run("confined", func(t *testing.T) {
		t.Parallel()
		n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{ACL: true}))
		n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "haproxy").Must(t) // a checker that needs no Consul
		n.StartGate(t)
		r := results(t, n, 0)
		rig.Equal(t, r["gate"]+r["agent HTTP"]+r["agent RPC"]+r["Consul"], "passpasspassskipped")
		n.Gate.Kill()
		rig.Equal(t, results(t, n, 1)["gate"], "unknown")
		n.StartGate(t)
		n.Nomad.Kill()
		rig.Equal(t, results(t, n, 1)["agent HTTP"], "unknown")
	})
	t.Run("verify_https_client off", func(t *testing.T) {
		t.Parallel()
		n := rig.StartNode(t, rig.NomadOptions{Open: true})
		r := results(t, n, 1)
		rig.Equal(t, r["gate"]+r["agent HTTP"]+r["agent RPC"], "passleakpass")
		n.Healthcert(t, "verify").Exits(t, 1, "LEAK", "turn on verify_https_client")
	})
}

func TestTheCheckersUserReadsItsIdentityAndNothingElse(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	const checker, group, stranger = 4201, 4202, 4203
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--group", "4202").Must(t)
	n.StartGate(t)

	n.Probe(t).As(checker, group).Exits(t, 0)
	n.Probe(t).As(stranger, stranger).Exits(t, 1, "permission denied")
	n.Healthcert(t, "status").As(checker, group).Exits(t, 0, "valid")
	n.Healthcert(t, "status").As(stranger, stranger).Exits(t, 1, "unreadable", "run this as root")
	key := filepath.Join(n.StateDir, "delegate", "key.pem")
	rig.Command("cat", key).Exits(t, 0)
	rig.Command("cat", key).As(checker, group).Exits(t, 1, "Permission denied")
	for _, path := range []string{n.Config, filepath.Join(n.Identity, "key.pem"), filepath.Join(n.Identity, "new"), filepath.Join(n.StateDir, "denied")} {
		rig.Command("touch", path).As(checker, group).Exits(t, 1, "Permission denied")
	}
}

func TestDev(t *testing.T) {
	t.Parallel()
	withNomad := filepath.Dir(rig.Peer(t, "nomad"))
	rows := []string{
		"pass    identity consul      gate        GET /v1/agent/health                   200 from the agent",
		"pass    identity consul      gate        GET /v1/jobs                           403 refused",
		"pass    identity consul      agent HTTP  GET /v1/agent/members                  refused in the handshake",
		"pass    healthprobe          gate        check, agent killed                    exit 2, unhealthy",
		"The identity can ask for the agent's health, and for nothing else.",
	}
	for path, want := range map[string]string{withNomad + ":" + os.Getenv("PATH"): "real Nomad v", t.TempDir(): "built-in stand-in"} {
		scratch := t.TempDir()
		result := rig.Program(t, "healthcert", "bootstrap", "--dev").With("PATH="+path, "TMPDIR="+scratch).Exits(t, 0, want)
		rig.Contains(t, result.Stdout, rows...)
		rig.Equal(t, strings.Count(rig.Snapshot(t, scratch), "\n"), 1)
	}
}
