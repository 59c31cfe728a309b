package nomadconf_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/test/rig"
)

func load[T string | []byte](t *testing.T, text T) (nomadconf.Agent, error) {
	t.Helper()
	return nomadconf.Launch{Config: []string{rig.Write(t, filepath.Join(t.TempDir(), "nomad.hcl"), text)}}.Load()
}

// A real Nomad reads the same files, and its /v1/agent/self gives the expected values.
func TestFilesMergeAsNomadMergesThem(t *testing.T) {
	t.Parallel()
	nomad := rig.NewNomad(t, rig.NomadOptions{AlsoClient: true})
	for name, text := range map[string]string{
		"0-first.hcl": `name = "overridden"` + "\n" + `consul { tags = ["a"] server_service_name = "first" }`,
		"u.json":      `{"name": "from-json", "consul": [{"tags": ["b", "c"], "client_service_name": "workers"}], "advertise": {"rpc": "127.0.0.9:9999"}}`,
		"v.hcl": `name = ""
			addresses { http = "{{ GetAllInterfaces | include \"flags\" \"loopback\" | include \"type\" \"IPv4\" | limit 1 | attr \"address\" }} 127.0.0.2" }
			advertise { http = "{{ \"127.0.0.7\" }}" }
			ports { http = 0 }
			tls { verify_https_client = false }
			client { enabled = false }
			consul { auto_advertise = false }`,
		"w.hcl.bak":   `name = "backup"`,
		"sub/x.hcl":   `name = "subdirectory"`,
		".#nomad.hcl": `not even HCL {`,
	} {
		rig.Write(t, filepath.Join(nomad.ConfigDir, name), text)
	}
	nomad.Start(t)
	body, err := nomad.API().Get("/v1/agent/self")
	rig.Must(t, err)
	var self struct {
		Config struct {
			NodeName, Region string
			Server, Client   struct{ Enabled bool }
			AdvertiseAddrs   struct{ HTTP, RPC, Serf string }
			TLSConfig        struct {
				VerifyHTTPSClient bool
				CAFile            string
			}
			Consuls []struct {
				ServerServiceName, ClientServiceName string
				Tags                                 []string
				AutoAdvertise                        bool
			}
		}
	}
	rig.Must(t, json.Unmarshal([]byte(body), &self))

	got, err := nomadconf.Launch{Config: []string{nomad.ConfigDir}}.Load()
	rig.Must(t, err)
	want, consul := self.Config, self.Config.Consuls[0]
	rig.Equal(t,
		fmt.Sprintln(got.Name, got.Region, got.Server, got.Client, got.Advertised, got.TLS.VerifyHTTPSClient, got.TLS.CAFile,
			got.Consul.ServerService, got.Consul.ClientService, got.Consul.Tags, got.Consul.AutoAdvertise),
		fmt.Sprintln(want.NodeName, want.Region, want.Server.Enabled, want.Client.Enabled, want.AdvertiseAddrs, want.TLSConfig.VerifyHTTPSClient, want.TLSConfig.CAFile,
			consul.ServerServiceName, consul.ClientServiceName, consul.Tags, consul.AutoAdvertise))
	rig.Equal(t, got.Name, "from-json")
	rig.Equal(t, got.Local.HTTP.String(), nomad.Address())
}

func TestAddresses(t *testing.T) {
	const advertised = ` advertise { http = "192.0.2.1" }`
	for text, want := range map[string]string{
		advertised:                           "127.0.0.1:4646 192.0.2.1:4646",
		`bind_addr = "0.0.0.0"` + advertised: "127.0.0.1:4646 192.0.2.1:4646",
		`bind_addr = "::"` + advertised:      "127.0.0.1:4646 192.0.2.1:4646",
		`bind_addr = "192.0.2.5"`:            "192.0.2.5:4646 192.0.2.5:4646",
		`bind_addr = "2001:db8::1"`:          "[2001:db8::1]:4646 [2001:db8::1]:4646",
		`bind_addr = "192.0.2.5" addresses { http = "192.0.2.6 127.0.0.1" } ports { http = "80" }`: "127.0.0.1:80 192.0.2.6:80",
		`advertise { http = "nomad.example.com:443" }`:                                             "127.0.0.1:4646 nomad.example.com:443",
		`advertise { http = "2001:db8::2" }`:                                                       "127.0.0.1:4646 [2001:db8::2]:4646",
	} {
		a, err := load(t, text+"\nclient { enabled = true }")
		rig.Must(t, err)
		rig.Equal(t, fmt.Sprint(a.Local.HTTP, " ", a.Advertised.HTTP), want)
	}
}

const server = `# A server
bind_addr = "192.0.2.5"
server {
  enabled = true
}
consul {
  name                = "enterprise-only"
  server_service_name = "elsewhere"
}
consul {
  tags = ["ü"]
}
`

func TestDefaultsAreTheSameInEveryEncoding(t *testing.T) {
	want, err := load(t, server)
	rig.Must(t, err)
	hostname, err := os.Hostname()
	rig.Must(t, err)
	rig.Equal(t, fmt.Sprintln(want.Name, want.Region, want.Consul.AutoAdvertise, want.Services()), hostname+" global true ["+
		"{nomad http [http ü] 192.0.2.5:4646 server} {nomad rpc [rpc ü] 192.0.2.5:4647 server} {nomad serf [serf ü] 192.0.2.5:4648 server}]\n")
	for _, text := range []string{server, "{\n\"bind_addr\": \"192.0.2.5\", \"server\": {\"enabled\": true},\n\"consul\": {\"tags\": [\"ü\"]}}\n"} {
		for way, data := range rig.Saved(text) {
			if got, err := load(t, data); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: got %+v, %v", way, got, err)
			}
		}
	}
}

func TestErrorsNameTheMistake(t *testing.T) {
	for text, want := range map[string]string{
		server + "tls {":                        "nomad config validate",
		server + `ports { rpc = 70000 }`:        `nomad.hcl:13: ports.rpc: "70000" is not a port`,
		server + `bind_addr = "{{ Nonsense }}"`: `nomad.hcl:13: the address template`,
		server + `bind_addr = "{{ \"\" }}"`:     `gives no address`,
		`name = "a"`:                            "neither server nor client",
	} {
		_, err := load(t, text)
		rig.Fails(t, err, want)
	}
	_, err := nomadconf.Launch{Config: []string{t.TempDir()}}.Load()
	rig.Fails(t, err, "no .hcl or .json file")
}

func TestARelativePathIsFoundInTheConfigFilesDirectory(t *testing.T) {
	dir := t.TempDir()
	ca := rig.Write(t, filepath.Join(dir, "tls", "ca.pem"), "")
	a, err := nomadconf.Launch{Config: []string{rig.Write(t, filepath.Join(dir, "nomad.hcl"), server+`tls { ca_file = "tls/ca.pem" }`)}}.Load()
	rig.Must(t, err)
	rig.Equal(t, a.TLS.CAFile, ca)
}

func TestServerNameIsTheMostSpecificInTheCertificate(t *testing.T) {
	a, err := load(t, server)
	rig.Must(t, err)
	for names, want := range map[string]string{
		"localhost host.test client.global.corp server.global.corp": "server.global.corp",
		"localhost host.test":           "host.test",
		"*.corp.test":                   "nomad.corp.test",
		"localhost":                     "localhost",
		"host.test server.global.nomad": "",
		"":                              "",
	} {
		rig.Equal(t, a.ServerName(&x509.Certificate{DNSNames: strings.Fields(names)}), want)
	}
}
