package stepca_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAFailingServerIsPassedOver(t *testing.T) {
	ca := rig.NewCA(t)
	cert := ca.Agent(t, "ca.test")
	answering := func(status int, message string) string {
		fake := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, rig.Fields{"status": status, "message": message}.JSON(t), status)
		}))
		fake.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Leaf().Raw}, PrivateKey: cert.Key}}}
		fake.StartTLS()
		t.Cleanup(fake.Close)
		return fake.Listener.Addr().String()
	}
	port := rig.BehindOneName(t, answering(http.StatusInternalServerError, "first"), answering(http.StatusUnauthorized, "second"), answering(http.StatusUnauthorized, "third"))
	s := server{StepCA: &rig.StepCA{URL: fmt.Sprintf("https://ca.test:%d", port), CA: ca}}
	rig.Fails(t, s.try(t, s.x5c("x5c", s.agent(t)), conformance.Node), "denied: second")
}
