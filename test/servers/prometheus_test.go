package servers_test

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

func startPrometheus(t *testing.T) (server, *rig.Process) {
	t.Helper()
	dir, serverCA := rig.Dir(t), rig.NewCA(t)
	cert := serverCA.Agent(t, "prometheus.test")
	s := server{heading: "Prometheus", address: rig.Addr(t), serverCAFile: serverCA.CertFile, clientCA: rig.NewCA(t)}
	web := rig.Write(t, filepath.Join(dir, "web.yml"), fmt.Sprintf(`tls_server_config:
  cert_file: %q
  key_file: %q
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: %q
`, cert.CertFile, cert.KeyFile, s.clientCA.CertFile))
	return s, rig.Command(rig.Peer(t, "prometheus"), "--web.listen-address", s.address, "--web.config.file", web,
		"--config.file", rig.Write(t, filepath.Join(dir, "prometheus.yml"), ""), "--storage.tsdb.path", filepath.Join(dir, "data")).Start(t)
}

// endCertificateIn replaces the relay's certificate with one that ends after the given time.
func (h *host) endCertificateIn(t *testing.T, left time.Duration) {
	t.Helper()
	cert := rig.Load(t, h.file("cert.pem"), h.file("key.pem")).Leaf()
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(left)
	der, err := x509.CreateCertificate(rand.Reader, cert, h.clientCA.Leaf(), cert.PublicKey, h.clientCA.Key)
	rig.Must(t, err)
	rig.Write(t, filepath.Join(h.page.Dir, "relay.pem"), pemfile.EncodeCertificates(&x509.Certificate{Raw: der}))
	h.page.Follow(t, "Install the certificate")
}

// The steps that are the same for each server are tested here, beside the one that starts soonest.
func TestPrometheus(t *testing.T) {
	t.Parallel()
	s, prometheus := startPrometheus(t)
	h := followPage(t, s)
	prometheus.Await(t, "the relay passes", h.passes())
	rig.Equal(t, h.page.Command(t, "Ask the relay").Must(t), "healthy\n")
	h.assertNeedsCertificate(t, "/-/ready")

	t.Run("the unit is valid", func(t *testing.T) {
		verify := rig.Command(rig.Peer(t, "systemd-analyze"), "verify", "--recursive-errors=no", "--man=no", h.unitFile())
		rig.Equal(t, verify.Exits(t, 0).Output(), "")
	})

	t.Run("the certificate is a client's alone, and its key is closed to others", func(t *testing.T) {
		cert := rig.Load(t, h.file("cert.pem"), h.file("key.pem")).Leaf()
		rig.Equal(t, fmt.Sprint(cert.ExtKeyUsage), fmt.Sprint([]x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}))
		rig.Equal(t, cert.IsCA || len(cert.DNSNames)+len(cert.IPAddresses) > 0, false)
		key, err := os.Stat(h.file("key.pem"))
		rig.Must(t, err)
		rig.Equal(t, key.Mode(), 0o640)
	})

	t.Run("the key opens the API, and the relay does not", func(t *testing.T) {
		for _, path := range []string{"/api/v1/query?query=1", "/api/v1/status/config"} {
			rig.Must(t, h.direct(t).Answers(path, `"success"`)())
			body, err := rig.Client{Base: "http://" + h.listen}.Get(path)
			rig.Must(t, err)
			rig.Equal(t, body, "healthy\n")
		}
		rig.Must(t, hasStatus(h.direct(t), http.MethodPost, "/-/quit", http.StatusForbidden)())
	})

	t.Run("the certificate expires and is renewed", func(t *testing.T) {
		endsLater := h.page.Command(t, "Renew the certificate")
		endsLater.Exits(t, 0)
		h.endCertificateIn(t, 29*24*time.Hour)
		endsLater.Exits(t, 1)
		rig.Must(t, h.passes()())

		h.endCertificateIn(t, -time.Minute)
		rig.Eventually(t, "the relay cannot tell", relayAnswers(h.listen, 200, "cannot tell"))
		h.relay.Await(t, "the log says why", h.relay.Logged("renew it"))
		ofStopped, listen := h.unitCommand(t), rig.Addr(t)
		elsewhere := strings.NewReplacer(h.listen, listen, h.address, rig.Addr(t))
		for i, arg := range ofStopped.Args {
			ofStopped.Args[i] = elsewhere.Replace(arg)
		}
		ofStopped.Start(t).Await(t, "a stopped server still fails", relayAnswers(listen, 503, "unhealthy"))

		h.page.Follow(t, "Sign the request", "Install the certificate", "Renew the certificate")
		h.relay.Await(t, "the same process passes again", h.passes())
	})

	prometheus.Kill()
	rig.Must(t, h.fails()())
	h.relay.Await(t, "the log says why", h.relay.Logged("refuses connections"))
}
