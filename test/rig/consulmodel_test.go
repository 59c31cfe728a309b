package rig_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	get, put, post = http.MethodGet, http.MethodPut, http.MethodPost

	passing        = `{"Status": "passing"}`
	checkOnNothing = `{"Name": "c", "ServiceID": "none", "TTL": "1h"}`
	checkOnWeb     = `{"Name": "c", "ServiceID": "web-1", "TTL": "1h"}`
	unknownToken   = "5e1f0f3a-0000-4000-8000-000000000000"

	unknownCheck   = `404 Unknown check ID "none". Ensure that the check ID is passed, not the check name.`
	unknownService = `404 Unknown service ID "none". Ensure that the service ID is passed, not the service name.`
	noSuchService  = `404 ServiceID "none" does not exist`
	denied         = "403 Permission denied"
	same           = "the same as the real reply"
)

// A row is a request, with the status and body of the real agent's reply and of the model's.
type row struct {
	token, method, path, body string
	real, current             string
}

func call(t *testing.T, api rig.Client, token, method, path, body string) rig.Response {
	t.Helper()
	api.Header = http.Header{"X-Consul-Token": {token}}
	reply, err := api.Do(method, path, body)
	rig.Must(t, err)
	return reply
}

func compare(t *testing.T, consul *rig.Consul, rows []row) {
	t.Helper()
	for _, r := range rows {
		if r.current == same {
			r.current = r.real
		}
		expect := func(side string, api rig.Client, want string) {
			reply := call(t, api, r.token, r.method, r.path, r.body)
			if got := strings.TrimSpace(fmt.Sprint(reply.Status, " ", reply.Body)); got != want {
				t.Errorf("%s %s from the %s:\n got %s\nwant %s", r.method, r.path, side, got, want)
			}
		}
		expect("real agent", consul.RealAPI(), r.real)
		expect("model", consul.API(), r.current)
	}
}

// startWithServices starts a Consul behind the model, with the services web and db. Only web has checks.
func startWithServices(t *testing.T, o rig.ConsulOptions) *rig.Consul {
	t.Helper()
	o.Current = true
	consul := rig.StartConsul(t, o)
	for _, service := range []string{
		`{"ID": "web-1", "Name": "web", "Tags": ["a"], "Check": {"CheckID": "ttl", "TTL": "1h"}}`,
		`{"ID": "web-2", "Name": "web", "Tags": ["b"], "Check": {"CheckID": "alias", "AliasService": "web-1"}}`,
		`{"ID": "db-1", "Name": "db"}`,
	} {
		_, err := consul.API().OK(put, "/v1/agent/service/register", service)
		rig.Must(t, err)
	}
	rig.Eventually(t, "the catalog has them",
		consul.API().Answers("/v1/catalog/node/consul-1", "web-1", "web-2", "db-1"))
	return consul
}

func TestTheModelWithACLsOff(t *testing.T) {
	t.Parallel()
	consul := startWithServices(t, rig.ConsulOptions{})
	const noTTL = `500 CheckID %q does not have associated TTL`
	compare(t, consul, []row{
		{"", put, "/v1/agent/check/update/none", passing, fmt.Sprintf(noTTL, "none"), unknownCheck},
		{"", put, "/v1/agent/check/pass/none", "", fmt.Sprintf(noTTL, "none"), unknownCheck},
		{"", put, "/v1/agent/check/update/alias", passing, fmt.Sprintf(noTTL, "alias"), same},
		{"", put, "/v1/agent/check/update/ttl", passing, "200", same},
		{"", put, "/v1/agent/check/update/none", `{"Status": "x"}`, "400 Invalid check status: 'x'", same},
		{"", put, "/v1/agent/check/deregister/none", "", "200", unknownCheck},
		{"", put, "/v1/agent/service/deregister/none", "", "200", unknownService},
		{"", put, "/v1/agent/check/register", checkOnNothing, `500 ServiceID "none" does not exist`, noSuchService},
		{"", put, "/v1/agent/check/register", checkOnWeb, "200", same},
		{"", post, "/v1/internal/acl/authorize", "[]", "401 ACL support disabled", same},
	})

	t.Log("A filter chooses among the instances, and the tags are of those alone.")
	names := func(api rig.Client) string {
		var tagsByName map[string][]string
		body := call(t, api, "", get, `/v1/catalog/services?filter=ServiceID+==+"web-2"`, "").Body
		rig.Must(t, json.Unmarshal([]byte(body), &tagsByName))
		return fmt.Sprint(tagsByName)
	}
	rig.Contains(t, names(consul.RealAPI()), "consul:", "db:", "web:")
	rig.Equal(t, names(consul.API()), "map[web:[b]]")

	t.Log("A removal works once.")
	for _, path := range []string{"/v1/agent/check/deregister/ttl", "/v1/agent/service/deregister/db-1"} {
		rig.Equal(t, call(t, consul.API(), "", put, path, "").Status, http.StatusOK)
		rig.Equal(t, call(t, consul.API(), "", put, path, "").Status, http.StatusNotFound)
	}
}

func TestTheModelsRefusalsWithACLsOn(t *testing.T) {
	t.Parallel()
	consul := startWithServices(t, rig.ConsulOptions{ACL: true})
	web := consul.Token(t, `service "web" { policy = "write" }`)
	weak := consul.Token(t, `service "db" { policy = "read" }`)
	var self struct{ AccessorID string }
	rig.Must(t, json.Unmarshal([]byte(call(t, consul.API(), weak, get, "/v1/acl/token/self", "").Body), &self))
	lacks := func(permission, name string) string {
		return fmt.Sprintf("%s: token with AccessorID '%s' lacks permission '%s' on %q",
			denied, self.AccessorID, permission, name)
	}
	const anonymousLacks = denied + `: anonymous token lacks permission 'service:write' on "web". ` +
		"The anonymous token is used implicitly when a request does not specify a token."
	const notFound, tooMany = "403 ACL not found", "Refusing to process more than 64 authorizations at once"
	entries := func(count int) string {
		const entry = `{"Resource": "acl", "Access": "read"}`
		return "[" + strings.Repeat(entry+",", count-1) + entry + "]"
	}

	compare(t, consul, []row{
		{web, put, "/v1/agent/check/update/none", passing, `500 Unknown check "none"`, unknownCheck},
		{web, put, "/v1/agent/check/deregister/none", "", `500 Unknown check "none"`, unknownCheck},
		{web, put, "/v1/agent/service/deregister/none", "", `500 Unknown service {"none" {}}`, unknownService},
		{web, put, "/v1/agent/check/register", checkOnNothing, denied, noSuchService},
		{web, put, "/v1/agent/check/update/ttl", passing, "200", same},

		{weak, put, "/v1/agent/check/update/ttl", passing, denied, lacks("service:write", "web")},
		{weak, put, "/v1/agent/check/deregister/ttl", "", denied, lacks("service:write", "web")},
		{weak, put, "/v1/agent/check/register", checkOnWeb, denied, lacks("service:write", "web")},
		{weak, put, "/v1/agent/check/register", `{"Name": "c", "TTL": "1h"}`, denied, lacks("node:write", "consul-1")},
		{weak, put, "/v1/agent/service/register", `{"Name": "new"}`, denied, lacks("service:write", "new")},
		{weak, put, "/v1/agent/service/deregister/db-1", "", denied, lacks("service:write", "db")},
		{weak, get, "/v1/agent/self", "", denied, lacks("agent:read", "consul-1")},
		{weak, put, "/v1/agent/reload", "", denied, lacks("agent:write", "consul-1")},
		{weak, get, "/v1/kv/a/b", "", denied, lacks("key:read", "a/b")},
		{"", put, "/v1/agent/check/update/ttl", passing, denied, anonymousLacks},

		{unknownToken, put, "/v1/agent/check/update/none", passing, notFound, same},
		{unknownToken, post, "/v1/internal/acl/authorize", entries(1), notFound, same},
		{unknownToken, get, "/v1/acl/token/self", "", notFound, "403 token does not exist: ACL not found"},

		{weak, post, "/v1/internal/acl/authorize", entries(65), "400 Bad request: " + tooMany, "400 " + tooMany},
	})
	rig.Equal(t, call(t, consul.API(), weak, post, "/v1/internal/acl/authorize", entries(64)).Status, http.StatusOK)
}

func TestTheModelSaysWhenACLsHideEntries(t *testing.T) {
	t.Parallel()
	const header = "X-Consul-Results-Filtered-By-ACLs"
	const nodes, services = `node_prefix "" { policy = "read" } `, `service_prefix "" { policy = "read" } `
	consul := startWithServices(t, rig.ConsulOptions{ACL: true})
	all, noNodes := consul.Token(t, nodes+services), consul.Token(t, services)
	noWeb := consul.Token(t, nodes+services+`service_prefix "web" { policy = "deny" }`)

	for _, c := range []struct{ token, path string }{
		{noWeb, "/v1/agent/services"},
		{noWeb, `/v1/agent/services?filter=Service+==+"db"`}, // ACLs apply before the filter
		{noWeb, "/v1/agent/checks"},
		{noWeb, "/v1/catalog/services"},
		{noWeb, "/v1/catalog/node/consul-1"},
		{noWeb, "/v1/catalog/node-services/consul-1"},
		{noWeb, "/v1/health/node/consul-1"},
		{noWeb, "/v1/health/service/web"},
		{noNodes, "/v1/agent/members"},
		{noNodes, "/v1/catalog/nodes"},
		{noNodes, "/v1/catalog/node-services/consul-1"},
		{noNodes, "/v1/catalog/services"},
		{noNodes, "/v1/catalog/service/db"},
		{noNodes, "/v1/health/service/db"},
	} {
		t.Log(c.path)
		rig.Equal(t, call(t, consul.RealAPI(), c.token, get, c.path, "").Header.Get(header), "")
		rig.Equal(t, call(t, consul.API(), c.token, get, c.path, "").Header.Get(header), "true")
		rig.Equal(t, call(t, consul.API(), all, get, c.path, "").Header.Get(header), "")
	}
	rig.Equal(t, call(t, consul.API(), noWeb, get, "/v1/health/service/db", "").Header.Get(header), "")

	t.Log("A service whose nodes are all hidden has no name in the list.")
	rig.Contains(t, call(t, consul.RealAPI(), noNodes, get, "/v1/catalog/services", "").Body, "web")
	rig.Equal(t, call(t, consul.API(), noNodes, get, "/v1/catalog/services", "").Body, "{}")

	t.Log("A caller with no token is not told.")
	const anonymous = "/v1/acl/token/00000000-0000-0000-0000-000000000002"
	_, err := consul.API().OK(put, anonymous, `{"Policies": []}`)
	rig.Must(t, err)
	reply := call(t, consul.API(), "", get, "/v1/health/service/web", "")
	rig.Equal(t, reply.Body, "[]")
	rig.Equal(t, reply.Header.Get(header), "")
}

func TestABlockedRouteIsRefusedAlike(t *testing.T) {
	t.Parallel()
	const block = `http_config { block_endpoints = ["/v1/internal"] }`
	compare(t, rig.StartConsul(t, rig.ConsulOptions{Current: true, Extra: block}), []row{
		{"", post, "/v1/internal/acl/authorize", "[]", "403 Endpoint is blocked by agent configuration", same},
	})
}
