package nomadconfig_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/test/rig"
)

// agreeWithNomad starts an agent with the given consul blocks and environment. With what nomadconf
// reads from them, it must find that agent in Consul, under the names and tags that it expects.
func agreeWithNomad(t *testing.T, blocks string, env ...string) {
	t.Helper()
	agent := rig.NewNomad(t, rig.NomadOptions{})
	rig.Write(t, filepath.Join(agent.ConfigDir, "consul.hcl"), blocks)
	rig.Write(t, filepath.Join(agent.ConfigDir, "extra.hcl"), "consul { server_auto_join = false }")
	rig.Write(t, filepath.Join(agent.ConfigDir, "nomad.env"), strings.Join(env, "\n"))
	process := rig.Command(rig.Peer(t, "nomad"), "agent", "-config", agent.ConfigDir).With(env...).Start(t)
	defer process.Kill()
	read, err := nomadconf.Launch{Config: []string{agent.ConfigDir}}.Load()
	rig.Must(t, err)
	client, err := consul.New(read.Consul.Access)
	rig.Must(t, err)
	defer client.Close()
	for _, want := range read.Services() {
		var got consul.Service
		process.Await(t, "Nomad registers "+string(want.Listener), func() error {
			services, err := client.LocalServices(t.Context(), "_nomad")
			for _, got = range services {
				if got.Port == want.Endpoint.Port {
					return nil
				}
			}
			return fmt.Errorf("not among %d services, with the error %w", len(services), err)
		})
		rig.Equal(t, fmt.Sprintf("%s %q", want.Name, slices.Sorted(slices.Values(want.Tags))), fmt.Sprintf("%s %q", got.Service, slices.Sorted(slices.Values(got.Tags))))
	}
}

func TestConsulSettingsAreReadAsNomadReadsThem(t *testing.T) {
	t.Parallel()
	c := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	token := c.NomadToken(t)
	tokenFile := rig.Write(t, filepath.Join(rig.Dir(t), "token"), token+"\n")
	address, goodToken, badToken := "CONSUL_HTTP_ADDR="+c.Address, "CONSUL_HTTP_TOKEN="+token, "CONSUL_HTTP_TOKEN=unknown"
	template := strings.Replace(c.Address, "127.0.0.1", `{{ GetAllInterfaces | include "network" "127.0.0.0/8" | limit 1 | attr "address" }}`, 1)
	for name, in := range map[string]struct {
		blocks string
		env    []string
	}{
		"one tag":         {`consul { tags = "edge" }`, []string{address, goodToken}},
		"odd tags":        {`consul { tags = [1, true, false, 1.50, 0x10, "a", "a"] } consul { tags = "" }`, []string{address, goodToken}},
		"repeated key":    {`consul { tags = ["a"] tags = ["b"] }`, []string{address, goodToken}},
		"repeated blocks": {`consul { tags = ["a"] server_service_name = "first" } consul { tags = "b,c" server_service_name = "" }`, []string{address, goodToken}},
		"JSON":            {`{"consul": [{"tags": ["a"]}, {"tags": "b"}]}`, []string{address, badToken, "CONSUL_HTTP_TOKEN_FILE=" + tokenFile}},
		"a template":      {fmt.Sprintf(`consul { address = %q token = %q }`, template, token), []string{"CONSUL_HTTP_ADDR=" + rig.Addr(t), badToken}},
	} {
		t.Run(name, func(t *testing.T) { agreeWithNomad(t, in.blocks, in.env...) })
	}
}

// Consul 1.7.3 speaks plain HTTP on every socket, so a proxy adds the TLS.
func TestASocketThatSpeaksTLS(t *testing.T) {
	t.Parallel()
	c, ca, socket := rig.StartConsul(t, rig.ConsulOptions{}), rig.NewCA(t), filepath.Join(rig.Dir(t), "consul.sock")
	cert := ca.Agent(t, "unix", func(c *x509.Certificate) { c.DNSNames = []string{"unix"} })
	ln, err := tls.Listen("unix", socket, &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}})
	rig.Must(t, err)
	proxy := &httptest.Server{Listener: ln, Config: &http.Server{Handler: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.Address})}}
	proxy.Start()
	defer proxy.Close()
	block := fmt.Sprintf(`consul { address = "unix://%s" ssl = true ca_file = %q }`, socket, ca.CertFile)
	agreeWithNomad(t, block)

	stranger, err := consul.New(consul.Options{Address: "unix://" + socket, TLS: true, CAFile: rig.NewCA(t).CertFile})
	rig.Must(t, err)
	_, err = stranger.LocalServices(t.Context(), "_nomad")
	rig.Fails(t, err, "unknown authority")
}
