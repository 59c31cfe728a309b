package nomadconf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/test/rig"
)

const client = "bind_addr = \"127.0.0.1\"\nclient { enabled = true }\n"

// loadWith reads a client's config, with one more file beside it.
func loadWith(t *testing.T, config, name, text string) nomadconf.Agent {
	t.Helper()
	dir := t.TempDir()
	rig.Write(t, filepath.Join(dir, "nomad.hcl"), client+config)
	rig.Write(t, filepath.Join(dir, name), text)
	a, err := nomadconf.Launch{Config: []string{dir}}.Load()
	rig.Must(t, err)
	return a
}

// No case has a token or a password in its result, though Nomad has one.
func TestTheConfigComesBeforeTheEnvironment(t *testing.T) {
	const env = "CONSUL_HTTP_ADDR=env:1\nCONSUL_HTTP_TOKEN=env\nCONSUL_HTTP_SSL=true\nCONSUL_HTTP_SSL_VERIFY=false\nCONSUL_CACERT=/env.pem\n"
	const block = `consul { address = "block:1" token = "block" ssl = false verify_ssl = true ca_file = "/block.pem" }`
	const file = "CONSUL_HTTP_TOKEN_FILE=/token\n"
	for _, c := range []struct {
		config, env string
		want        consul.Options
	}{
		{"", env, consul.Options{Address: "env:1", TLS: true, SkipVerify: true, CAFile: "/env.pem"}},
		{block, env + file, consul.Options{Address: "block:1", TLS: true, CAFile: "/block.pem"}},
		{`consul { auth = "me:secret" }`, file + "CONSUL_HTTP_AUTH=me:secret", consul.Options{}},
		{`consul { namespace = "x" partition = "default" }`, "CONSUL_NAMESPACE=y", consul.Options{Namespace: "x"}},
		{"", "SSL_CERT_FILE=/ca.pem", consul.Options{}},
		{`consul { ssl = true }`, "SSL_CERT_FILE=/ca.pem", consul.Options{TLS: true, SystemCAFile: "/ca.pem"}},
		{"", `CONSUL_HTTP_ADDR={{ "127.0.0.9" }}:1`, consul.Options{Address: "127.0.0.9:1"}},
	} {
		rig.Equal(t, loadWith(t, c.config, "nomad.env", c.env).Consul.Access, c.want)
	}
}

func TestTheEnvironmentFileHasSystemdsSyntax(t *testing.T) {
	for text, want := range map[string]string{
		"  T = a b  \n":                     "a b",
		"T=a\r\nT=b\r\n":                    "b",
		"T=a\n#T=b\n; T=c\nexport T=d\nT\n": "a",
		"T=a#b $HOME \"c\"":                 `a#b $HOME "c"`,
		"T=a\\\nb\\\\\\ ":                   `ab\ `,
		`T='a\"$b' "c" d`:                   `a\"$bcd`,
		"T=\"a\\\"\\$\\n\\\nb\"":            `a"$\nb`,
		"T=a\nOTHER='\nT=b\n'":              "a",
		"T=a\nT=\nOTHER=b":                  "",
	} {
		text = strings.NewReplacer("OTHER", "OTHER", "T", "CONSUL_TLS_SERVER_NAME").Replace(text)
		rig.Equal(t, loadWith(t, "", "nomad.env", text).Consul.Access.ServerName, want)
	}
}

func TestWhatMentionsConsul(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       bool
	}{
		{"a.hcl", "consul {}", true},
		{"a.json", `{"consul": {}}`, true},
		{"a.hcl", `consul { name = "other" }`, true},
		{"nomad.env", "CONSUL_GRPC_ADDR=a:1", true},
		{"nomad.env", "#CONSUL_HTTP_ADDR=a:1\nVAULT_ADDR=b", false},
		{"nomad.env", "SSL_CERT_FILE=/ca.pem", false},
	} {
		if got := loadWith(t, "", c.name, c.text).Consul.Mentioned; got != c.want {
			t.Errorf("%s with %q: got %t", c.name, c.text, got)
		}
	}
}

func TestWhatIsNotFollowedIsNamed(t *testing.T) {
	for _, name := range []string{"client_http_check_name", "server_rpc_check_name",
		"server_failures_before_warning", "checks_use_advertise"} {
		a := loadWith(t, "consul { "+name+" = 1 }", "nomad.env", "")
		rig.Contains(t, strings.Join(a.Warnings, "\n"), "nomad.hcl sets consul."+name)
	}
	rig.Equal(t, len(loadWith(t, `consul { namespace = "default" client_failures_before_warning = 0 }`, "nomad.env", "").Warnings), 0)
}

func TestFailuresBeforeCriticalBecomeATime(t *testing.T) {
	for failures, want := range map[string]time.Duration{"0": 0, "1": 0, "-3": 0, "3": 20 * time.Second, `"4"`: 30 * time.Second} {
		a := loadWith(t, "consul { client_failures_before_critical = "+failures+" }", "nomad.env", "")
		rig.Equal(t, a.Consul.Grace[nomad.Client], want)
		rig.Equal(t, a.Consul.Grace[nomad.Server], 0)
		rig.Equal(t, len(a.Warnings), 0)
	}
}

func TestWhereTheAgentMayRegister(t *testing.T) {
	for settings, want := range map[string]string{
		`bind_addr = "127.0.0.1"`:                                     "[127.0.0.1:4646]",
		`bind_addr = "127.0.0.1" advertise { http = "192.0.2.1:80" }`: "[192.0.2.1:80]",
		`bind_addr = "0.0.0.0" advertise { http = "192.0.2.1:80" }`:   "[192.0.2.1:80 :4646]",
		`bind_addr = "0.0.0.0" advertise { http = "127.0.0.1" }`:      "[:4646]",
	} {
		file := rig.Write(t, filepath.Join(t.TempDir(), "nomad.hcl"), "client { enabled = true }\n"+settings)
		a, err := nomadconf.Launch{Config: []string{file}}.Load()
		rig.Must(t, err)
		rig.Equal(t, fmt.Sprint(a.MayRegisterAt), want)
	}
}

func TestAnUnreadableEnvironmentFileIsNamed(t *testing.T) {
	dir := t.TempDir()
	rig.Must(t, os.Mkdir(filepath.Join(dir, "nomad.env"), 0o700))
	a, err := nomadconf.Launch{Config: []string{rig.Write(t, filepath.Join(dir, "nomad.hcl"), client)}}.Load()
	rig.Must(t, err)
	rig.Fails(t, a.Consul.EnvironmentErr, "cannot read", "nomad.env")
}

func TestAnEmptyStringTurnsABooleanOff(t *testing.T) {
	rig.Equal(t, loadWith(t, `consul { auto_advertise = true }`, "z.hcl", `consul { auto_advertise = "" }`).Consul.AutoAdvertise, false)
}
