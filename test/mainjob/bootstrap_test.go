package mainjob_test

import (
	"crypto/rand"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

// nodeWithoutAgent returns a node with Nomad's files but no running agent, as on a machine
// that is being provisioned.
func nodeWithoutAgent(t *testing.T, o rig.NomadOptions) *rig.Node {
	t.Helper()
	if o.CA.Key == nil {
		o.CA = rig.NewCA(t)
	}
	if o.Cert.Key == nil {
		o.Cert = o.CA.Agent(t, "server.global.nomad")
	}
	n := rig.NewNode(t, rig.NewNomad(t, o))
	n.Bootstrap(t) // makes Consul's directory
	return n
}

func snapshotNode(t *testing.T, n *rig.Node) string {
	return rig.Snapshot(t, n.Dir, filepath.Dir(n.Nomad.ConfigDir))
}

func heartbeatEnv(n *rig.Node) string { return filepath.Join(filepath.Dir(n.Config), "heartbeat.env") }

func TestTheCAKeyIsUsedOnceAndASecondRunChangesNothing(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{CA: rig.NomadCA(t)})
	ca, untouched := n.Nomad.CA, snapshotNode(t, n)
	n.Bootstrap(t, "--ca-key", ca.KeyFile, "--dry-run").
		Exits(t, 0, "would issue", "would write", "| "+`node      = "node-1"`, "heartbeat.env")
	rig.Equal(t, snapshotNode(t, n), untouched)

	n.Bootstrap(t, "--ca-key", ca.KeyFile).Exits(t, 0, "Start the gate", "Start the heartbeat")
	first := snapshotNode(t, n)
	for line := range strings.Lines(untouched) {
		rig.Contains(t, first, line)
	}
	keys := 0
	for line := range strings.Lines(first) {
		path, _, _ := strings.Cut(line, " ")
		data, _ := os.ReadFile(path) // some are directories
		if key, err := pemfile.ParseKey(data); err == nil {
			keys++
			_, err := pemfile.NewPair(ca.Chain, key)
			rig.Fails(t, err, "does not match")
		}
	}
	if keys < 3 {
		t.Fatalf("the search saw only %d keys", keys)
	}

	rig.Lacks(t, n.Bootstrap(t, "--ca-key", ca.KeyFile).Exits(t, 0, "unchanged").Stdout, "wrote", "issued")
	rig.Must(t, os.Remove(ca.KeyFile))
	n.Healthcert(t, "bootstrap").Must(t)
	rig.Equal(t, snapshotNode(t, n), first)
	n.Healthcert(t, "issue").Exits(t, 0, "consul: issued healthcert://node-1.global.nomad/health")

	rig.Equal(t, n.Healthcert(t, "config", "consul").Must(t), rig.Read(t, heartbeatEnv(n)))
	n.Healthcert(t, "config", "nomad").Exits(t, 0, "auto_advertise = false")
}

// Most agents leave bind_addr at 0.0.0.0 and have no advertise block. In a
// network namespace of its own, this one has a private address and no neighbours.
func TestAnAgentThatBindsEveryInterface(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	main := filepath.Join(n.Nomad.ConfigDir, "nomad.hcl")
	rig.Edit(t, main, `bind_addr            = "127.0.0.1"`, "")
	rig.Edit(t, main, "advertise {\n  http = \"127.0.0.1\"\n  rpc  = \"127.0.0.1\"\n  serf = \"127.0.0.1\"\n}", "")
	const script = `ip link set lo up && ip address add 10.99.0.7/24 dev lo && "$@" && exec "$NOMAD" agent -config "$CONFIG"`
	agent := rig.Command(append([]string{"unshare", "--net", "sh", "-c", script, "sh"}, n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Args...)...).
		With("NOMAD="+rig.Peer(t, "nomad"), "CONFIG="+n.Nomad.ConfigDir, "PATH="+filepath.Dir(rig.Peer(t, "ip"))+":"+os.Getenv("PATH")).Start(t)
	agent.Await(t, "Nomad starts", agent.Logged("Nomad agent started"))
	rig.Contains(t, agent.Log(), "Advertise Addrs: HTTP: 10.99.0.7:", "Bind Addrs: HTTP: [0.0.0.0:")
	// Nomad binds RPC to every interface too, so the heartbeat can reach it on loopback.
	rig.Contains(t, rig.Read(t, heartbeatEnv(n)), rig.Loopback(n.Nomad.RPC))
	rig.Contains(t, rig.Read(t, n.Config), n.Nomad.Address())
}

func TestBadInputWritesNothing(t *testing.T) {
	t.Parallel()
	inNomad := func(name, text string) func(*testing.T, *rig.Node) []string {
		return func(t *testing.T, n *rig.Node) []string {
			rig.Write(t, filepath.Join(n.Nomad.ConfigDir, name), text)
			return nil
		}
	}
	flags := func(args ...string) func(*testing.T, *rig.Node) []string {
		return func(*testing.T, *rig.Node) []string { return args }
	}
	for want, c := range map[string]struct {
		code  int
		spoil func(*testing.T, *rig.Node) []string
	}{
		"TLS is off":                        {1, inNomad("tls.json", "{}")},
		"needs ca_file":                     {1, inNomad("tls.json", `{"tls": {"http": true}}`)},
		"broken.hcl":                        {1, inNomad("broken.hcl", "tls {")},
		"cannot read /no/ca.pem":            {1, inNomad("x.hcl", `tls { ca_file = "/no/ca.pem" }`)},
		"could not serve":                   {1, inNomad("x.hcl", `region = "eu"`)},
		"zzz.hcl turns consul.auto_adverti": {1, inNomad("zzz.hcl", `consul { auto_advertise = false }`)},
		"set node to a name that does":      {2, inNomad("x.hcl", `name = "my node"`)},
		"cannot read /no/key":               {1, flags("--ca-key", "/no/key")},
		"cannot read /no/token":             {1, flags("--consul-token-file", "/no/token")},
		`group "no-such-group"`:             {2, flags("--group", "no-such-group")},
		"does not match any certificate":    {1, func(t *testing.T, _ *rig.Node) []string { return []string{"--ca-key", rig.NewCA(t).KeyFile} }},
		"never edits your files": {1, func(t *testing.T, n *rig.Node) []string {
			rig.Write(t, heartbeatEnv(n), "MINE=1\n")
			return nil
		}},
		"was not written by bootstrap": {2, func(t *testing.T, n *rig.Node) []string {
			rig.Write(t, n.Config, `agent { ca_file = "mine" }`)
			return nil
		}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			n := nodeWithoutAgent(t, rig.NomadOptions{})
			args := c.spoil(t, n)
			if !slices.Contains(args, "--ca-key") {
				args = append(args, "--ca-key", n.Nomad.CA.KeyFile)
			}
			before := snapshotNode(t, n)
			n.Bootstrap(t, args...).Exits(t, c.code, want, "Nothing was written")
			rig.Equal(t, snapshotNode(t, n), before)
		})
	}
}

func TestAnUnknownCheckerIsRefused(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	before := snapshotNode(t, n)
	n.Bootstrap(t, "--checker", "nagios").Exits(t, 2, `unknown checker "nagios"`, "haproxy")
	rig.Equal(t, snapshotNode(t, n), before)
	n.Bootstrap(t, "--checker", "haproxy").Must(t)
}

func TestUnderPathLengthZeroTheCAItselfIssuesWithAWarning(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{CA: rig.NewCA(t, func(c *x509.Certificate) { c.MaxPathLenZero = true })})
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Exits(t, 1, "path length 0", "--identity-ca", "--node-ca", `issuer "local"`)
	block := rig.Write(t, filepath.Join(filepath.Dir(n.Nomad.CA.KeyFile), "issuer.json"), `{"issuer": {"local": {"cert_file": "cert.pem", "key_file": "key.pem"}}}`)
	n.Bootstrap(t, "--issuer-config", block).Exits(t, 0, "issued", "is not a delegate")
	rig.Contains(t, rig.Read(t, n.Config), n.Nomad.CA.KeyFile)
}

func TestADelegateMadeElsewhere(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	ca := n.Nomad.CA
	delegate := func(out string, flags ...string) rig.Cmd {
		return rig.Program(t, "healthcert", append([]string{"delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--out", out}, flags...)...)
	}
	own, other := filepath.Join(t.TempDir(), "own"), t.TempDir()
	delegate(own, "--node", "NODE-1", "--ttl", "20d").Exits(t, 0, "node-1.global.nomad")
	delegate(own, "--node", "node-1").Exits(t, 1, "exists already")
	delegate(other, "--node", "").Exits(t, 2, "node name")
	delegate(other, "--node", "node-2").Must(t)
	made := rig.Load(t, filepath.Join(own, "cert.pem"), filepath.Join(own, "key.pem")).Leaf()
	rig.Equal(t, time.Until(made.NotAfter).Round(time.Hour), 480*time.Hour)
	rig.Equal(t, made.MaxPathLenZero, true)
	rig.Equal(t, rig.Load(t, filepath.Join(other, "cert.pem"), filepath.Join(other, "key.pem")).Leaf().NotAfter, ca.Leaf().NotAfter)

	n.Bootstrap(t, "--delegate", other).Exits(t, 1, "cannot sign for this node", "--node node-1")
	n.Bootstrap(t, "--delegate", filepath.Dir(ca.KeyFile)).Exits(t, 1, "holds no delegate")
	n.Bootstrap(t, "--delegate", own).Exits(t, 0, "issued", "expires at")
	before := snapshotNode(t, n)
	n.Bootstrap(t, "--delegate", own).Must(t)
	rig.Equal(t, snapshotNode(t, n), before)
	n.Healthcert(t, "issue", "consul").Must(t)

	n.Healthcert(t, "revoke", "--serial", made.SerialNumber.Text(16)).Must(t)
	n.Bootstrap(t, "--ca-key", ca.KeyFile).Must(t)
	n.Bootstrap(t, "--delegate", own).Exits(t, 1, "revoked", "Nothing was written")
	rig.Must(t, os.RemoveAll(own))
	n.Healthcert(t, "issue").Must(t)
}

func TestTheStateDirectoryMovesWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Must(t)
	elsewhere := filepath.Join(n.Dir, "elsewhere")
	move := n.Healthcert(t, "bootstrap", "--state-dir", elsewhere)
	move.Exits(t, 2, "move that directory", "Nothing was written")
	rig.Must(t, os.Rename(n.StateDir, elsewhere))
	move.Must(t)
	rig.Lacks(t, rig.Read(t, n.Config)+rig.Read(t, heartbeatEnv(n)), n.StateDir)
	n.Healthcert(t, "issue").Must(t)
}

func TestACAFileWithAnOddRootAndAReissuedOne(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	ca, short := n.Nomad.CA, *n.Nomad.CA.Leaf()
	short.NotAfter = time.Now().Add(48 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, &short, &short, ca.Key.Public(), ca.Key)
	rig.Must(t, err)
	odd := rig.Command(rig.Peer(t, "openssl"), "req", "-x509", "-key", rig.NewCA(t).KeyFile, "-subj", "/CN=odd", "-set_serial", "-5").Must(t)
	rig.Write(t, n.Nomad.CAFile, odd+string(pemfile.EncodeCertificates(&x509.Certificate{Raw: der}, ca.Leaf())))
	n.Bootstrap(t, "--ca-key", ca.KeyFile).Exits(t, 0, "a root is not trusted", "negative serial")
	rig.Equal(t, rig.LoadIdentity(t, n.Identity).Chain[1].NotAfter, ca.Leaf().NotAfter)
}

func TestASecondRunKeepsTheOperatorsEditsAndFollowsNomad(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	caKey := []string{"--ca-key", n.Nomad.CA.KeyFile}
	n.Bootstrap(t, caKey...).Must(t)
	n.SetIdentity(t, `  ttl = "3d"`)
	rig.Write(t, n.Config, rig.Read(t, n.Config)+"\n# for Prometheus\nidentity \"scrape\" {\n  role = \"metrics\"\n}\n")
	rig.Write(t, filepath.Join(n.Nomad.ConfigDir, "x.hcl"), `name = "renamed" ports { http = 1234 }`)

	n.Healthcert(t, slices.Concat([]string{"bootstrap"}, caKey)...).
		Exits(t, 0, "healthcert://renamed.global.nomad/health")
	rig.Contains(t, rig.Read(t, n.Config), `"3d"`, "# for Prometheus", `identity "scrape"`, "127.0.0.1:1234", n.GateAddress)
	rig.Contains(t, rig.Read(t, heartbeatEnv(n)), "renamed", "127.0.0.1:1234")
	rig.Lacks(t, rig.Read(t, heartbeatEnv(n)), "node-1")

	n.Bootstrap(t, append(caKey, "--node", "chosen")...).Must(t)
	n.Bootstrap(t, caKey...).Exits(t, 0, "unchanged     healthcert://chosen.global.nomad/health")
}

func TestOddPathsStayTextAndTheTokenStaysPrivate(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	odd := filepath.Join(n.Dir, `a b,"c" 'd' ${e} %{f} $(g) é`)
	n.Config, n.StateDir = filepath.Join(odd, "healthcert.hcl"), odd
	token := []string{"--ca-key", n.Nomad.CA.KeyFile, "--consul-token-file", rig.Write(t, filepath.Join(n.Dir, "token"), "s3cret\r\n")}
	rig.Lacks(t, n.Bootstrap(t, append(token, "--dry-run")...).Exits(t, 0).Output(), "s3cret")
	out := n.Bootstrap(t, token...).Exits(t, 0).Output()
	rig.Lacks(t, out, "s3cret")

	_, verify, _ := strings.Cut(out, "Prove it: ")
	verify, _, _ = strings.Cut(verify, "\n")
	rig.Equal(t, rig.Command("sh", "-c", `printf '%s\n' `+verify).Must(t), "healthcert\n--config\n"+n.Config+"\nverify\n")
	words := rig.Command("sh", "-c", `printf '%s\n' `+rig.PrintedCommand(t, out, "heartbeat")).Must(t)
	rig.Contains(t, words, "\n"+filepath.Join(odd, "consul")+"\n")
	rig.Lacks(t, rig.Read(t, heartbeatEnv(n))+rig.Read(t, n.Config), "s3cret")
	n.Healthcert(t, "status").Exits(t, 0, "valid")
}

func TestAnUnprivilegedUserIsToldBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	cmd := n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).As(4201, 4201)
	cmd.Exits(t, 1, "permission denied for user ID 4201", "Nothing was written")
	rig.Must(t, os.Chmod(n.Nomad.CA.KeyFile, 0o644))
	before := snapshotNode(t, n)
	cmd.Exits(t, 1, "cannot write in", "as root")
	rig.Equal(t, snapshotNode(t, n), before)
	rig.Must(t, os.Chown(n.Dir, 4201, 4201))
	cmd.Exits(t, 0, "issued")
}

// A later release must read what this one stores, so the bytes are spelt out here.
func TestUndoReadsStoredFormatVersion1(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	added := rig.Write(t, filepath.Join(dir, "haproxy.cfg"), "# Written by healthcert.\n")
	rig.Write(t, filepath.Join(dir, "bootstrap.json"), `{"format": 1, "nomad_config": ["`+t.TempDir()+`"],
		"checker": "haproxy", "consul_config_dir": "`+t.TempDir()+`", "nomad_name": "a", "files": ["`+added+`"]}`)
	gone := filepath.Join(dir, "gone.hcl")
	rig.Program(t, "healthcert", "bootstrap", "--undo", "--state-dir", dir, "--config", gone).Exits(t, 0, added)
	_, err := os.Stat(added)
	rig.Fails(t, err, "no such file")
}
