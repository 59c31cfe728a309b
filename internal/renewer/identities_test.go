package renewer_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWhichCAFileANodesOwnIdentitiesAreCheckedUnder(t *testing.T) {
	agentCA, nodeCA, other := rig.NewCA(t), rig.NewCA(t), rig.NewCA(t)
	issue := func(signer rig.Cert, identityCAFile, nodeCAFile string) error {
		delegate := signer.Delegate(t, "node-1")
		text := fmt.Sprintf(`
node             = "node-1"
state_dir        = "."
identity_ca_file = %q
agent { ca_file = %q }
issuer "local" {
  cert_file = %q
  key_file  = %q
}
identity "consul" {}
`, identityCAFile, agentCA.CertFile, delegate.CertFile, delegate.KeyFile)
		if nodeCAFile != "" {
			text += fmt.Sprintf("node_ca_file = %q\n", nodeCAFile)
		}
		c, err := config.Load(rig.Write(t, filepath.Join(t.TempDir(), "healthcert.hcl"), text))
		rig.Must(t, err)
		ids, err := renewer.New(c, slog.New(slog.DiscardHandler))
		rig.Must(t, err)
		_, err = ids.Issue(t.Context())
		return err
	}
	rig.Must(t, issue(nodeCA, other.CertFile, nodeCA.CertFile))
	rig.Fails(t, issue(nodeCA, other.CertFile, ""), "does not chain")
	rig.Must(t, issue(nodeCA, filepath.Join(t.TempDir(), "deleted"), nodeCA.CertFile))

	emptied := rig.Write(t, filepath.Join(t.TempDir(), "emptied"), "")
	rig.Must(t, issue(agentCA, emptied, ""))
	rig.Fails(t, issue(other, emptied, ""), "does not chain")
}
