package look_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/look"
	"github.com/healthcert/healthcert/test/rig"
)

func (c *cluster) testConsulAnswers(t *testing.T) {
	p := c.plan(t, checker.Consul, c.token)
	rig.Equal(t, look.ConsulAnswers(t.Context(), p.Node.Agent), true)

	plain := p.Node.Agent
	plain.Consul.Access.TLS = false // Consul answers that with 400
	rig.Equal(t, look.ConsulAnswers(t.Context(), plain), true)

	t.Setenv("CONSUL_HTTP_ADDR", c.consul.Address)
	p.Node.Agent.Consul.Access.Address = rig.Addr(t)
	rig.Equal(t, look.ConsulAnswers(t.Context(), p.Node.Agent), false)
	refuses(t, look.Up(t.Context(), p), "Consul does not answer", "not by this shell's CONSUL_HTTP_ADDR", "systemctl start consul")
	rig.Contains(t, passes(t, look.Bootstrap(t.Context(), p)), "Consul does not answer")
	p.Checker, p.Users.Consul = checker.ConsulScript, user(consulID)
	rig.Contains(t, passes(t, look.Bootstrap(t.Context(), p)), "enable_local_script_checks")
	p.Checker = checker.HTTP
	rig.Equal(t, passes(t, look.Up(t.Context(), p)), "")
}

// tokenWithout returns a token with the least policy, but for the rule that starts with the given text.
func (c *cluster) tokenWithout(t *testing.T, rule string) string {
	t.Helper()
	rig.Contains(t, c.policy, rule)
	return c.consul.Token(t, strings.Replace(c.policy, rule, `service "other"`, 1))
}

func (c *cluster) testHeartbeatToken(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", c.consul.RootToken) // the heartbeat will not have it
	for want, token := range map[string]string{
		"a caller with no token":           "",
		"does not know the token in":       rand.Text(),
		`write the service "nomad"`:        c.tokenWithout(t, `service "nomad"`),
		`write the service "nomad-client"`: c.tokenWithout(t, `service "nomad-client"`),
		`write the service "healthcert"`:   c.tokenWithout(t, `service "healthcert"`),
		"read nodes":                       c.tokenWithout(t, `node_prefix ""`),
		`"nomad", or write the service`:    c.consul.Token(t, `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`),
	} {
		p := c.plan(t, checker.Consul, token)
		for _, p.DryRun = range []bool{false, true} {
			r := look.Up(t.Context(), p)
			refuses(t, r, want, "consul acl token create")
			rig.Equal(t, token != "" && strings.Contains(fmt.Sprint(r), token), false)
		}
	}
	passes(t, look.Up(t.Context(), c.plan(t, checker.ConsulTTL, c.tokenWithout(t, `service "healthcert"`))))
	rig.Contains(t, fmt.Sprint(look.Up(t.Context(), c.plan(t, checker.Consul, c.node.Nomad.ConsulToken)).Warnings), "Nomad's own Consul token")
	oneNode := strings.Replace(c.policy, `node_prefix ""`, `node "consul-1"`, 1)
	passes(t, look.Up(t.Context(), c.plan(t, checker.Consul, c.consul.Token(t, oneNode))))

	p := c.plan(t, checker.Consul, c.token)
	rig.Must(t, os.Remove(p.Node.ConsulTokenFile))
	refuses(t, look.Up(t.Context(), p), "token cannot be read")
}

func (c *cluster) testTokenFix(t *testing.T) {
	p := c.plan(t, checker.Consul, rand.Text())
	p.Command = []string{"echo", "up", "--consul-token-file", p.Node.ConsulTokenFile, "--json"}
	fix := refuses(t, look.Up(t.Context(), p), "does not know")
	access := p.Node.Agent.Consul.Access
	path := strings.Join([]string{filepath.Dir(rig.Peer(t, "consul")), filepath.Dir(rig.Binary(t, "healthcert")), os.Getenv("PATH")}, ":")
	shell := rig.Command("sh", "-c", fix).With(access.Environment()...).With("PATH="+path, "CONSUL_HTTP_TOKEN="+c.consul.RootToken, "HEALTHCERT_CONFIG="+filepath.Join(rig.Dir(t), "none.hcl"))
	p.Node.ConsulTokenFile = filepath.Join(c.node.Dir, "consul-token")
	for range 2 { // the second time, the policy exists
		out := shell.Exits(t, 0, "up --json --consul-token-file "+p.Node.ConsulTokenFile).Output()
		rig.Lacks(t, out, strings.TrimSpace(rig.Read(t, p.Node.ConsulTokenFile)))
		passes(t, look.Up(t.Context(), p))
	}
}

func (c *cluster) testBootstrapTokens(t *testing.T) {
	bootstrap := func(kind checker.Kind, token string) look.Report {
		return look.Bootstrap(t.Context(), c.plan(t, kind, token))
	}
	weak := c.tokenWithout(t, `service "nomad"`)
	passes(t, bootstrap(checker.ConsulHTTP, c.node.Nomad.ConsulToken))
	refuses(t, bootstrap(checker.ConsulHTTP, rand.Text()), "does not know")
	refuses(t, bootstrap(checker.ConsulHTTP, weak), `write the service "nomad"`)
	refuses(t, bootstrap(checker.ConsulHTTP, ""), "no token")
	for _, kind := range []checker.Kind{checker.ConsulTTL, checker.Consul} {
		rig.Equal(t, passes(t, bootstrap(kind, c.token)), "")
		refuses(t, bootstrap(kind, rand.Text()), "does not know")
		rig.Contains(t, passes(t, bootstrap(kind, weak)), `write the service "nomad"`)
	}
}

func (c *cluster) testUnregistered(t *testing.T) {
	p := c.plan(t, checker.Consul, c.consul.Token(t, c.policy+`service "workers" { policy = "write" }`))
	p.Node.Agent.Consul.ClientService = "workers"
	refuses(t, look.Up(t.Context(), p), "Nomad has not registered http.workers")
	rig.Equal(t, passes(t, look.Bootstrap(t.Context(), p)), "")

	standIn := fmt.Sprintf(`{"ID": "healthcert-client-http-%[1]d", "Name": "workers", "Port": %[1]d}`, c.node.Nomad.HTTP)
	_, err := c.consul.API().OK(http.MethodPut, "/v1/agent/service/register", standIn)
	rig.Must(t, err)
	passes(t, look.Up(t.Context(), p))
}

func (c *cluster) testScriptChecks(t *testing.T) {
	p := c.plan(t, checker.ConsulScript, c.token) // that token may not read Consul's settings, but Nomad's may
	refuses(t, look.Bootstrap(t.Context(), p), "enable_local_script_checks off", "--checker consul")
	blind := p
	blind.Node.Agent.Consul.Access.Token = ""
	t.Setenv("CONSUL_HTTP_TOKEN", "")
	rig.Contains(t, passes(t, look.Bootstrap(t.Context(), blind)), "does not say whether enable_local_script_checks is on")

	rig.NeedRoot(t)
	c.consul.Kill()
	rig.Edit(t, filepath.Join(c.consul.ConfigDir, "consul.hcl"), "enable_local_script_checks = false", "enable_local_script_checks = true")
	program := filepath.Join(rig.Dir(t), "consul")
	rig.Command("cp", rig.Peer(t, "consul"), program).Must(t)
	rig.Command("chown", "-R", fmt.Sprint(consulID), filepath.Dir(c.consul.ConfigDir), c.consul.Cert.KeyFile, c.consul.Cert.CertFile, c.consul.CA.CertFile).Must(t)
	c.consul.Process = rig.Command(program, "agent", "-config-dir", c.consul.ConfigDir).As(consulID, consulID).Start(t)
	c.consul.Await(t, "Consul leads", c.consul.API().Answers("/v1/catalog/service/consul?consistent", "consul-1"))
	rig.Equal(t, passes(t, look.Bootstrap(t.Context(), p)), "")
	rig.Equal(t, look.FindConsulUser(t.Context(), rig.Dir(t), "https://"+c.consul.Address).Uid, consulID)

	p.Files = []look.File{{Path: filepath.Join(c.consul.ConfigDir, "healthcert-node-1.json"), Mode: 0o640, Group: probeID}}
	refuses(t, look.Bootstrap(t.Context(), p), "Consul would not start", fmt.Sprint("--group ", consulID))
	p.Files[0].Group = consulID
	passes(t, look.Bootstrap(t.Context(), p))

	rig.Must(t, os.Chmod(filepath.Dir(p.Node.Probe), 0o700))
	run(t, refuses(t, look.Bootstrap(t.Context(), p), "Consul's user", "cannot enter "+filepath.Dir(p.Node.Probe)))
	passes(t, look.Bootstrap(t.Context(), p))
}
