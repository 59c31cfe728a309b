package workload_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// Each step starts from the state that the one before left.
func TestAJobReadsASecretWithVerifyHTTPSClientOn(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.startPublisher(t)
	c.page.Follow(t, "Point Vault at it", "Let jobs read a secret")
	rig.Equal(t, c.runJob(t), "bonjour")
	c.host.Healthcert(t, "verify", "--all").Exits(t, 0, "200, with Nomad's keys", "gate "+c.servers[2].GateAddress)

	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"Vault cannot ask Nomad itself", c.straightToNomad},
		{"the identity gets nothing else", c.confinement},
		{"a client's gate is refused", c.clientsGate},
		{"rotation and renewal", c.rotate},
		{"TLS and discovery", c.otherWays},
		{"losing servers", c.loseServers},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (c *cluster) straightToNomad(t *testing.T) {
	agent := c.servers[0].Nomad
	direct := c.emptyVaultsCopy(t, "jwks_url=http://"+lowAddress, "jwks_ca_pem=@nomad-agent-ca.pem jwks_url=https://"+agent.Address())
	direct.Exits(t, 2, "error checking jwks URL")
	rig.Eventually(t, "Vault says why", c.vault.Logged("certificate required"))
}

func (c *cluster) confinement(t *testing.T) {
	server := c.servers[0]
	jwks, health := rig.LoadIdentity(t, filepath.Join(c.host.StateDir, "jwks")), rig.LoadIdentity(t, server.Identity)
	status := func(cert rig.Cert, path string) int {
		reply, err := rig.Client{Base: "https://" + server.GateAddress, TLS: rig.TLSConfig(server.Nomad.CA.Pool(), cert)}.Do(http.MethodGet, path, "")
		rig.Must(t, err)
		return reply.Status
	}
	rig.Equal(t, status(jwks, keysPath), http.StatusOK)
	rig.Equal(t, status(health, "/v1/agent/health"), http.StatusOK)
	rig.Equal(t, status(health, keysPath), http.StatusForbidden)
	for _, path := range []string{"/v1/agent/health", "/v1/metrics", "/v1/jobs", "/v1/operator/keyring/keys"} {
		rig.Equal(t, status(jwks, path), http.StatusForbidden)
	}
	rig.Must(t, server.Nomad.API().Answers(keysPath)())
	rig.Fails(t, server.Nomad.As(jwks).Answers(keysPath)(), "tls")
}

// The client's gate admits the identity and has the keys, so only the publisher's own rule refuses it.
func (c *cluster) clientsGate(t *testing.T) {
	dir, address := filepath.Join(c.host.StateDir, "jwks"), "127.0.0.1:654"
	rig.Must(t, rig.Client{Base: "https://" + c.client.GateAddress, TLS: rig.TLSConfig(c.client.Nomad.CA.Pool(), rig.LoadIdentity(t, dir))}.Answers(keysPath, `"kid"`)())
	p := rig.Program(t, "healthprobe", "jwks", "--listen", address, "--identity", dir, "gate://"+c.client.GateAddress).Start(t)
	p.Await(t, "it names the certificate", p.Logged("client.global.nomad"))
	rig.Fails(t, rig.Client{Base: "http://" + address}.Answers(keysPath)(), "502")
	c.client.Healthcert(t, "up", "--no-start", "--checker", "jwks").Exits(t, 2, "only a Nomad server may answer")
}

func (c *cluster) rotate(t *testing.T) {
	old, oldToken := c.keyIDs(t)[0], c.jobToken(t)
	identity := filepath.Join(c.host.StateDir, "jwks")
	before := rig.LoadIdentity(t, identity).Leaf().SerialNumber
	c.host.Healthcert(t, "revoke", "jwks").Exits(t, 1, "no CA has been told")
	rig.Equal(t, rig.LoadIdentity(t, identity).Leaf().SerialNumber.Cmp(before) == 0, false)
	for _, n := range c.servers { // so that only the new certificate can work
		n.Healthcert(t, "revoke", "--serial", before.Text(16)).Must(t)
		n.Gate.Signal(t, syscall.SIGHUP)
	}

	c.nomad(t, "operator", "root", "keyring", "rotate", "-now").Must(t)
	rig.Equal(t, len(c.keyIDs(t)), 2)
	rig.Equal(t, c.runJob(t), "bonjour")
	c.login = c.jobToken(t)

	// This also locks the client out, since its own identity has the old key. So no job runs from here on.
	c.nomad(t, "operator", "root", "keyring", "remove", "-force", old).Must(t)
	rig.Equal(t, slices.Contains(c.keyIDs(t), old), false)
	// The page warns of this, and gives the cure.
	rig.Must(t, c.logIn(oldToken))
	c.emptyVaultsCopy(t).Must(t)
	rig.Fails(t, c.logIn(oldToken), "signature")
}

func (c *cluster) otherWays(t *testing.T) {
	ca, address := rig.NewCA(t), rig.Addr(t)
	cert := ca.Agent(t, "localhost")
	rig.Write(t, filepath.Join(c.page.Dir, "jwks-ca.pem"), rig.Read(t, ca.CertFile))
	p := c.page.Command(t, "Without the packaged units", "127.0.0.1:8653", address, "jwks.pem", cert.CertFile, "jwks-key.pem", cert.KeyFile).Start(t)
	p.Await(t, "it listens", rig.Listening(address))
	c.page.Command(t, "Point Vault at it over TLS", "127.0.0.1:8653", address).Must(t)
	rig.Must(t, c.logIn(c.login))

	c.emptyVaultsCopy(t, "jwks_url=http://"+lowAddress+keysPath, "oidc_discovery_url="+issuer).Must(t)
	rig.Must(t, c.logIn(c.login))
}

func (c *cluster) loseServers(t *testing.T) {
	logsIn := func() {
		t.Helper()
		c.emptyVaultsCopy(t).Must(t)
		rig.Must(t, c.logIn(c.login))
	}
	// A frozen leader is the worst case: the followers' gates hang too, until they have chosen another.
	leader := c.leader(t)
	leader.Nomad.Signal(t, syscall.SIGSTOP)
	logsIn()
	leader.Nomad.Signal(t, syscall.SIGCONT)

	// The publisher stays with the gate that answered last, so that is one of these.
	c.leader(t)
	for _, n := range c.servers {
		n.Gate.Signal(t, syscall.SIGSTOP)
		logsIn()
		n.Gate.Signal(t, syscall.SIGCONT)
	}

	c.leader(t).Nomad.Kill()
	logsIn()

	for _, n := range c.servers {
		n.Gate.Kill()
	}
	rig.Fails(t, c.publisher().Answers(keysPath)(), "502")
	c.host.Healthcert(t, "verify").Exits(t, 1, "see that healthgate is running")
}
