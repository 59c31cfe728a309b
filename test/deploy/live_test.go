//go:build system && linux

package deploy_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A liveNode is a machine on which a Nomad server and a Consul server are running.
type liveNode struct {
	*rig.Machine
	lan        *rig.LAN
	ca         rig.Cert
	consul     *rig.Consul
	nomadToken string
}

const (
	caKeyFile    = "/root/ca-key.pem"
	consulTLSDir = "/etc/consul.d/tls"
)

const onlyPassing = "dns_config {\n  only_passing = true\n}\n"

// newLiveNode returns a machine that is off. Its Consul has the stock settings, and Nomad's config does not mention it.
func newLiveNode(t *testing.T) liveNode {
	t.Helper()
	n := liveNode{lan: rig.NewLAN(t), ca: rig.NomadCA(t)}
	n.Machine = rig.NewMachine(t, n.lan, "node-1")
	installAgents(t, n.Machine, n.ca)
	makeServer(t, n.Machine)
	deliverAgentCert(t, n.Machine, n.ca.NomadCert(t, "server"))
	deliver(t, n.Machine, caKeyFile, rig.Read(t, n.ca.KeyFile))
	n.consul = n.Consul(t)
	return n
}

// start boots a node that has no ACLs, and waits until Nomad is in DNS.
func (n liveNode) start(t *testing.T) {
	t.Helper()
	n.Boot(t)
	n.Sh(t, "systemctl enable --now consul")
	rig.Eventually(t, "Consul leads", n.consul.API().Answers("/v1/catalog/service/consul?consistent", "node-1"))
	n.Sh(t, "systemctl enable --now nomad")
	rig.Eventually(t, "Nomad registers itself", rig.All(n.nomadsChecksPass, n.unchecked))
}

// nomadsChecksPass asks the Consul agent for Nomad's own checks, which are critical for up to 10 s after
// either agent starts. DNS does not show that at once, since the service gets there before its checks do.
func (n liveNode) nomadsChecksPass() error {
	const passing = "/v1/agent/checks?filter=Status+%3D%3D+passing"
	api := n.consul.API()
	return rig.All(api.Answers(passing, "Nomad Server RPC Check"), api.Answers(passing, "Nomad Server Serf Check"))()
}

// startSecureNode boots a node with more config for Consul, and waits until Nomad is in DNS. The agents run as their
// official packages run them: Nomad as root, and Consul as its own user, with files that no one else can read. Both
// have ACLs on, and Consul's API demands a client certificate, for which Nomad borrows Consul's own.
func startSecureNode(t *testing.T, consulConfig string) liveNode {
	t.Helper()
	n := newLiveNode(t)
	c := n.consul
	c.ACL, c.RootToken = true, rand.Text()
	c.TLS, c.CA, c.Address = true, rig.NewCA(t), rig.Loopback(n.Expose(t, 8501))
	c.Cert = c.CA.Agent(t, "server.dc1.consul")
	for name, source := range map[string]string{"ca.pem": c.CA.CertFile, "cert.pem": c.Cert.CertFile, "key.pem": c.Cert.KeyFile} {
		rig.Write(t, n.Path(consulTLSDir+"/"+name), rig.Read(t, source))
	}
	files := fmt.Sprintf("ca_file = \"%[1]s/ca.pem\"\ncert_file = \"%[1]s/cert.pem\"\nkey_file = \"%[1]s/key.pem\"\n", consulTLSDir)
	rig.Write(t, n.Path("/etc/consul.d/secure.hcl"), files+consulConfig+fmt.Sprintf(`
verify_incoming_https = true
ports {
  http  = -1
  https = 8501
}
acl {
  enabled        = true
  default_policy = "deny"
  tokens {
    master = %[1]q
    agent  = %[1]q
  }
}
`, c.RootToken))
	rig.Write(t, n.Path("/etc/nomad.d/secure.hcl"), "acl {\n  enabled = true\n}\nconsul {\naddress = \"127.0.0.1:8501\"\nssl = true\n"+files+"}\n")
	rig.Write(t, n.Path("/etc/systemd/system/nomad.service.d/official.conf"), "[Service]\nUser=root\nEnvironmentFile=-/etc/nomad.d/nomad.env\n")
	n.Offline("sh", "-ec", "cd /etc/consul.d; chown -R consul: .; chmod 640 *.hcl tls/*; chmod 750 tls; chmod 600 tls/key.pem").Must(t)

	n.Boot(t)
	n.Sh(t, "systemctl enable --now consul")
	n.nomadToken = c.NomadToken(t)
	c.LetAnyoneResolve(t)
	deliver(t, n.Machine, "/etc/nomad.d/nomad.env", "CONSUL_HTTP_TOKEN="+n.nomadToken+"\n")
	n.Sh(t, "systemctl enable --now nomad")
	nomad := rig.Client{Base: "https://" + rig.Loopback(n.Expose(t, 4646))}
	nomad.TLS = rig.TLSConfig(n.ca.Pool(), n.ca.NomadCert(t, "cli"))
	rig.Eventually(t, "Nomad leads", func() error {
		_, err := nomad.OK(http.MethodPost, "/v1/acl/bootstrap", "")
		return err
	})
	rig.Eventually(t, "Nomad registers itself", n.unchecked)
	return n
}

// inDNS succeeds if DNS has each of the agent's services, once or more.
func (n liveNode) inDNS() error {
	for _, name := range []string{"http.nomad", "rpc.nomad", "serf.nomad"} {
		if ports, err := n.consul.Lookup(name); err != nil {
			return err
		} else if len(ports) == 0 {
			return fmt.Errorf("%s is not in DNS", name)
		}
	}
	return nil
}

// checked succeeds if the "consul" checker's checks pass: two on each of three services, and the heartbeat's own.
func (n liveNode) checked() error { return rig.All(n.consul.Passing(7), n.inDNS)() }

// unchecked succeeds if the agent is in DNS, and Consul has nothing of ours.
func (n liveNode) unchecked() error {
	return rig.All(n.consul.Passing(0), n.consul.Resolves("healthcert"), n.inDNS)()
}

// asAdmin returns a script that runs in the shell of someone who can manage Consul's ACLs.
func (n liveNode) asAdmin(t *testing.T, script string) rig.Cmd {
	return n.Command(t, "env", "CONSUL_HTTP_ADDR=https://127.0.0.1:8501", "CONSUL_HTTP_TOKEN="+n.consul.RootToken, "CONSUL_CACERT="+consulTLSDir+"/ca.pem",
		"CONSUL_CLIENT_CERT="+consulTLSDir+"/cert.pem", "CONSUL_CLIENT_KEY="+consulTLSDir+"/key.pem", "sh", "-c", script)
}

// history returns text that changes whenever an agent restarts or reloads.
func (n liveNode) history(t *testing.T, unit string) string {
	t.Helper()
	log := n.Sh(t, `journalctl --sync; journalctl --output=cat --unit "$1"`, unit)
	return fmt.Sprintf("%s has the process %s, and reloaded %d times", unit, property(t, n.Machine, unit, "MainPID"), strings.Count(log, "Reloading configuration"))
}

func (n liveNode) agentFiles(t *testing.T) string {
	t.Helper()
	return rig.Snapshot(t, n.Path("/etc/consul.d"), n.Path("/etc/nomad.d"))
}
