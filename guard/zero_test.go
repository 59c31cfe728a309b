package guard_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAGuardThatNewDidNotMakeServesNobody(t *testing.T) {
	t.Parallel()
	config := guard.Config{CAFile: rig.NewCA(t).CertFile, Allow: []policy.Name{{}}}
	failed, err := guard.New(config)
	rig.Fails(t, err, "Allow has a zero Name")
	serve := func(g *guard.Guard) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		g.Handler(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		return w
	}
	for _, g := range []*guard.Guard{failed, {}} {
		_, err := g.TLSConfig(&tls.Config{}).GetConfigForClient(&tls.ClientHelloInfo{})
		rig.Fails(t, err, "guard.New")
		rig.Equal(t, serve(g).Code, http.StatusInternalServerError)
		rig.Contains(t, serve(g).Body.String(), "guard.New")
	}

	config.Allow[0] = rig.Name(t, "orders", policy.Health)
	made, err := guard.New(config)
	rig.Must(t, err)
	rig.Equal(t, serve(made).Code, http.StatusNotFound)
}
