package issuers_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// Headings of docs/step-ca.md.
const (
	addJWK = "Add a JWK provisioner for each node"
	addX5C = "Or one X5C provisioner for the fleet"
)

// stepHost stands for the page's ca.example.com. "delegate --serve" refuses a loopback address, so the CA needs a name.
const stepHost = "ca.step.test"

// A stepSite is the address of a step-ca on loopback, and a proxy through which programs reach it by name.
type stepSite struct{ address, proxyAddress string }

func newStepSite(t *testing.T) stepSite {
	t.Helper()
	rig.Peer(t, "step")
	rig.Peer(t, "step-ca")
	return stepSite{rig.Addr(t), rig.Addr(t)}
}

// startProxy must wait until step-ca runs: step edits ca.json only if step-ca answers, or the connection is refused.
func (s stepSite) startProxy(t *testing.T) {
	t.Helper()
	listener, err := net.Listen("tcp", s.proxyAddress)
	rig.Must(t, err)
	proxy := &httptest.Server{Listener: listener, Config: &http.Server{Handler: tunnelTo(s.address)}}
	proxy.Start()
	t.Cleanup(proxy.Close)
}

// tunnelTo answers each CONNECT request with a tunnel to one address.
func tunnelTo(address string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		server, err := net.Dial("tcp", address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
}

func (s stepSite) url() string { return "https://" + stepHost + ":9000" }

func (s stepSite) open(t *testing.T, n *rig.Node) nodePage {
	t.Helper()
	r := openPage(t, "step-ca.md", n)
	r.Replacements = append(r.Replacements, `":9000"`, `"`+s.address+`"`, "ca.example.com", stepHost)
	r.setEnv("HTTPS_PROXY=http://"+s.proxyAddress, "NO_PROXY=", "no_proxy=")
	return r
}

// start follows "Start the CA" in the page's directory.
func (s stepSite) start(t *testing.T, r nodePage) *rig.StepCA {
	t.Helper()
	process := r.Command(t, "Start the CA", "step-ca ca.json", "exec step-ca ca.json").Start(t)
	ca := &rig.StepCA{Process: process, URL: "https://" + s.address, CA: r.node.Nomad.CA, ServerName: stepHost}
	ca.Await(t, "step-ca answers", ca.As(rig.Cert{}).Answers("/health"))
	return ca
}
