package consul_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyTheOptionsCountAndNotTheEnvironment(t *testing.T) {
	agent := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	token := agent.Token(t, `service "web" { policy = "write" }`)
	_, err := agent.API().OK(http.MethodPut, "/v1/agent/service/register", `{"Name": "web"}`)
	rig.Must(t, err)
	register := func(o consul.Options) error {
		o.Address = agent.Address
		client, err := consul.New(o)
		rig.Must(t, err)
		defer client.Close()
		check := consul.CheckDefinition{ID: "a", Name: "a", ServiceID: "web"}
		check.TTL = "1m"
		return client.Register(t.Context(), &check)
	}
	t.Setenv("CONSUL_HTTP_TOKEN", agent.RootToken)
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "/missing")
	t.Setenv("CONSUL_HTTP_SSL", "true")
	t.Setenv("CONSUL_NAMESPACE", "other")
	rig.Equal(t, consul.StatusOf(register(consul.Options{})), http.StatusForbidden)
	rig.Must(t, register(consul.Options{TokenFile: rig.Write(t, filepath.Join(t.TempDir(), "token"), token+"\r\n")}))
}

// A real Consul neither redirects nor refuses without end.
func TestARedirectIsNotFollowedAndARefusalIsCutShort(t *testing.T) {
	var paths rig.Buffer
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = paths.Write([]byte(r.URL.Path + " " + r.Header.Get("X-Consul-Token") + "\n"))
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(http.StatusTemporaryRedirect)
		for err := error(nil); err == nil; {
			_, err = w.Write([]byte(strings.Repeat("x", 1000)))
		}
	}))
	defer server.Close()
	client, err := consul.New(consul.Options{Address: server.URL + "/prefix/", Token: "secret"})
	rig.Must(t, err)
	defer client.Close()
	_, err = client.LocalServices(t.Context(), "a")
	rig.Equal(t, consul.StatusOf(err), http.StatusTemporaryRedirect)
	rig.Lacks(t, err.Error(), strings.Repeat("x", 201), "secret")
	rig.Equal(t, paths.String(), "/prefix/v1/agent/services secret\n")
}
