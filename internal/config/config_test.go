package config_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const path = "/etc/hc/healthcert.hcl"

const minimal = `node = "Node-1"
agent {
  ca_file = "ca.pem"
}
`

const full = `node      = "node-1"
state_dir = "state"
identity_ca_file = "identity-ca.pem"
node_ca_file = "node-ca.pem"
agent {
  address   = "[::1]:4646"
  region    = "EU"
  ca_file   = "/tls/ca.pem"
  cert_file = "/tls/agent.pem"
  key_file  = "../agent-key.pem"
  timeout   = "8s"

  server_name       = "server.eu.corp"
  tls_min_version   = "tls13"
  tls_cipher_suites = ["TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"]
}
issuer "local" {
  cert_file = "d/cert.pem"
  key_file  = "d/key.pem"
}
identity "prom" {
  role             = "metrics"
  ttl              = "1d12h"
  dir              = "/run/prom"
  group            = "prometheus"
  on_renew         = ["./reload", "$${HOME} ü"]
  on_renew_timeout = "5s"
  reuse_key        = true
}
gate {
  listen       = "unix:///run/gate.sock"
  socket_group = "consul"
  allow "health" { nodes = ["LB-1"] }
}
revocation {
  crl         = ["http://127.0.0.1:8500/v1/kv/crl?raw", "fleet.crl", "./fleet.crl"]
  interval    = "5s"
  signer_file = "vault.pem"
}
renew {
  metrics_textfile = "hc.prom"
}
`

const fullJSON = `{
  "//": "a comment", "node": "node-1", "state_dir": "state", "identity_ca_file": "identity-ca.pem",
  "node_ca_file": "node-ca.pem",
  "agent": {"address": "[::1]:4646", "region": "EU", "ca_file": "/tls/ca.pem", "cert_file": "/tls/agent.pem", "key_file": "../agent-key.pem", "timeout": "8s",
    "server_name": "server.eu.corp", "tls_min_version": "tls13", "tls_cipher_suites": ["TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"]},
  "issuer": {"local": {"cert_file": "d/cert.pem", "key_file": "d/key.pem"}},
  "identity": {"prom": {"role": "metrics", "ttl": "1d12h", "dir": "/run/prom", "group": "prometheus",
    "on_renew": ["./reload", "${HOME} ü"], "on_renew_timeout": "5s", "reuse_key": true}},
  "gate": {"listen": "unix:///run/gate.sock", "socket_group": "consul", "allow": {"health": {"nodes": ["LB-1"]}}},
  "revocation": {"crl": ["http://127.0.0.1:8500/v1/kv/crl?raw", "fleet.crl"], "interval": "5s", "signer_file": "vault.pem"},
  "renew": {"metrics_textfile": "hc.prom"}
}
`

func TestEveryKeyHoweverTheFileWasSaved(t *testing.T) {
	own, _ := policy.NewName("node-1", "eu", policy.Metrics)
	balancer, _ := policy.NewName("lb-1", "eu", policy.Health)
	region, _ := nomad.ParseRegion("eu")
	want := &config.Config{
		Settings: gateconfig.Settings{
			Path: path, Node: "node-1", StateDir: "/etc/hc/state", IdentityCAFile: "/etc/hc/identity-ca.pem", HasRevocationBlock: true,
			NodeCAFile: "/etc/hc/node-ca.pem",
			Agent: gateconfig.Agent{
				Address: network.HostPort{Host: "::1", Port: 4646}, Region: region, CAFile: "/tls/ca.pem", CertFile: "/tls/agent.pem", KeyFile: "/etc/agent-key.pem", Timeout: 8 * time.Second,
				ServerName: "server.eu.corp", TLSMinVersion: tls.VersionTLS13, TLSCipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA},
			},
			Gate: gateconfig.Gate{
				Listen: network.Address{Network: "unix", Addr: "/run/gate.sock"}, SocketGroup: "consul", DenyFile: "/etc/hc/state/denied",
				CertFile: "/tls/agent.pem", KeyFile: "/etc/agent-key.pem", Allowed: []policy.Name{own, balancer},
			},
		},
		Issuer: config.Issuer{Local: &config.LocalIssuer{CertFile: "/etc/hc/d/cert.pem", KeyFile: "/etc/hc/d/key.pem"}},
		Identities: []config.Identity{{
			Label: "prom", Profile: policy.Profile{Name: own, TTL: 36 * time.Hour}, Dir: "/run/prom", Group: "prometheus",
			OnRenew: []string{"/etc/hc/reload", "${HOME} ü"}, OnRenewTimeout: 5 * time.Second, ReuseKey: true,
		}},
		Revocation: config.Revocation{
			Sources: []config.CRLSource{"http://127.0.0.1:8500/v1/kv/crl?raw", "/etc/hc/fleet.crl"}, Interval: 5 * time.Second, SignerFile: "/etc/hc/vault.pem",
		},
		Renew: config.Renew{MetricsTextfile: "/etc/hc/hc.prom"},
	}
	for syntax, text := range map[string]string{"HCL": full, "JSON": fullJSON} {
		for way, data := range rig.Saved(text) {
			t.Run(syntax+"/"+way, func(t *testing.T) {
				got, err := config.Parse(path, data)
				rig.Must(t, err)
				if got.Issuer.Source = nil; !reflect.DeepEqual(got, want) {
					t.Errorf("got  %+v\nwant %+v", got, want)
				}
			})
		}
	}
}

func TestDefaults(t *testing.T) {
	c, err := config.Parse(path, []byte(minimal+`identity "consul" {}`))
	rig.Must(t, err)
	id := c.Identities[0]
	rig.Equal(t, fmt.Sprintln(id.Profile.Name, id.Profile.TTL, id.Dir, c.Agent.Address, c.Agent.Timeout, c.Gate.Listen, c.Gate.DenyFile),
		"healthcert://node-1.global.nomad/health 168h0m0s /var/lib/healthcert/consul 127.0.0.1:4646 6s 127.0.0.1:4649 /var/lib/healthcert/denied\n")
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	identity := func(line string) string { return minimal + "identity \"a\" {\n" + line + "\n}\n" }
	gate := func(line string) string { return minimal + "gate {\n" + line + "\n}\n" }
	revocation := func(line string) string { return minimal + "revocation {\n" + line + "\n}\n" }
	const withSecret = "issuer \"vault\" {\nauth \"token\" { token_file = \"/var/lib/healthcert/secrets/a\" }\n}\n"
	agent := func(line string) string { return strings.Replace(minimal, "}", line+"\n}", 1) }
	for text, want := range map[string]string{
		agent(`tls_min_version = "1.3"`):                 `:4: tls_min_version must be`,
		agent(`tls_cipher_suites = ["RC4"]`):             `:4: tls_cipher_suites: "RC4" is unknown`,
		minimal + `statedir = "x"`:                       `:5: unknown key "statedir"; the nearest known key is "state_dir"`,
		minimal + `identities "a" {}`:                    `:5: unknown key "identities"; the nearest known key is "identity"`,
		strings.Replace(minimal, "ca_file", "cafile", 1): `:3: unknown key "cafile"; the nearest known key is "ca_file"`,
		"{\"agent\": {\n\"ca_fiel\": \"x\"}}":            `:2: unknown key "ca_fiel"; the nearest known key is "ca_file"`,
		minimal + `gate = {}`:                            `:5: Unsupported argument`,
		minimal + `agent {}`:                             `:5: there may be only one agent block; the first is at line 2`,
		minimal + `identity {}`:                          `:5: Missing name for identity`,
		minimal + `issuer "acme" { url = "x" }`:          `:5: unknown issuer "acme"`,
		minimal + `issuer "local" {}`:                    `:5: cert_file is required in the issuer block`,
		minimal + `identity "../a" {}`:                   `:5: identity name "../a" must`,
		minimal + `identity "delegate" {}`:               `is where the delegate is kept`,
		minimal + withSecret + `identity "secrets" {}`:   `is where the issuer's secrets are kept`,
		minimal + `gate {`:                               `:5: Unclosed configuration block`,
		minimal + "x = " + strings.Repeat("[", 2000):     `nest deeper than the limit`,
		`node = "a"`: `:1: an agent block is required`,
		strings.Replace(minimal, "Node-1", "my node", 1):      `:1: node name "my node" cannot go in a certificate`,
		strings.Replace(minimal, "}", "region=\"a.b\"\n}", 1): `:4: region "a.b"`,
		strings.Replace(minimal, "}", "timeout=\"2m\"\n}", 1): `:4: timeout is over the limit`,
		identity(`role = "admin"`):                            `:6: unknown role "admin"`,
		identity(`ttl = "4s"`):                                `:6: ttl must be at least 5s`,
		identity(`ttl = "a week"`):                            `:6: ttl: "a week" is not a duration`,
		identity(`ttl = 3600`):                                `:6: ttl must be a string in quotes`,
		identity(`on_renew = "systemctl reload x"`):           `:6: on_renew must be a list of strings`,
		identity(`on_renew = [null]`):                         `:6: on_renew must be a list of strings`,
		identity(`on_renew = [""]`):                           `:6: on_renew must start with a program`,
		identity(`reuse_key = "maybe"`):                       `:6: reuse_key must be true or false`,
		identity(`dir = "${HOME}/x"`):                         `:6: dir must be a string in quotes; there are no variables`,
		identity(`dir = "a\nb"`):                              `:6: dir holds a line break`,
		identity(`dir = "."`):                                 `:6: /etc/hc also holds ca.pem`,
		identity("") + `identity "a" {}`:                      `:8: identity "a" is declared twice`,
		identity(`dir = "/x"`) + `identity "b" {dir="/x/"}`:   `:8: identities "a" and "b" share the directory /x`,
		gate(`listen = "4649"`):                               `:6: listen: "4649" is not HOST:PORT`,
		gate(`listen = "a:99999"`):                            `:6: listen: "a:99999" is not HOST:PORT`,
		gate(`listen = "unix://gate.sock"`):                   `needs an absolute path`,
		gate(`socket_group = "x"`):                            `:6: socket_group needs listen to be a unix:// socket`,
		gate(`cert_file = "x"`):                               `cert_file and key_file go together`,
		gate(`allow "root" { nodes = ["a"] }`):                `:6: unknown role "root"`,
		gate(`allow "health" { nodes = ["*"] }`):              `:6: node name "*"`,
		gate(`allow "health" {}`):                             `:6: nodes is required`,
		revocation(``):                                        `:5: crl must list between 1 and 16`,
		revocation(`crl = [""]`):                              `:6: crl: a source is empty`,
		revocation(`crl = ["ldap://ca/crl"]`):                 `:6: crl: a source must be a file's path, or a URL`,
		revocation(`crl = ["http://consul/crl?raw&token=x"]`): `:6: crl: a URL may hold no user, password or token`,
		revocation("crl = [\"a\"]\ninterval = \"999ms\""):     `:7: interval must be at least 1s`,
	} {
		_, err := config.Parse(path, []byte(text))
		rig.Fails(t, err, path)
		first, _, _ := strings.Cut(err.Error(), "\n")
		rig.Contains(t, first, want)
		if _, ok := errors.AsType[*config.Error](err); !ok {
			t.Errorf("%v is no config.Error", err)
		}
	}
}

func TestAFileThatOthersCanWriteIsRefused(t *testing.T) {
	file := rig.Write(t, filepath.Join(t.TempDir(), "c.hcl"), minimal)
	for _, mode := range []os.FileMode{0o664, 0o646} {
		rig.Must(t, os.Chmod(file, mode))
		_, err := config.Load(file)
		rig.Fails(t, err, "can be written by other users", "chmod go-w")
	}
	rig.Must(t, os.Chmod(file, 0o644))
	_, err := config.Load(file)
	rig.Must(t, err)

	rig.NeedRoot(t)
	rig.Must(t, os.Chown(file, 4242, -1))
	_, err = config.Load(file)
	rig.Fails(t, err, "user ID 4242")
}

func TestTheGateReadsItsOwnSettingsAndSkipsTheRenewers(t *testing.T) {
	file := rig.Write(t, filepath.Join(t.TempDir(), "c.hcl"), full)
	whole, err := config.Load(file)
	rig.Must(t, err)
	rig.Edit(t, file, "reuse_key", "reuse_keys")
	rig.Edit(t, file, `issuer "local"`, `issuer "acme"`)
	_, err = config.Load(file)
	rig.Fails(t, err, "reuse_keys", "acme")
	settings, err := gateconfig.Load(file)
	rig.Must(t, err)
	if !reflect.DeepEqual(*settings, whole.Settings) {
		t.Errorf("got  %+v\nwant %+v", *settings, whole.Settings)
	}
	rig.Edit(t, file, "socket_group", "socket_groups")
	_, err = gateconfig.Load(file)
	rig.Fails(t, err, "socket_groups")
}

func TestParseDuration(t *testing.T) {
	for s, want := range map[string]time.Duration{"5s": 5 * time.Second, "7d": 168 * time.Hour, "1d30m": 24*time.Hour + 30*time.Minute} {
		got, err := hclfile.ParseDuration(s)
		rig.Must(t, err)
		rig.Equal(t, got, want)
	}
	for _, s := range []string{"", "0s", "-1h", "d", "1.5d", "1d-1h", "7", "1w", "65535d", "99999999999d"} {
		_, err := hclfile.ParseDuration(s)
		rig.Fails(t, err, "is not a duration")
	}
}

// Whatever parses has only valid names and absolute paths.
func FuzzParse(f *testing.F) {
	for _, text := range []string{minimal, full, fullJSON} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := config.Parse(path, data)
		if err != nil {
			rig.Contains(t, err.Error(), path)
			return
		}
		for _, name := range c.Gate.Allowed {
			_, err := policy.ParseName(name.String())
			rig.Must(t, err)
		}
		for _, id := range c.Identities {
			if !filepath.IsAbs(id.Dir) || id.Profile.TTL < 5*time.Second {
				t.Fatalf("%+v", id)
			}
		}
	})
}
