package mainjob_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func TestNoDelegateIsWrittenThatCannotWork(t *testing.T) {
	t.Parallel()
	out := filepath.Join(rig.Dir(t), "out")
	from := func(ca rig.Cert, above string, flags ...string) rig.Cmd {
		file := rig.Write(t, filepath.Join(rig.Dir(t), "ca.pem"), rig.Read(t, ca.CertFile)+above)
		return rig.Program(t, "healthcert", append([]string{"delegate", "--ca-cert", file, "--ca-key", ca.KeyFile, "--out", out}, flags...)...)
	}
	root := rig.NewCA(t, func(c *x509.Certificate) { c.MaxPathLen = 1 })
	plain := root.Sign(t, pemfile.RootTemplate())
	forTLS := rig.NewCA(t).Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) {
		c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	})
	request := rig.Write(t, filepath.Join(rig.Dir(t), "csr"), rig.Command(rig.Peer(t, "openssl"), "req", "-new", "-subj", "/CN=a", "-key", root.KeyFile).Must(t))
	for _, flags := range [][]string{{"--all-nodes"}, {"--csr", request}} {
		from(forTLS, "", flags...).Exits(t, 1, "limited to serverAuth", "--identity-ca", "--node-ca")
		from(plain, rig.Read(t, root.CertFile), flags...).Exits(t, 1, "path length", "--identity-ca", "its certificate alone")
	}
	_, err := os.Stat(out)
	rig.Fails(t, err, "no such file")
	from(plain, "", "--all-nodes").Exits(t, 0, "wrote a delegate", "does not reach a root")

	// Each way out works on a node whose agent CA is the limited one.
	for _, flags := range [][]string{{"--node-ca"}, {"--identity-ca", root.CertFile, "--ca-key", root.KeyFile}} {
		n := nodeWithoutAgent(t, rig.NomadOptions{CA: forTLS})
		n.Bootstrap(t, "--ca-key", forTLS.KeyFile).Exits(t, 1, "limited to serverAuth", "--identity-ca", "--node-ca")
		n.Bootstrap(t, flags...).Exits(t, 0, "issued")
	}
}

func TestDelegateAndBootstrapCanBeRunAgain(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	ca, out := n.Nomad.CA, filepath.Join(rig.Dir(t), "node-1")
	delegate := n.Healthcert(t, "delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--node", "node-1", "--ttl", "90d", "--out", out)
	bootstrap := n.Bootstrap(t, "--delegate", out)
	delegate.Exits(t, 0, "wrote a delegate")
	bootstrap.Must(t)
	made, node := rig.Snapshot(t, out), snapshotNode(t, n)
	delegate.Exits(t, 0, "unchanged", "key was kept")
	rig.Equal(t, rig.Snapshot(t, out), made)

	rig.Must(t, os.Rename(out, out+".moved"))
	bootstrap.Exits(t, 0, "the key that was installed from there is kept")
	rig.Equal(t, snapshotNode(t, n), node)
	serial := revocation.SerialOf(rig.Load(t, out+".moved/cert.pem", out+".moved/key.pem").Leaf())
	n.Healthcert(t, "revoke", "--serial", string(serial)).Must(t)
	bootstrap.Exits(t, 1, "cannot be kept", "deny list")
	rig.Must(t, os.Rename(out+".moved", out))
	delegate.Exits(t, 1, "cannot be kept", "deny list", "remove it")

	// The deny list outlives the config file.
	rig.Must(t, os.Remove(n.Config))
	bootstrap.Exits(t, 1, "deny list")
	rig.Must(t, os.RemoveAll(out))
	delegate.Exits(t, 0, "wrote a delegate")
	bootstrap.Exits(t, 0, "issued")
}
