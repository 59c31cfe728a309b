//go:build bench

package bench_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// BenchmarkFootprint measures all that "up" starts on a Nomad server, beside Vault Agent. The
// renewer and Vault Agent both log in by AppRole, and keep one certificate from the same Vault.
func BenchmarkFootprint(b *testing.B) {
	consul, vault := rig.StartConsul(b, rig.ConsulOptions{ACL: true, NoScripts: true}), rig.StartVault(b)
	n := rig.NewNode(b, rig.StartNomad(b, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(b), ACL: true}))
	vault.MountDelegate(b, "pki", n.Nomad.CA)
	vault.EnableAuth(b, "approle", "approle")
	ours, agent := startWhatUpStarts(b, n, vault), startVaultAgent(b, vault)
	rig.Eventually(b, "the checks pass", consul.Passing(7))
	time.Sleep(time.Minute)

	b.ReportMetric(0, "ns/op")
	var memory float64
	for name, p := range ours {
		memory += p.ProportionalMiB(b)
		b.ReportMetric(p.ProportionalMiB(b), name+"-PSS-MiB")
	}
	b.ReportMetric(memory, "all-PSS-MiB")
	b.ReportMetric(agent.ProportionalMiB(b), "vault-agent-PSS-MiB")
	b.ReportMetric(memory/agent.ProportionalMiB(b), "all-PSS-x-vault-agent")
	b.ReportMetric(ours["renewer"].ResidentMiB(b), "renewer-RSS-MiB")
	b.ReportMetric(ours["renewer"].ResidentMiB(b)/agent.ResidentMiB(b), "renewer-RSS-x-vault-agent")

	// Consul's agent logs each write to the catalog, even one that changes nothing there.
	writes := func() int { return strings.Count(consul.Log(), "Synced ") }
	index, written, started, ran := catalogIndex(b, consul), writes(), time.Now(), map[string]time.Duration{}
	if written == 0 {
		b.Fatal("Consul has logged no write, not even of our checks")
	}
	for name, p := range ours {
		ran[name] = p.CPUTime(b)
	}
	time.Sleep(time.Minute)
	var percent float64
	for name, p := range ours {
		own := 100 * (p.CPUTime(b) - ran[name]).Seconds() / time.Since(started).Seconds()
		percent += own
		b.ReportMetric(own, name+"-CPU-%")
	}
	b.ReportMetric(percent, "all-CPU-%")
	b.ReportMetric(float64(writes()-written), "catalog-writes")
	rig.Equal(b, catalogIndex(b, consul), index)
	rig.Must(b, consul.Passing(7)())
}

// startWhatUpStarts sets the node up, and starts its programs as the packaged units do.
func startWhatUpStarts(b *testing.B, n *rig.Node, vault *rig.Vault) map[string]*rig.Process {
	issuer := rig.Write(b, filepath.Join(n.Dir, "issuer.hcl"), vault.IssuerBlock("pki", vault.AddAppRole(b, "approle", "node-1", "pki").Block()))
	policy := n.Healthcert(b, "config", "consul-policy", "--nomad-config", n.Nomad.ConfigDir).Must(b)
	token := rig.Write(b, filepath.Join(n.Dir, "token"), n.Nomad.Consul.Token(b, policy))
	steps := n.Bootstrap(b, "--issuer-config", issuer, "--checker", "consul", "--consul-token-file", token).Must(b)
	n.SetIdentity(b, `ttl = "1h"`) // so that the renewer has to issue

	copies := rig.Dir(b)
	copier := rig.Program(b, "healthgate", "--config", n.Config, "--copy-to", copies).Start(b)
	copier.Await(b, "the copies are there", rig.All(copier.Logged("ca.pem"), copier.Logged("agent.pem")))
	renewer := n.Healthcert(b, "renew").Start(b)
	renewer.Await(b, "the renewer issues", renewer.Logged("msg=issued"))
	return map[string]*rig.Process{
		"copier": copier, "renewer": renewer,
		"gate":      rig.Program(b, "healthgate", "--config", n.Config, "--copy-from", copies).Start(b),
		"heartbeat": rig.StartPrinted(b, steps, "heartbeat"),
	}
}

func startVaultAgent(b *testing.B, vault *rig.Vault) *rig.Process {
	vault.Write(b, "pki/roles/agent", rig.Fields{"allowed_domains": "invalid", "allow_subdomains": true, "key_type": "ec", "max_ttl": "1h"})
	vault.Write(b, "sys/policies/acl/agent", rig.Fields{"policy": `path "pki/issue/agent" { capabilities = ["update"] } path "auth/token/*" { capabilities = ["read", "update"] }`})
	dir, login := rig.Dir(b), vault.AddAppRole(b, "approle", "agent", "agent")
	// A copy shares no pages with the Vault server, which on a real node is elsewhere.
	program := rig.Write(b, filepath.Join(dir, "vault"), rig.Read(b, rig.Peer(b, "vault")))
	rig.Must(b, os.Chmod(program, 0o755))
	agent := rig.Command(program, "agent", "-config", rig.Write(b, filepath.Join(dir, "agent.hcl"), fmt.Sprintf(`
vault {
  address = %q
  ca_cert = %q
}
auto_auth {
  method "approle" {
    config = { role_id_file_path = %q, secret_id_file_path = %q }
  }
}
template {
  destination = %q
  contents    = "{{ with pkiCert \"pki/issue/agent\" \"common_name=a.invalid\" }}{{ .Cert }}{{ .Key }}{{ end }}"
}
`, vault.URL, vault.CAFile, login.RoleIDFile, login.SecretIDFile, filepath.Join(dir, "agent.pem")))).Start(b)
	agent.Await(b, "Vault Agent renders", agent.Logged("rendered"))
	return agent
}

// catalogIndex returns a number that grows with each change to a service or a check.
func catalogIndex(b *testing.B, consul *rig.Consul) string {
	reply, err := consul.API().Do(http.MethodGet, "/v1/health/state/any", "")
	rig.Must(b, err)
	return reply.Header.Get("X-Consul-Index")
}
