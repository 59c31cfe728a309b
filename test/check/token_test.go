package check_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// tokenWithout returns a token with the least policy, but for the rule that starts with the given text.
func (c *cluster) tokenWithout(t *testing.T, rule string) string {
	t.Helper()
	rig.Contains(t, c.policy, rule)
	return c.consul.Token(t, strings.Replace(c.policy, rule, `service "other"`, 1))
}

func (c *cluster) testToken(t *testing.T) {
	n := newNode(t, c.server)
	operators := "CONSUL_HTTP_TOKEN=" + c.consul.RootToken // the heartbeat will not have it
	refuses(t, n.up(t).With(operators), "a caller with no token", "consul acl token create",
		"ACLs are on", "CONSUL_HTTP_TOKEN must hold one that may write ACLs")
	for want, token := range map[string]string{
		"does not know the token in":     rand.Text(),
		`write the service "nomad"`:      c.tokenWithout(t, `service "nomad"`),
		`write the service "healthcert"`: c.tokenWithout(t, `service "healthcert"`),
		"read nodes":                     c.tokenWithout(t, `node_prefix ""`),
		`"healthcert", or write the`:     c.consul.Token(t, `node_prefix "" { policy = "read" }`),
	} {
		for _, up := range []rig.Cmd{n.up(t, tokenFlag(t, token)), n.dryRun(t, tokenFlag(t, token)).With(operators)} {
			refuses(t, up, want, "consul acl token create")
			rig.Lacks(t, up.Run(t).Output(), token, c.consul.RootToken)
		}
	}
	refuses(t, newNode(t, c.client).up(t, tokenFlag(t, c.token)), `write the service "nomad-client"`)
	refuses(t, n.up(t, "--consul-token-file", filepath.Join(n.Dir, "missing")), "token cannot be read")

	oneNode := strings.Replace(c.policy, `node_prefix ""`, `node "consul-1"`, 1)
	accepts(t, n.dryRun(t, tokenFlag(t, c.consul.Token(t, oneNode))))

	// A token that was made for another node sees that node's agent in the catalog, and not this one.
	const other = `{"Node": "other", "Address": "127.0.0.9", "Service": {"Service": "nomad-client", "Port": 4646}}`
	_, err := c.consul.API().OK(http.MethodPut, "/v1/catalog/register", other)
	rig.Must(t, err)
	client := newNode(t, c.client)
	otherNode := strings.Replace(client.leastPolicy(t), `node_prefix ""`, `node "other"`, 1)
	refuses(t, client.dryRun(t, tokenFlag(t, c.consul.Token(t, otherNode))), "read nodes")
}

func (c *cluster) testBootstrapToken(t *testing.T) {
	n := newNode(t, c.server)
	n.bootstrap(t, tokenFlag(t, rand.Text())).Exits(t, 1, "does not know")
	rig.Equal(t, accepts(t, n.bootstrap(t, tokenFlag(t, c.token))), "")
	rig.Contains(t, accepts(t, n.bootstrap(t, tokenFlag(t, c.tokenWithout(t, `service "nomad"`)))), "write the service")
	n.bootstrap(t, "--consul-token-file", filepath.Join(n.Dir, "missing")).Exits(t, 1, "cannot be read")
}

func (c *cluster) testTokenRemedy(t *testing.T) {
	// A token that lies in the state directory is used. Only if it will not do is another made.
	provided := newNode(t, c.server)
	file := rig.Write(t, filepath.Join(provided.StateDir, "consul-token"), rand.Text())
	rerun := refuses(t, provided.up(t), "a caller with no token", "--consul-token-file "+file)
	rig.Lacks(t, rerun, "token create")
	refuses(t, provided.shell(t, rerun), "does not know", "consul acl token create")
	rig.Write(t, file, c.token)
	accepts(t, provided.shell(t, rerun))

	for _, agent := range []*rig.Nomad{c.server, c.client} {
		n := newNode(t, agent)
		fix := refuses(t, n.up(t, tokenFlag(t, rand.Text())), "does not know")
		remedy := n.shell(t, fix).With(consulVariables(c.consul)...).
			With("CONSUL_CACERT="+c.consul.CA.CertFile, "PATH="+path(t)+":"+filepath.Dir(rig.Peer(t, "consul")))
		tokenFile := filepath.Join(n.StateDir, "consul-token")
		for range 2 {
			output := remedy.With("CONSUL_HTTP_TOKEN="+c.consul.RootToken).Exits(t, 0).Output()
			rig.Lacks(t, output, strings.TrimSpace(rig.Read(t, tokenFile)))
			accepts(t, n.up(t))
		}

		working := rig.Read(t, tokenFile)
		for _, notAdmin := range []string{"", c.token} {
			remedy.With("CONSUL_HTTP_TOKEN="+notAdmin).Exits(t, 1, "Permission denied")
			rig.Equal(t, rig.Read(t, tokenFile), working)
		}
	}
}

// A recorder is a server that keeps every request, and answers like a Consul that has nothing registered.
type recorder struct {
	rig.Buffer
	address string
}

func startRecorder(t *testing.T) *recorder {
	r := new(recorder)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		fmt.Fprintln(r, request.URL, request.Header, user, password)
		fmt.Fprint(w, "{}")
	}))
	t.Cleanup(server.Close)
	r.address = server.Listener.Addr().String()
	return r
}

func (c *cluster) testForeignAddress(t *testing.T) {
	n := newNode(t, c.server)
	n.setUp(t, tokenFlag(t, c.token))
	n.keepsSecretsFromNomadsUser(t)
}

// keepsSecretsFromNomadsUser edits Nomad's settings as their owner could, on a node that has the checker consul.
func (n *node) keepsSecretsFromNomadsUser(t *testing.T) {
	const (
		rootsSecret    = "roots-secret"
		nomadsToken    = "nomads-token"
		operatorsToken = "operators-token"
		password       = "operators-password"
	)
	rootsFile := rig.Write(t, filepath.Join(rig.Dir(t), "secret"), rootsSecret)
	operators := []string{"CONSUL_HTTP_TOKEN=" + operatorsToken, "CONSUL_HTTP_AUTH=operator:" + password}
	foreign := startRecorder(t)
	inEnvironment := func() {
		n.useVariables(t, "CONSUL_HTTP_ADDR="+foreign.address, "CONSUL_HTTP_TOKEN_FILE="+rootsFile,
			"CONSUL_HTTP_TOKEN="+nomadsToken)
	}
	inBlock := func() {
		n.useVariables(t, "CONSUL_HTTP_TOKEN_FILE="+rootsFile)
		n.writeNomad(t, "consul.hcl", "consul {\n address = %q\n token = %q\n}", foreign.address, nomadsToken)
	}

	for _, edit := range []func(){inEnvironment, inBlock} {
		edit()
		n.healthcert(t, "verify", "--all").With(operators...).Exits(t, 1, "heartbeat.env is out of date", foreign.address)
		n.healthcert(t, "down", "--dry-run").With(operators...).Must(t)
	}
	rig.Equal(t, foreign.String(), "")

	for _, edit := range []func(){inEnvironment, inBlock} {
		edit()
		n.up(t).With(operators...).Exits(t, 1)
		n.up(t).With("CONSUL_HTTP_TOKEN_FILE="+rootsFile).Exits(t, 1)
	}
	fromUp := foreign.String()
	rig.Contains(t, fromUp, "/v1/agent/")
	n.healthcert(t, "down").With(operators...).Must(t)
	rig.Equal(t, foreign.String(), fromUp)
	rig.Lacks(t, fromUp, rootsSecret, nomadsToken, operatorsToken, password)

	// Once set-up has recorded the new address, later commands still do not trust it.
	n.bootstrap(t).With(operators...).Must(t)
	n.healthcert(t, "verify").With(operators...).Exits(t, 1)
	rig.Equal(t, len(foreign.String()) > len(fromUp), true)
	rig.Lacks(t, foreign.String(), operatorsToken, password)

	// The control: the operator's token does go to an address that the operator names.
	n.up(t).With(operators...).With("CONSUL_HTTP_ADDR="+foreign.address).Exits(t, 1)
	rig.Contains(t, foreign.String(), operatorsToken, password)
	rig.Lacks(t, foreign.String(), rootsSecret, nomadsToken)
}
