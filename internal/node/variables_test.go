package node

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestIssuerEnvMayHaveAnyLineEndings(t *testing.T) {
	const text = "# Vault\nVAULT_ADDR=https://vault:8200\nVAULT_NAMESPACE=ops\n"
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		path := rig.Write(t, filepath.Join(t.TempDir(), "issuer.env"), strings.ReplaceAll(text, "\n", ending))
		variables, err := readEnvFiles([]string{path})
		rig.Must(t, err)
		rig.Equal(t, variables["VAULT_ADDR"], "https://vault:8200")
		rig.Equal(t, variables["VAULT_NAMESPACE"], "ops")
	}
}
