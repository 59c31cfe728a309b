package gateconfig

import (
	"cmp"
	"crypto/tls"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/policy"
)

// Read takes the gate's settings from a file's top level. It hands each identity
// block, with the name that it declares, to eachIdentity to read the rest.
func Read(root *hclfile.Block, eachIdentity func(*hclfile.Block, policy.Name)) Settings {
	c := Settings{Path: root.File(), Node: root.Text("node", ""), StateDir: root.Path("state_dir", DefaultStateDir)}
	c.IdentityCAFile = root.Path("identity_ca_file", "")
	c.NodeCAFile = root.Path("node_ca_file", "")
	if agent := root.Block("agent"); agent != nil {
		c.readAgent(agent)
	} else {
		root.Fail("", "an agent block is required, with at least ca_file")
	}
	c.readNode(root)
	for _, b := range root.Blocks("identity", "name") {
		role, err := policy.ParseRole(b.Text("role", string(policy.Health)))
		if err != nil {
			b.Fail("role", "%v", err)
		}
		name, _ := policy.NewName(c.Node, c.Agent.Region.String(), role) // each part has been checked
		c.Gate.Allowed = append(c.Gate.Allowed, name)
		eachIdentity(b, name)
	}
	c.readGate(root.BlockOrEmpty("gate"))
	return c
}

func (c *Settings) readAgent(b *hclfile.Block) {
	tlsVersions := map[string]uint16{"tls12": tls.VersionTLS12, "tls13": tls.VersionTLS13}
	c.Agent = Agent{
		Address:         cmp.Or(b.HostPort("address"), network.HostPort{Host: "127.0.0.1", Port: 4646}),
		CAFile:          b.RequiredPath("ca_file"),
		Timeout:         b.Duration("timeout", DefaultAgentTimeout),
		ServerName:      b.Text("server_name", ""),
		TLSMinVersion:   tlsVersions[b.Text("tls_min_version", "tls12")],
		TLSCipherSuites: readCipherSuites(b),
	}
	c.Agent.CertFile, c.Agent.KeyFile = b.Pair()
	if c.Agent.Timeout > MaxAgentTimeout {
		b.Fail("timeout", "timeout is over the limit of %s", MaxAgentTimeout)
	}
	if c.Agent.TLSMinVersion == 0 {
		b.Fail("tls_min_version", `tls_min_version must be "tls12" or "tls13"`)
	}
	var err error
	if c.Agent.Region, err = nomad.ParseRegion(b.Text("region", "global")); err != nil {
		b.Fail("region", "%v", err)
	}
}

// readCipherSuites has the same default as Nomad, which leaves out CBC.
func readCipherSuites(b *hclfile.Block) []uint16 {
	wanted := b.List("tls_cipher_suites")
	ids := []uint16{} // crypto/tls would take nil for its own default
	var secure []string
	for _, suite := range tls.CipherSuites() {
		secure = append(secure, suite.Name)
		isDefault := !strings.Contains(suite.Name, "_CBC_")
		if slices.Contains(wanted, suite.Name) || (wanted == nil && isDefault) {
			ids = append(ids, suite.ID)
		}
	}
	for _, name := range wanted {
		if !slices.Contains(secure, name) {
			b.Fail("tls_cipher_suites", "tls_cipher_suites: %q is unknown or insecure; "+
				"use a name such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", name)
			break
		}
	}
	return ids
}

// readNode falls back on the host's name, as Nomad does.
func (c *Settings) readNode(root *hclfile.Block) {
	if c.Node == "" {
		c.Node, _ = os.Hostname() // on failure, the empty name is refused below
	}
	if c.Agent.Region.String() == "" { // already reported
		return
	}
	name, err := policy.NewName(c.Node, c.Agent.Region.String(), policy.Health)
	if err != nil {
		root.Fail("node", "%v; set node to a name that does", err)
	}
	c.Node = name.Node()
}

func (c *Settings) readGate(b *hclfile.Block) {
	c.Gate.SocketGroup = b.Text("socket_group", "")
	c.Gate.DenyFile = b.Path("deny_file", filepath.Join(c.StateDir, DefaultDenyFile))
	c.Gate.MetricsListen = b.HostPort("metrics_listen")
	var err error
	if c.Gate.Listen, err = network.ParseAddress(b.Text("listen", DefaultListen)); err != nil {
		b.Fail("listen", "listen: %v", err)
	} else if c.Gate.SocketGroup != "" && !c.Gate.Listen.IsSocket() {
		b.Fail("socket_group", "socket_group needs listen to be a unix:// socket")
	}
	c.Gate.CertFile, c.Gate.KeyFile = b.Pair()
	if c.Gate.CertFile == "" {
		c.Gate.CertFile, c.Gate.KeyFile = c.Agent.CertFile, c.Agent.KeyFile
	}
	for _, allow := range b.Blocks("allow", "role") {
		c.readAllow(allow)
	}
}

func (c *Settings) readAllow(b *hclfile.Block) {
	nodes := b.List("nodes")
	role, err := policy.ParseRole(b.Label())
	if err != nil {
		b.Fail("", "%v", err)
		return
	}
	if nodes == nil {
		b.Fail("nodes", "nodes is required")
	}
	region := c.Agent.Region.String() // "" after a mistake that is already reported
	for _, node := range nodes {
		name, err := policy.NewName(node, region, role)
		if err != nil && region != "" {
			b.Fail("nodes", "%v", err)
		}
		c.Gate.Allowed = append(c.Gate.Allowed, name)
	}
}
