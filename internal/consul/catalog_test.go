package consul_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheCatalogShowsAServiceToATokenForItsName(t *testing.T) {
	agent := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	_, err := agent.API().OK(http.MethodPut, "/v1/agent/service/register", `{"ID": "_nomad-server-x", "Name": "nomad"}`)
	rig.Must(t, err)
	token := agent.Token(t, `service "nomad" { policy = "write" } node_prefix "" { policy = "read" }`)
	rig.Eventually(t, "the catalog has the service", func() error {
		return consul.Options{Address: agent.Address, Token: token}.Use(func(client *consul.Client) error {
			catalog, err := client.Catalog(t.Context(), "consul-1")
			if err == nil && catalog.Services["_nomad-server-x"].Service != "nomad" {
				err = errors.New("it is not listed")
			}
			return err
		})
	})
}
