package stepca_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/smallstep/certificates/ca"
	"github.com/smallstep/certificates/ca/identity"

	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/issuer/stepca"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// forward returns a handler that passes requests on to the real step-ca.
func (s server) forward(t *testing.T) http.Handler {
	t.Helper()
	target, err := url.Parse(s.URL)
	rig.Must(t, err)
	return &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: s.CA.Pool()}, DisableKeepAlives: true},
	}
}

// behind returns an X5C issuer whose requests go to handler.
func (s server) behind(t *testing.T, handler http.Handler) stepca.Issuer {
	t.Helper()
	i := s.x5c("x5c-any", s.agent(t))
	i.URL, i.CAFile = conformance.ServeTLS(t, handler)
	return i
}

func (s server) keepsURLPath(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/my%20ca/1.0/", http.StripPrefix("/my ca", s.forward(t)))
	i := s.jwk("fleet-119")
	i.URL, i.CAFile = conformance.ServeTLS(t, mux)
	rig.Fails(t, s.try(t, i, conformance.Node), "status 404")
	i.URL += "/my%20ca/"
	rig.Must(t, s.try(t, i, conformance.Node))
}

func (s server) sendsTokenOnce(t *testing.T) {
	forward := s.forward(t)
	for _, status := range []int{http.StatusFound, http.StatusTemporaryRedirect, http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		var requests atomic.Int32
		i := s.behind(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 {
				http.Redirect(w, r, r.URL.Path, status)
				return
			}
			forward.ServeHTTP(w, r)
		}))
		rig.Fails(t, s.try(t, i, conformance.Node))
		rig.Equal(t, requests.Load(), 1)
		rig.Must(t, s.try(t, i, conformance.Node))
	}
}

func (s server) tiesTokenToRequest(t *testing.T) {
	forward := s.forward(t)
	other, _ := conformance.Request(t, conformance.Profile(t, policy.Health))
	var swap atomic.Bool
	i := s.behind(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var fields rig.Fields
		_ = json.NewDecoder(r.Body).Decode(&fields) // step-ca refuses a body that is not JSON
		if swap.Load() {
			fields["csr"] = cahttp.RequestPEM(other)
		}
		body := []byte(fields.JSON(t))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		forward.ServeHTTP(w, r)
	}))
	rig.Must(t, s.try(t, i, conformance.Node))
	swap.Store(true)
	rig.Fails(t, s.try(t, i, conformance.Node), "refused", "fingerprint")
}

// It is not parallel, because it changes where the ca package looks for an identity.
func TestTheIdentityInSTEPPATHIsNotPresented(t *testing.T) {
	root := newYearLongCA(t)
	s := server{StepCA: rig.StartStepCA(t, root, root.StepDelegate(t), rig.Provisioner{Name: "x5c-any", Template: template(t, caconfig.AnyNode)})}
	agent, forward := s.agent(t), s.forward(t)
	file := rig.Write(t, filepath.Join(rig.Dir(t), "identity.json"), rig.Fields{"type": "mTLS", "crt": agent.CertFile, "key": agent.KeyFile}.JSON(t))
	original := identity.IdentityFile
	identity.IdentityFile = func() string { return file }
	t.Cleanup(func() { identity.IdentityFile = original })

	var presented atomic.Bool
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		presented.Store(len(r.TLS.PeerCertificates) > 0)
		forward.ServeHTTP(w, r)
	}))
	pair, err := tls.LoadX509KeyPair(agent.CertFile, agent.KeyFile)
	rig.Must(t, err)
	front.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	front.StartTLS()
	t.Cleanup(front.Close)

	control, err := ca.NewClient(front.URL, ca.WithRootFile(root.CertFile))
	rig.Must(t, err)
	_, err = control.Health()
	rig.Must(t, err)
	rig.Equal(t, presented.Load(), true)

	i := s.x5c("x5c-any", agent)
	i.URL = front.URL
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Equal(t, presented.Load(), false)
}
