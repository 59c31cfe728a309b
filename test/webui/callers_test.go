package webui_test

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

// ping calls Status.Ping on the RPC port, and returns nil if Nomad answers.
func (c *cluster) ping(t *testing.T, cert rig.Cert) error {
	t.Helper()
	plain, err := rig.DialRaw(network.TCP(rig.Loopback(c.RPC)), nil)
	rig.Must(t, err)
	defer plain.Close()
	_, err = plain.Write([]byte{check.RPCModeTLS})
	rig.Must(t, err)
	conn, err := network.Handshake(t.Context(), plain.Conn, rig.TLSConfig(c.CA.Pool(), cert))
	if err != nil {
		return err
	}
	_, _ = conn.Write([]byte("\x01\x82\xadServiceMethod\xabStatus.Ping\xa3Seq\x01\x80")) // a failure shows in the read below
	_, err = conn.Read(make([]byte, 512))
	return err
}

func (c *cluster) testOtherCallers(t *testing.T) {
	t.Parallel()

	t.Run("the CLI needs the certificate and a token", func(t *testing.T) {
		alice := c.newOperator(t)
		alice.getCertificate(t)
		const heading = "Use the same certificate for the CLI"
		token := "NOMAD_TOKEN=" + c.readToken
		alice.Command(t, heading).With(token).Exits(t, 0, jobName)
		alice.Command(t, heading).Exits(t, 1, "Permission denied")
		withoutCertificate := alice.Command(t, heading, "nomad job", "unset NOMAD_CLIENT_CERT NOMAD_CLIENT_KEY; nomad job")
		rig.Lacks(t, withoutCertificate.With(token).Exits(t, 1, "Error querying jobs").Output(), jobName)
	})

	t.Run("the signer takes only the key from a request", func(t *testing.T) {
		alice := c.newOperator(t)
		alice.getCertificate(t)
		alice.Command(t, "Ask for an operator's certificate", "/CN=request", "/CN=server.global.nomad"+
			" -addext subjectAltName=DNS:server.global.nomad -addext extendedKeyUsage=serverAuth -addext basicConstraints=CA:true").Must(t)
		leaf := alice.getCertificate(t).Leaf()

		rig.Equal(t, leaf.Subject.String(), "CN=operator alice")
		rig.Equal(t, len(leaf.DNSNames), 0)
		rig.Equal(t, leaf.IsCA, false)
		rig.Equal(t, slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}), true)
		rig.Equal(t, leaf.NotAfter.Sub(leaf.NotBefore).Round(time.Hour), 8*time.Hour)
		rig.Equal(t, strings.Count(rig.Read(t, filepath.Join(alice.signer.Dir, "operators.txt")), "operator alice"), 2)

		key, err := os.Stat(alice.file("alice-key.pem"))
		rig.Must(t, err)
		rig.Equal(t, key.Mode().Perm(), 0o600)
	})

	t.Run("the RPC port refuses an operator only under verify_server_hostname", func(t *testing.T) {
		cert := c.newOperator(t).getCertificate(t)
		rig.Must(t, c.ping(t, c.Cert))
		rig.Fails(t, c.ping(t, cert))

		lax := &cluster{Nomad: rig.NewNomad(t, rig.NomadOptions{CA: c.CA, Cert: c.Cert, ACL: true})}
		rig.Edit(t, filepath.Join(lax.ConfigDir, "tls.json"), `"verify_server_hostname": true`, `"verify_server_hostname": false`)
		lax.Start(t)
		rig.Must(t, lax.ping(t, cert))
	})

	t.Run("the Task API needs a token and no certificate", func(t *testing.T) {
		var log string
		c.Await(t, "the task has run", func() error {
			if log = c.admin(t, "alloc", "logs", "-job", jobName).Run(t).Output(); !strings.Contains(log, "finished") {
				return fmt.Errorf("its log has %q", log)
			}
			return nil
		})
		withToken, withoutToken, _ := strings.Cut(log, "Error querying jobs")
		rig.Contains(t, withToken, jobName)
		rig.Contains(t, withoutToken, "401")
	})
}
