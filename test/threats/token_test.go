package threats_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// consulWith returns a client of a node's Consul agent that has the token.
func consulWith(node *machine, token string) rig.Client {
	client := node.consul.API()
	client.Header = http.Header{"X-Consul-Token": {token}}
	return client
}

// register adds a service on port 9 to a Consul agent.
func register(consul rig.Client, id, name string) error {
	service := fmt.Sprintf(`{"ID": %q, "Name": %q, "Port": 9}`, id, name)
	_, err := consul.OK(http.MethodPut, "/v1/agent/service/register", service)
	return err
}

func deregister(consul rig.Client, id string) error {
	_, err := consul.OK(http.MethodPut, "/v1/agent/service/deregister/"+id, "")
	return err
}

func stealConsulToken(t *testing.T, c *cluster) {
	consul := c.server.consul
	rig.Must(t, register(consul.API(), "web", "web"))
	rig.Eventually(t, "a job's service is in DNS", consul.Resolves("web", 9))
	t.Run("with a client's least policy", func(t *testing.T) { assertLeastPolicy(t, c) })

	stolen := strings.TrimSpace(rig.Read(t, c.client.Path(tokenFile)))
	thief := consulWith(c.server, stolen) // the token is from the other node
	rig.Must(t, thief.Answers("/v1/catalog/service/web", `"ServicePort":9`)())
	rig.Must(t, thief.Answers("/v1/catalog/nodes", "consul-1", "consul-2")())
	rig.Fails(t, register(thief, "planted", "web"), "Permission denied")
	rig.Fails(t, deregister(thief, "web"), "Permission denied")
	nomad := c.agent(c.server, rig.Cert{})
	nomad.Header = http.Header{"X-Nomad-Token": {stolen}}
	rig.Must(t, refuses(nomad))

	rig.Eventually(t, "the agents are in DNS", c.inDNS)
	// The thief takes the server out of DNS, and puts another address in.
	rig.Must(t, register(thief, "planted-heartbeat", "healthcert"))
	rig.Must(t, register(thief, "planted", "nomad"))
	rig.Must(t, register(consulWith(c.client, stolen), "planted", "nomad-client"))
	for _, id := range servicesOf(t, c.server, "nomad") {
		check := fmt.Sprintf(`{"Name": "planted-%s", "ServiceID": %[1]q, "TTL": "1h", "Status": "critical"}`, id)
		_, err := thief.OK(http.MethodPut, "/v1/agent/check/register", check)
		rig.Must(t, err)
	}
	planted := rig.All(consul.Resolves("nomad", 9), consul.Resolves("nomad-client", 9, 4646))
	rig.Eventually(t, "DNS has the thief's addresses", planted)

	r := c.respond(t, "The heartbeat's token")
	r.run(t, "on each node that has the token", c.client)
	r.run(t, "once", c.client)
	for _, node := range c.nodes() {
		rig.Eventually(t, "the thief is refused", func() error {
			if register(consulWith(node, stolen), "planted", "nomad-client") == nil {
				return errors.New("Consul takes the token")
			}
			return nil
		})
		rig.Fails(t, register(consulWith(node, stolen), "planted", "nomad"), "ACL not found")
	}
	rig.Must(t, planted()) // deleting the token undoes nothing

	c.respond(t, "Then remove what the thief registered").run(t, "on each Consul agent", c.nodes()...)
	rig.Eventually(t, "DNS has the agents alone", c.inDNS)
	c.assertWell(t)
	for _, listing := range []string{"/v1/catalog/node/consul-1", "/v1/catalog/node/consul-2", "/v1/health/state/any"} {
		catalog, err := consul.API().Get(listing)
		rig.Must(t, err)
		rig.Lacks(t, catalog, "planted")
	}
	rig.Must(t, consul.Resolves("web", 9)())

	c.client.nomad.Kill()
	rig.Eventually(t, "the new token carries a death to DNS", consul.Resolves("nomad-client"))
}

// servicesOf returns the IDs under which Nomad has registered a service on a node.
func servicesOf(t *testing.T, node *machine, name string) []string {
	t.Helper()
	const list = `consul watch -type service -service %s | jq -r '.[].Service.ID | select(startswith("_nomad"))'`
	return strings.Fields(node.Sh(t, fmt.Sprintf(list, name)).Must(t))
}

func assertLeastPolicy(t *testing.T, c *cluster) {
	rules := c.client.Sh(t, "healthcert config consul-policy").Must(t)
	thief := consulWith(c.server, c.server.consul.Token(t, rules))
	for _, name := range []string{"nomad-client", "healthcert"} {
		rig.Must(t, register(thief, "trial", name))
		rig.Must(t, deregister(thief, "trial"))
	}
	for _, name := range []string{"nomad", "web"} {
		rig.Fails(t, register(thief, "trial", name), "Permission denied")
	}
	rig.Must(t, thief.Answers("/v1/catalog/nodes", "consul-1", "consul-2")())
	visible, err := thief.Get("/v1/catalog/services")
	rig.Must(t, err)
	rig.Contains(t, visible, `"nomad-client"`)
	rig.Lacks(t, visible, `"web"`, `"nomad"`)
}
