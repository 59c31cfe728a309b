package check_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// inChroots returns the paths that verify finds in the chroots of tasks, and their remedies.
func (n *node) inChroots(t *testing.T) (paths, fixes string) {
	t.Helper()
	var report struct{ Checks []row }
	rig.Must(t, json.Unmarshal([]byte(n.healthcert(t, "verify", "--json").Run(t).Stdout), &report))
	var found []string
	for _, r := range report.Checks {
		if path, isChroot := strings.CutPrefix(r.Request, "chroot "); isChroot {
			rig.Equal(t, r.Result, "fail")
			found, fixes = append(found, path), fixes+r.Fix
		}
	}
	return strings.Join(found, " "), fixes
}

func (n *node) setChroot(t *testing.T, source string) {
	t.Helper()
	n.editNomad(t, "client {\n chroot_env {\n %q = \"/shared\"\n }\n}", source)
}

func (c *cluster) testTokenInChroots(t *testing.T) {
	shared := rig.Dir(t)
	token := rig.Write(t, filepath.Join(shared, "Tokens", "token"), c.consul.Token(t, newNode(t, c.client).leastPolicy(t)))
	link := filepath.Join(rig.Dir(t), "link")
	rig.Must(t, os.Symlink(token, link))
	n := newNode(t, c.client)
	n.setUp(t, "--consul-token-file", link)
	for source, want := range map[string]string{
		shared: link, token: link, filepath.Dir(token) + "/": link, n.Dir: n.StateDir,
		filepath.Dir(link): "", filepath.Join(shared, "Token"): "",
	} {
		n.setChroot(t, source)
		paths, _ := n.inChroots(t)
		rig.Equal(t, paths, want)
	}

	n.setChroot(t, shared)
	_, fix := n.inChroots(t)
	_, command, _ := strings.Cut(fix, "This makes the new one: ")
	n.shell(t, command).With(consulVariables(c.consul)...).With("CONSUL_CACERT="+c.consul.CA.CertFile,
		"CONSUL_HTTP_TOKEN="+c.consul.RootToken, "PATH="+path(t)+":"+filepath.Dir(rig.Peer(t, "consul"))).Must(t)
	paths, _ := n.inChroots(t)
	rig.Equal(t, paths, "")

	// A server runs no task.
	server := newNode(t, c.server)
	server.setUp(t, "--consul-token-file", rig.Write(t, filepath.Join(shared, "server"), c.token))
	server.setChroot(t, shared)
	paths, _ = server.inChroots(t)
	rig.Equal(t, paths, "")
}

func (c *cluster) testIssuerInChroots(t *testing.T) {
	n := newNode(t, c.client)
	n.setUp(t, "--checker", "http", "--relay-listen", rig.Addr(t))
	shared := rig.Dir(t)
	public, secret := rig.Write(t, filepath.Join(shared, "public"), "a"), rig.Write(t, filepath.Join(shared, "secret"), "b")
	n.editNomad(t, "client {\n chroot_env {\n %q = \"/a\"\n %q = \"/b\"\n }\n}", shared, filepath.Dir(c.client.KeyFile))

	before, rest, _ := strings.Cut(rig.Read(t, n.Config), `issuer "local" {`)
	_, after, _ := strings.Cut(rest, "}")
	vault := func(text string) string {
		return fmt.Sprintf("issuer \"vault\" {\naddress = \"https://%s\"\n%s\n}", rig.Addr(t), text)
	}
	paths := strings.NewReplacer("PUBLIC", public, "SECRET", secret, "AGENT", c.client.KeyFile, "'", `"`)
	for block, want := range map[string]string{
		vault("auth 'approle' {\nrole_id_file = 'PUBLIC'\nsecret_id_file = 'SECRET'\n}"):        secret,
		vault("auth 'approle' {\nrole_id_file = 'SECRET'\n}"):                                   secret,
		vault("auth 'token' {\ntoken_file = 'SECRET'\n}"):                                       secret,
		vault("client_cert_file = 'PUBLIC'\nclient_key_file = 'SECRET'"):                        secret,
		vault("client_cert_file = 'PUBLIC'\nclient_key_file = 'AGENT'"):                         "",
		"issuer 'local' {\ncert_file = 'PUBLIC'\nkey_file = 'SECRET'\n}":                        secret,
		"issuer 'step-ca' {\nurl = 'https://a'\nprovisioner = 'a'\npassword_file = 'SECRET'\n}": secret,
	} {
		rig.Write(t, n.Config, before+paths.Replace(strings.Replace(block, "//a", "//"+rig.Addr(t), 1))+after)
		found, fix := n.inChroots(t)
		rig.Equal(t, found, want)
		if want != "" {
			rig.Contains(t, fix, "a new secret in "+filepath.Join(n.StateDir, "secrets", "secret"))
		}
	}

	variables := filepath.Join(n.Dir, "issuer.env")
	n.setChroot(t, variables)
	for text, want := range map[string]string{
		"VAULT_TOKEN=a": variables, "AWS_SECRET_ACCESS_KEY='a'": variables,
		"VAULT_ADDR=a\nVAULT_TOKEN=\n# AWS_SECRET_ACCESS_KEY=a": "",
	} {
		rig.Write(t, variables, text)
		found, _ := n.inChroots(t)
		rig.Equal(t, found, want)
	}
}
