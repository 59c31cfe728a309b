package rig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"
)

// A consulModel passes each request to the real Consul 1.7.3, and changes the reply to that of Consul 1.21.
// The real agent still does all the work. The model was written from the source of Consul 1.21.5, and has never
// been compared with a running one. It shows that healthcert copes with the replies below, and says nothing about
// any other change in Consul. consulmodel_test.go checks each reply beside the real one.
//
//   - An update of an unknown check gets 404, where 1.7.3 gives 500.
//   - The removal of an unknown check or service gets 404, where 1.7.3 gives 200, or 500 with ACLs on.
//   - A check for an unknown service gets 404, where 1.7.3 gives 500, or 403 if the token may not write the node.
//   - "Permission denied" also names the token's accessor and the permission that it lacks.
//   - On acl/token/self, "ACL not found" comes after "token does not exist: ".
//   - On internal/acl/authorize, the 400 for over 64 entries loses its "Bad request: ".
//   - catalog/services applies its filter, and leaves out a service whose nodes the token may not read.
//   - If ACLs hide part of a list under agent, catalog or health, a caller with
//     a token gets the header X-Consul-Results-Filtered-By-ACLs.
//
// A proxy cannot model what happens inside Consul or in its command line, so these differences are untested:
//
//   - A current agent removes services and checks from the catalog with its own token, whichever registered them.
//   - With no leader, a write to a current agent waits about 7 s for each service or check not yet in the catalog.
//   - "consul acl token update" has deprecated -id and -merge-policies, for -accessor-id and -append-policy-name.
type consulModel struct {
	base      string
	transport *http.Transport
	// rootToken is empty if ACLs are off.
	rootToken string
}

func newConsulModel(c *Consul) *consulModel {
	api := c.RealAPI()
	transport := &http.Transport{TLSClientConfig: api.TLS, DialContext: c.Host.Dial, MaxIdleConnsPerHost: 32}
	return &consulModel{base: api.Base, transport: transport, rootToken: c.RootToken}
}

func (m *consulModel) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, answer := range map[string]consulRoute{
		"/": m.forward,

		"PUT /v1/agent/check/register":             m.registerCheck,
		"PUT /v1/agent/check/update/{id...}":       m.updateCheck,
		"PUT /v1/agent/check/pass/{id...}":         m.updateCheck,
		"PUT /v1/agent/check/warn/{id...}":         m.updateCheck,
		"PUT /v1/agent/check/fail/{id...}":         m.updateCheck,
		"PUT /v1/agent/check/deregister/{id...}":   m.removeCheck,
		"PUT /v1/agent/service/register":           m.registerService,
		"PUT /v1/agent/service/deregister/{id...}": m.removeService,
		"GET /v1/agent/self":                       m.useAgent,
		"PUT /v1/agent/reload":                     m.useAgent,
		"/v1/kv/{key...}":                          m.useKey,
		"GET /v1/acl/token/self":                   m.readOwnToken,
		"POST /v1/internal/acl/authorize":          m.authorize,

		"GET /v1/catalog/services":                m.listServiceNames,
		"GET /v1/catalog/nodes":                   m.list,
		"GET /v1/catalog/node/{name...}":          m.list,
		"GET /v1/catalog/node-services/{name...}": m.list,
		"GET /v1/catalog/service/{name...}":       m.list,
		"GET /v1/health/{rest...}":                m.list,
		"GET /v1/agent/services":                  m.list,
		"GET /v1/agent/checks":                    m.list,
		"GET /v1/agent/members":                   m.list,
	} {
		mux.Handle(pattern, answer)
	}
	return mux
}

// A consulCall is a request with its body read.
type consulCall struct {
	*http.Request
	body []byte
}

func (c consulCall) token() string {
	bearer, isBearer := strings.CutPrefix(c.Header.Get("Authorization"), "Bearer ")
	if !isBearer {
		bearer = ""
	}
	return cmp.Or(c.URL.Query().Get("token"), c.Header.Get("X-Consul-Token"), bearer)
}

// A consulRoute answers a call. It returns the zero Response if the real agent did not answer.
type consulRoute func(consulCall) Response

func (answer consulRoute) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	reply := answer(consulCall{r, body})
	if reply.Status == 0 {
		panic(http.ErrAbortHandler) // hang up as the agent did, where a usual proxy would answer 502
	}
	maps.Copy(w.Header(), reply.Header)
	w.Header().Del("Content-Length")
	w.WriteHeader(reply.Status)
	_, _ = io.WriteString(w, reply.Body) // the caller may have gone
}

// forward returns the real agent's reply to the call.
func (m *consulModel) forward(c consulCall) Response {
	header := c.Header.Clone()
	header.Del("Accept-Encoding") // the model reads the reply
	header.Del("Connection")
	return m.send(c.Context(), c.Method, c.URL.RequestURI(), header, c.body)
}

// questionTimeout keeps the model's own questions from holding a reply up for long while Consul has no leader.
const questionTimeout = 2 * time.Second

// ask puts a question of the model's own to the real agent, and decodes the answer.
// Where that fails, the model passes on the real reply to the call.
func (m *consulModel) ask(c consulCall, token, path string, answer any) error {
	ctx, cancel := context.WithTimeout(c.Context(), questionTimeout)
	defer cancel()
	reply := m.send(ctx, http.MethodGet, path, http.Header{"X-Consul-Token": {token}}, nil)
	if reply.Status != http.StatusOK {
		return fmt.Errorf("GET %s: %d %s", path, reply.Status, reply.Body)
	}
	return json.Unmarshal([]byte(reply.Body), answer)
}

// send returns the zero Response if the real agent does not answer.
func (m *consulModel) send(ctx context.Context, method, path string, header http.Header, body []byte) Response {
	request, err := http.NewRequestWithContext(ctx, method, m.base+path, bytes.NewReader(body))
	if err != nil {
		return Response{}
	}
	request.Header = header
	response, err := m.transport.RoundTrip(request)
	if err != nil {
		return Response{}
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return Response{}
	}
	return Response{response.StatusCode, response.Header, string(data)}
}
