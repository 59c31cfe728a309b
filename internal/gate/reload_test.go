package gate

import (
	"crypto/x509"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

type breakage struct {
	part  part
	why   string
	apply func(*fixture)
}

func breakages() map[string]breakage {
	write := func(name, text string) func(*fixture) { return func(f *fixture) { rig.Write(f.t, f.path(name), text) } }
	return map[string]breakage{
		"an empty certificate":          {credentialsPart, "holds no certificate", write("agent.pem", "")},
		"a missing key":                 {credentialsPart, "no such file", func(f *fixture) { rig.Must(f.t, os.Remove(f.path("agent-key.pem"))) }},
		"another key":                   {credentialsPart, "does not match", func(f *fixture) { write("agent-key.pem", rig.Read(f.t, f.ca.KeyFile))(f) }},
		"a certificate from another CA": {credentialsPart, "unknown authority", func(f *fixture) { f.install(rig.NewCA(f.t).Agent(f.t, agentName)) }},
		"a certificate of another name": {credentialsPart, "server.eu.nomad", func(f *fixture) { f.install(f.ca.Agent(f.t, "server.eu.nomad")) }},
		"an expired certificate": {credentialsPart, "expired", func(f *fixture) {
			f.install(f.ca.Agent(f.t, agentName, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }))
		}},
		"half a CA file":     {credentialsPart, "truncated", func(f *fixture) { write("ca.pem", rig.Read(f.t, f.caFile)[:200])(f) }},
		"the wrong CA file":  {credentialsPart, "unknown authority", func(f *fixture) { write("ca.pem", rig.Read(f.t, rig.NewCA(f.t).CertFile))(f) }},
		"a misspelt key":     {configPart, "nearest known key", func(f *fixture) { rig.Edit(f.t, f.configFile, "timeout", "timeuot") }},
		"a writable config":  {configPart, "chmod go-w", func(f *fixture) { rig.Must(f.t, os.Chmod(f.configFile, 0o666)) }},
		"an address in use":  {configPart, "in use", func(f *fixture) { rig.Edit(f.t, f.configFile, f.address, f.agent.address) }},
		"a broken deny list": {denyPart, "denied:1:", write("denied", "oops\n")},
	}
}

func TestABrokenFileLeavesTheLastGoodOneServing(t *testing.T) {
	for name, b := range breakages() {
		t.Run(name, func(t *testing.T) {
			f := started(t)
			good := map[string]string{"denied": ""}
			for _, name := range []string{"healthcert.hcl", "ca.pem", "agent.pem", "agent-key.pem"} {
				good[name] = rig.Read(t, f.path(name))
			}
			b.apply(f)
			f.metric(`reload_failing{part="` + string(b.part) + `"} 1`)
			rig.Eventually(t, "the gate says why", f.log.Has(b.why))
			rig.Contains(t, f.log.String(), "still serving with the last good one")
			said := strings.Count(f.log.String(), "reload failed")
			f.sighup()
			rig.Equal(t, strings.Count(f.log.String(), "reload failed"), said)
			rig.Equal(t, f.health(f.identity), "200 agent")

			_, err := Start(f.configFile, "", slog.New(slog.DiscardHandler))
			rig.Fails(t, err)

			for name, text := range good {
				rig.Write(t, f.path(name), text)
			}
			f.metric(`reload_failing{part="` + string(b.part) + `"} 0`)
		})
	}
}

func TestStartNamesABrokenFile(t *testing.T) {
	for name, b := range breakages() {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			b.apply(f)
			_, err := Start(f.configFile, "", slog.New(slog.DiscardHandler))
			rig.Fails(t, err, b.why)
			rig.Fails(t, rig.Listening(f.address)())
		})
	}
}

func TestABrokenCertificateDelaysNoRevocationOrChangeOfRoots(t *testing.T) {
	f := started(t)
	second := rig.NewCA(t)
	rig.Write(t, f.path("agent.pem"), "")
	rig.Write(t, f.caFile, rig.Read(t, f.caFile)+rig.Read(t, second.CertFile))
	rig.Must(t, revocation.Deny(t.Context(), f.path("denied"), revocation.EntryOf(f.identity.Leaf())))
	f.eventually(f.identity, "handshake refused")
	f.eventually(second.Identity(t, rig.Name(t, "node-1", policy.Health)), "200 agent")
}

func TestACAThatIsRemovedFromItsFileIsNoLongerTrusted(t *testing.T) {
	const admitted, refused = "200 agent", "handshake refused"
	for name, removeLast := range map[string]func(path string) error{
		"emptied":        func(path string) error { return os.Truncate(path, 0) },
		"only a comment": func(path string) error { return os.WriteFile(path, []byte("# none\n"), 0o644) },
		"deleted":        os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			nodeCA, first, last := rig.NewCA(t), rig.NewCA(t), rig.NewCA(t)
			own := nodeCA.Identity(t, rig.Name(t, "node-1", policy.Health))
			balancer := rig.Name(t, "lb-1", policy.Health)
			underFirst, underLast := first.Identity(t, balancer), last.Identity(t, balancer)
			file := rig.Write(t, f.path("identity-ca.pem"), rig.Read(t, first.CertFile)+rig.Read(t, last.CertFile))
			rig.Write(t, f.path("node-ca.pem"), rig.Read(t, nodeCA.CertFile))
			rig.Edit(t, f.configFile, "agent {", "identity_ca_file = \"identity-ca.pem\"\n"+
				"node_ca_file = \"node-ca.pem\"\nagent {")
			f.start()
			rig.Equal(t, f.health(underFirst), admitted)

			rig.Write(t, file, rig.Read(t, last.CertFile))
			f.eventually(underFirst, refused)
			rig.Equal(t, f.health(underLast), admitted)

			rig.Must(t, removeLast(file))
			f.sighup()
			rig.Equal(t, f.health(underLast), admitted) // the file may be in the middle of a rewrite
			f.eventually(underLast, refused)
			rig.Equal(t, f.health(own), admitted)

			rig.Write(t, f.path("node-ca.pem"), rig.Read(t, first.CertFile))
			f.eventually(own, refused)
			rig.Equal(t, f.health(underFirst), admitted)
		})
	}
}

func TestNewFilesAreFollowedWithoutASignal(t *testing.T) {
	f := started(t)
	renewed := f.ca.Agent(t, "client.global.nomad")
	f.install(renewed)
	rig.Eventually(t, "the gate has the new certificate", f.log.Has(string(revocation.SerialOf(renewed.Leaf()))))
	rig.Equal(t, tlsState(f.dial(f.identity)).PeerCertificates[0].Equal(renewed.Leaf()), true)

	old := f.address
	f.address = rig.Addr(t)
	rig.Edit(t, f.configFile, old, f.address)
	f.eventually(f.identity, "200 agent")
	f.sighup()
	rig.Fails(t, rig.Listening(old)())
}

func TestAListenerMovesToAnAddressThatOverlapsItsOwn(t *testing.T) {
	rig.NeedRoot(t)
	host := rig.NewLAN(t) // where listening on every interface reaches no one
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: rig.NewCA(t)}))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "haproxy").Must(t)
	rig.Edit(t, n.Config, "gate {", "gate {\n  metrics_listen = \"127.0.0.1:4650\"")
	gate := host.Inside(t, rig.Program(t, "healthgate", "--config", n.Config)).Start(t)
	gate.Await(t, "the gate serves", gate.Logged("msg=serving"))
	everywhere := strings.Replace(n.GateAddress, "127.0.0.1", "0.0.0.0", 1)
	onTheLAN := host.Inside(t, rig.Program(t, "healthprobe", "check", "--identity", n.Identity, "gate://"+strings.Replace(everywhere, "0.0.0.0", host.IP, 1)))
	onTheLAN.Exits(t, 1, "cannot be reached")

	rig.Write(t, n.Config, strings.NewReplacer(n.GateAddress, everywhere, "127.0.0.1:4650", "0.0.0.0:4650").Replace(rig.Read(t, n.Config)))
	gate.Await(t, "the gate moves", gate.Logged("listen="+everywhere))
	onTheLAN.Exits(t, 2, "the agent at "+n.Nomad.Address()+" is down")
	host.Inside(t, rig.Program(t, "healthprobe", "check", "http://"+host.IP+":4650/metrics")).Must(t)
}

func TestUnixSocket(t *testing.T) {
	f := newFixture(t)
	socket := f.path("gate.sock")
	rig.Edit(t, f.configFile, `"`+f.address+`"`, `"unix://`+socket+`"`+"\nsocket_group = \""+strconv.Itoa(os.Getegid())+`"`)
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	rig.Must(t, err)
	_, err = Start(f.configFile, "", slog.New(slog.DiscardHandler))
	rig.Fails(t, err, "in use")

	stale.SetUnlinkOnClose(false) // as a killed gate leaves it
	rig.Must(t, stale.Close())
	f.start()
	info, err := os.Stat(socket)
	rig.Must(t, err)
	rig.Equal(t, info.Mode().Perm(), 0o660)
	conn, err := rig.DialRaw(network.Address{Network: "unix", Addr: socket}, rig.TLSConfig(f.ca.Pool(), f.identity))
	rig.Must(t, err)
	defer conn.Close()
	rig.Equal(t, summary(get(conn)), "200 agent")
}
