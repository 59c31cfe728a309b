package threats_test

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	caFlags   = " --ca-cert nomad-agent-ca.pem --ca-key nomad-agent-ca-key.pem"
	crlSource = "http://127.0.0.1:8500/v1/kv/healthcert/crl?raw"
)

// A cluster is a Nomad server and a Nomad client, each beside a Consul agent with ACLs, and a load balancer.
// Every host has a delegate of its own, and both nodes read the agent CA's CRL from Consul. Both gates allow
// lb-1, which is the load balancer, and lb-2, which is only a name.
type cluster struct {
	ca rig.Cert
	// roots are the CAs under which the test trusts an agent or a gate.
	roots *x509.CertPool
	page  *rig.Page
	// operator is where the agent CA's key lives.
	operator       *machine
	server, client *machine
	balancer       *balancer
	// outsider is the host from which the thief connects.
	outsider rig.Host
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	lan := rig.NewLAN(t)
	c := &cluster{ca: rig.NomadCA(t), outsider: lan.Host}
	c.roots = c.ca.Pool()
	c.page = rig.OpenPage(t, "threat-model.md", c.ca)
	c.operator = newMachine(t, lan, "operator", c.page.Dir)
	c.server = newMachine(t, lan, "node-1", c.page.Dir)
	c.client = newMachine(t, lan, "node-2", c.page.Dir)
	c.balancer = &balancer{machine: newMachine(t, lan, "lb-1", c.page.Dir)}

	c.startAgents(t)
	c.startCRL(t)
	for _, node := range c.nodes() {
		c.setUpNode(t, node)
	}
	c.setUpBalancer(t)
	return c
}

func (c *cluster) nodes() []*machine { return []*machine{c.server, c.client} }

func (c *cluster) hosts() []*machine { return append(c.nodes(), c.balancer.machine) }

func (c *cluster) startAgents(t *testing.T) {
	t.Helper()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, NoScripts: true, Host: c.server.Host})
	c.server.consul = consul
	c.client.consul = consul.StartClient(t, rig.ClientOptions{
		Name: "consul-2", Host: c.client.Host, Extra: `acl { token_ttl = "1s" }`,
	})
	token := consul.NomadToken(t)
	for _, node := range c.nodes() {
		node.nomad = rig.NewNomad(t, rig.NomadOptions{
			Name: node.Name, CA: c.ca, Join: c.server.nomad, Host: node.Host, Consul: node.consul, ConsulToken: token,
		})
		node.RunNomad(t, node.nomad)
		node.nomad.AwaitHealthy(t)
		node.Env = append(node.Env, "CONSUL_HTTP_TOKEN="+consul.RootToken)
	}
	c.operator.Env = append(c.operator.Env,
		"CONSUL_HTTP_TOKEN="+consul.RootToken, "CONSUL_HTTP_ADDR="+consul.AddressFrom(c.operator.Host))
	// DNS follows up to 10 s later, once Consul has run Nomad's own checks.
	rig.Eventually(t, "the agents register", rig.All(
		consul.API().Answers("/v1/catalog/service/nomad", `"http"`, `"rpc"`, `"serf"`),
		consul.API().Answers("/v1/catalog/service/nomad-client", `"http"`),
	))
}

func (c *cluster) startCRL(t *testing.T) {
	t.Helper()
	c.operator.Sh(t, `healthcert revoke --crl fleet.crl --new`+caFlags+`
consul kv put healthcert/crl @fleet.crl
consul acl policy create -name crl -rules 'key "healthcert/crl" { policy = "read" }'
consul acl token update -id 00000000-0000-0000-0000-000000000002 -merge-policies -policy-name crl`).Must(t)
	anonymous := rig.Client{From: c.client.Host}
	rig.Eventually(t, "anyone can read the CRL", anonymous.Answers(crlSource))
}

// newDelegate makes a delegate of the agent CA for a host, and returns its directory.
func (c *cluster) newDelegate(t *testing.T, name string) string {
	t.Helper()
	dir := filepath.Join(rig.Dir(t), name)
	c.operator.Sh(t, "healthcert delegate --node "+name+" --out "+dir+caFlags).Must(t)
	return dir
}

func (c *cluster) setUpNode(t *testing.T, node *machine) {
	t.Helper()
	node.Sh(t, rig.OpenPage(t, "up.md", c.ca).Block(t, "Make the heartbeat's token", "sh")).Must(t)
	node.Sh(t, fmt.Sprintf("healthcert up --delegate %s --consul-token-file %s --crl '%s' --gate-listen 0.0.0.0:4649 "+
		"--allow health=lb-1 --allow health=lb-2 --allow metrics=lb-1 --allow jwks=lb-1",
		c.newDelegate(t, node.Name), tokenFile, crlSource)).Must(t)
}

func (c *cluster) setUpBalancer(t *testing.T) {
	t.Helper()
	rig.Write(t, c.balancer.Path("/etc/nomad.d/tls/ca.pem"), rig.Read(t, c.ca.CertFile))
	c.balancer.Sh(t, fmt.Sprintf("healthcert up --agent-ca /etc/nomad.d/tls/ca.pem --node lb-1 --delegate %s "+
		"--checker haproxy --gate %s:4649", c.newDelegate(t, "lb-1"), c.server.IP)).Must(t)
	c.balancer.start(t)
}

// inDNS checks that Consul's DNS has both agents, and nothing else under their names.
func (c *cluster) inDNS() error {
	consul := c.server.consul
	return rig.All(consul.Resolves("nomad", 4646, 4647, 4648), consul.Resolves("nomad-client", 4646))()
}

// assertWell shows that every rightful holder works: verify passes on each host, and HAProxy's checks pass.
func (c *cluster) assertWell(t *testing.T) {
	t.Helper()
	for _, host := range c.hosts() {
		rig.Eventually(t, "verify passes on "+host.Name, host.Sh(t, "healthcert verify").ExitsWith(t, 0))
	}
	rig.Eventually(t, "the agents are in DNS", c.inDNS)
	c.balancer.awaitCheck(t)
}

// runJob registers a job that no node can run, so that it exists and costs nothing.
func runJob(nomad rig.Client, name string) error {
	const job = `{"Job": {"ID": %q, "Datacenters": ["nowhere"], "TaskGroups": [{"Name": "main", "Tasks": [
		{"Name": "main", "Driver": "raw_exec", "Config": {"command": "true"}}]}]}}`
	_, err := nomad.OK(http.MethodPut, "/v1/jobs", fmt.Sprintf(job, name))
	return err
}
