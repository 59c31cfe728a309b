// Package workload_test follows docs/workload-identity.md on real Nomad and Vault.
package workload_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	keysPath = "/.well-known/jwks.json"
	// issuer has a path, under which Nomad advertises its keys but does not serve them.
	issuer = "http://" + lowAddress + "/nomad/prod"
)

// A cluster is three servers and a client with ACLs on, each with a gate, and a Vault with a key publisher.
type cluster struct {
	page    *rig.Page
	vault   *rig.Vault
	servers []*rig.Node
	client  *rig.Node
	// token is Nomad's management token, and login is a job's token for Vault.
	token, login string
	// host has the Vault server's healthcert files.
	host *rig.Node
}

func startCluster(t *testing.T) *cluster {
	rig.NeedRoot(t)
	ca := rig.NomadCA(t)
	c := &cluster{page: rig.OpenPage(t, "workload-identity.md", ca), vault: rig.StartVault(t), host: rig.NewNode(t, nil)}
	c.page.Replacements = []string{
		"https://vault.example.com:8200", c.vault.URL, "/etc/nomad.d/vault-ca.pem", c.vault.CAFile,
		"/etc/healthcert", c.page.Dir, "/var/lib/healthcert", c.host.StateDir,
	}
	settings := c.page.Block(t, "Tell Nomad about Vault", "hcl")
	for i := range 3 {
		agent := rig.NewNomad(t, rig.NomadOptions{Name: fmt.Sprint("server-", i), CA: ca, Expect: 3, ACL: true, Extra: settings})
		c.servers = append(c.servers, rig.NewNode(t, agent))
		rig.Write(t, filepath.Join(agent.ConfigDir, "join.hcl"), fmt.Sprintf(
			"server {\n  oidc_issuer = %q\n  server_join {\n    retry_join = [%q]\n    retry_interval = \"200ms\"\n  }\n}\n",
			issuer, rig.Loopback(c.servers[0].Nomad.Serf)))
		agent.Start(t)
		c.page.Replacements = append(c.page.Replacements, fmt.Sprintf("10.0.0.%d:4649", i+1), c.servers[i].GateAddress)
	}
	first := c.servers[0].Nomad
	first.AwaitHealthy(t)
	c.client = rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{Name: "client-1", Join: first, ACL: true, Extra: settings}))
	rig.Edit(t, filepath.Join(c.client.Nomad.ConfigDir, "nomad.hcl"), `,vault"`, `"`) // from the fingerprints that are turned off
	c.client.Nomad.Start(t)
	c.client.Nomad.AwaitHealthy(t)
	var token struct{ SecretID string }
	rig.Must(t, json.Unmarshal([]byte(first.CLI(t, "acl", "bootstrap", "-json").Must(t)), &token))
	c.token = token.SecretID
	c.page.Env = slices.Concat(c.page.Env, c.vault.Env(), c.nomad(t).Env)

	for _, n := range append([]*rig.Node{c.client}, c.servers...) {
		n.Bootstrap(t, "--node-ca", "--checker", "haproxy").Must(t)
		c.page.Command(t, "Let it in on each Nomad server", "healthcert up", upWithoutSystemd(t, n), "0.0.0.0:4649", n.GateAddress).Must(t)
		n.StartGate(t)
	}
	return c
}

func upWithoutSystemd(t *testing.T, n *rig.Node, flags ...string) string {
	return render.Shell(append(n.Healthcert(t, "up", "--no-start", "--state-dir", n.StateDir).Args, flags...)...)
}

// startPublisher sets the Vault server up as the page says, and starts the programs that "up" prints.
func (c *cluster) startPublisher(t *testing.T) {
	c.page.Follow(t, "Make its delegate")
	output := c.page.Command(t, "Start the key publisher", "healthcert up", upWithoutSystemd(t, c.host)).
		Exits(t, 0, "--allow jwks=vault-1").Stdout
	_, programs, _ := strings.Cut(output, "Keep these running:\n")
	programs, _, _ = strings.Cut(programs, "\n\n")
	for line := range strings.Lines(programs) {
		rig.Command("sh", "-c", "exec "+line).With(c.page.Env...).Start(t)
	}
	rig.Eventually(t, "the keys are served", c.publisher().Answers(keysPath, `"kid"`))
}

func (c *cluster) publisher() rig.Client { return rig.Client{Base: "http://" + lowAddress} }

// nomad returns a command that goes to the client agent, with the management token.
func (c *cluster) nomad(t *testing.T, args ...string) rig.Cmd {
	return c.client.Nomad.CLI(t, args...).With("NOMAD_TOKEN=" + c.token)
}

// runJob runs the page's job afresh, and returns what it printed.
func (c *cluster) runJob(t *testing.T, edits ...string) string {
	c.nomad(t, "job", "stop", "-purge", "-detach", "hello").Run(t)
	rig.Write(t, filepath.Join(c.page.Dir, "hello.nomad.hcl"), strings.NewReplacer(edits...).Replace(c.page.Block(t, "Run a job", "hcl")))
	run := c.page.Command(t, "Run a job", edits...)
	run.Args = append([]string{"timeout", "90"}, run.Args...)
	lines := strings.Split(strings.TrimSpace(run.Must(t)), "\n")
	return lines[len(lines)-1]
}

// jobToken returns a token of the page's job that Vault has not seen.
func (c *cluster) jobToken(t *testing.T) string {
	return c.runJob(t, "vault {}", "identity {\n name = \"test\"\n aud = [\"vault.io\"]\n ttl = \"1h\"\n file = true\n }",
		`"{{ with secret \"jobs/data/hello\" }}{{ .Data.data.greeting }}{{ end }}"`, `"unused"`, "/greeting\"]", "/nomad_test.jwt\"]", "bonjour", "^ey")
}

func (c *cluster) logIn(token string) error {
	_, err := c.vault.As("").OK(http.MethodPost, "/v1/auth/jwt-nomad/login", fmt.Sprintf(`{"jwt": %q}`, token))
	return err
}

// emptyVaultsCopy writes the auth method's config again, so that the next login must fetch the keys.
func (c *cluster) emptyVaultsCopy(t *testing.T, replacements ...string) rig.Cmd {
	return c.page.Command(t, "Point Vault at it", append(replacements, "vault auth enable -path=jwt-nomad jwt", "")...)
}

func (c *cluster) keyIDs(t *testing.T) (ids []string) {
	body, err := c.publisher().Get(keysPath)
	rig.Must(t, err)
	var set struct{ Keys []struct{ Kid string } }
	rig.Must(t, json.Unmarshal([]byte(body), &set))
	for _, key := range set.Keys {
		ids = append(ids, key.Kid)
	}
	return ids
}

func (c *cluster) leader(t *testing.T) (leader *rig.Node) {
	rig.Eventually(t, "every server has the same leader", func() error {
		for _, n := range c.servers {
			var agree []func() error
			for _, other := range c.servers {
				agree = append(agree, other.Nomad.API().Answers("/v1/status/leader", rig.Loopback(n.Nomad.RPC)))
			}
			if rig.All(agree...)() == nil {
				leader = n
				return nil
			}
		}
		return errors.New("they differ")
	})
	return leader
}
