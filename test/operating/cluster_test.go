package operating_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	stateDir  = "/var/lib/healthcert"
	tokenFile = "/var/lib/healthcert/consul-token"
	caFlags   = " --ca-cert nomad-agent-ca.pem --ca-key nomad-agent-ca-key.pem"
	crlSource = "http://127.0.0.1:8500/v1/kv/healthcert/crl?raw"

	// The comments with which the page says where a step runs.
	atTheCA   = "where the agent CA's key lives"
	onTheNode = "on the node"
)

// A cluster is a Nomad server and its clients, each beside a Consul agent with ACLs.
// Each node has a delegate and a token of its own, and reads the agent CA's CRL from Consul.
type cluster struct {
	// T is the test that the cluster's processes belong to, so that they outlast a job.
	T    *testing.T
	lan  *rig.LAN
	ca   rig.Cert
	page *rig.Page
	// operator is where the agent CA's key lives.
	operator              *rig.Sandbox
	server, client, clone *node
	nomadsToken           string
}

type node struct {
	*rig.Sandbox
	nomad  *rig.Nomad
	consul *rig.Consul
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{T: t, lan: rig.NewLAN(t), ca: rig.NomadCA(t)}
	c.page = rig.OpenPage(t, "operating.md", c.ca)
	c.operator = c.newHost("operator")
	c.server = &node{Sandbox: c.newHost("node-1")}
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, NoScripts: true, Host: c.server.Host})
	c.server.consul, c.nomadsToken = consul, consul.NomadToken(t)
	c.operator.Env = append(c.operator.Env,
		"CONSUL_HTTP_TOKEN="+consul.RootToken, "CONSUL_HTTP_ADDR="+consul.AddressFrom(c.operator.Host))
	c.startNomad(c.server)
	c.client = c.addClient(c.newHost("node-2"))

	revocationPage := rig.OpenPage(t, "revocation.md", c.ca)
	for _, heading := range []string{"Start a CRL", "Let the nodes read it"} {
		c.operator.Sh(t, revocationPage.Block(t, heading, "sh")).Must(t)
	}
	for _, n := range []*node{c.server, c.client} {
		rig.Eventually(t, "anyone can read the CRL", rig.Client{From: n.Host}.Answers(crlSource))
		rig.Eventually(t, "the agent is in DNS", c.inDNS(n))
		c.operator.Sh(t, "healthcert delegate --node "+n.Name+" --out "+n.Name+caFlags).Must(t)
		c.makeToken(t, n)
		n.Sh(t, fmt.Sprintf("healthcert up --delegate %s --consul-token-file %s --crl '%s'", n.Name, tokenFile, crlSource)).Must(t)
	}
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok"})
	return c
}

func (c *cluster) newHost(name string) *rig.Sandbox {
	return rig.NewSandbox(c.T, c.lan, name, c.page.Dir)
}

// addClient starts the client agents of Consul and Nomad on a host, both under the host's name.
func (c *cluster) addClient(host *rig.Sandbox) *node {
	n := &node{Sandbox: host}
	// By default, an agent would take a deleted token for 30 s.
	options := rig.ClientOptions{Name: n.Name, Host: n.Host, Extra: `acl { token_ttl = "1s" }`}
	n.consul = c.server.consul.StartClient(c.T, options)
	c.startNomad(n)
	return n
}

func (c *cluster) startNomad(n *node) {
	n.nomad = rig.NewNomad(c.T, rig.NomadOptions{
		Name: n.Name, CA: c.ca, Join: c.server.nomad, Host: n.Host, Consul: n.consul, ConsulToken: c.nomadsToken,
	})
	n.RunNomad(c.T, n.nomad)
	n.Env = append(n.Env, "CONSUL_HTTP_TOKEN="+n.consul.RootToken)
}

func (c *cluster) makeToken(t *testing.T, n *node) {
	t.Helper()
	n.Sh(t, rig.OpenPage(t, "up.md", c.ca).Block(t, "Make the heartbeat's token", "sh")).Must(t)
}

// inDNS returns a check that DNS has a node's agent.
func (c *cluster) inDNS(n *node) func() error {
	service := "nomad-client"
	if n == c.server {
		service = "http.nomad"
	}
	return func() error {
		addresses, err := c.server.consul.Addresses(service)
		if err == nil && !slices.Contains(addresses, n.IP+":4646") {
			err = fmt.Errorf("%s is not among %q", n.Name, addresses)
		}
		return err
	}
}

// not returns a check that another fails with a message.
func not(check func() error, message string) func() error {
	return func() error {
		if err := check(); err == nil || !strings.Contains(err.Error(), message) {
			return fmt.Errorf("want the error %q, got %w", message, err)
		}
		return nil
	}
}

// states holds the state of each node in "healthcert fleet", by Consul's name for the node.
type states map[string]string

// awaitFleet waits until fleet lists exactly these nodes and gives these reasons. It must exit 0 only if all are ok.
func (c *cluster) awaitFleet(t *testing.T, want states, reasons ...string) {
	t.Helper()
	var result rig.Result
	rig.Eventually(t, "fleet shows the states", func() error {
		result = c.operator.Sh(t, "healthcert fleet --json").Run(t)
		var fleet struct {
			Nodes []struct{ Node, State string }
		}
		err := json.Unmarshal([]byte(result.Stdout), &fleet)
		got := states{}
		for _, n := range fleet.Nodes {
			got[n.Node] = n.State
		}
		lacksReason := slices.ContainsFunc(reasons, func(why string) bool { return !strings.Contains(result.Stdout, why) })
		if err != nil || !maps.Equal(got, want) || lacksReason {
			return fmt.Errorf("want %v and %q in:\n%s", want, reasons, result.Output())
		}
		return nil
	})
	isGreen := !slices.ContainsFunc(slices.Collect(maps.Values(want)), func(state string) bool { return state != "ok" })
	rig.Equal(t, result.Code == 0, isGreen)
}

func awaitVerify(t *testing.T, host *rig.Sandbox) {
	t.Helper()
	rig.Eventually(t, "verify passes on "+host.Name, host.Sh(t, "healthcert verify").ExitsWith(t, 0))
}

func certificate(t *testing.T, file string) *x509.Certificate {
	t.Helper()
	certs, err := pemfile.Certificates(file)
	rig.Must(t, err)
	return certs[0]
}

// signer returns the node's delegate or node CA.
func (n *node) signer(t *testing.T) *x509.Certificate {
	t.Helper()
	return certificate(t, n.Path(stateDir+"/delegate/cert.pem"))
}

func (n *node) token(t *testing.T) string {
	t.Helper()
	return strings.TrimSpace(rig.Read(t, n.Path(tokenFile)))
}

// knowsToken returns a check that Consul's server has a token.
func (c *cluster) knowsToken(secret string) func() error {
	client := c.server.consul.API()
	client.Header.Set("X-Consul-Token", secret)
	return client.Answers("/v1/acl/token/self")
}

var printedSerial = regexp.MustCompile(`--serial ([0-9a-f]+)`)

// serialIn returns the serial that a command has told the operator to revoke.
func serialIn(t *testing.T, output string) string {
	t.Helper()
	rig.Contains(t, output, "--serial ")
	return printedSerial.FindStringSubmatch(output)[1]
}

// revoke follows the page with a serial that a command has printed, which must be that of the old delegate.
func (c *cluster) revoke(t *testing.T, serial string, old *x509.Certificate) {
	t.Helper()
	isRevoked := func() bool {
		c.server.Sh(t, "healthcert renew --once").Must(t) // which spares the wait for the next fetch
		store, err := revocation.ReadStore(c.server.Path(stateDir + "/" + revocation.StoreDir))
		rig.Must(t, err)
		return store.HasRevoked(old.SerialNumber, c.ca.Leaf())
	}
	rig.Equal(t, isRevoked(), false)
	c.operator.Sh(t, c.page.Steps(t, "Revoke the old delegate", "SERIAL", serial).Next(t, atTheCA)).Must(t)
	rig.Equal(t, isRevoked(), true)
}
