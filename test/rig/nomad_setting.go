package rig

import (
	"fmt"
	"path/filepath"
	"testing"
)

// SetVerifyHTTPSClient turns that setting over in the agent's files. A running agent does not notice.
func (n *Nomad) SetVerifyHTTPSClient(t testing.TB, on bool) {
	t.Helper()
	const setting = `"verify_https_client": %t`
	Edit(t, filepath.Join(n.ConfigDir, "tls.json"), fmt.Sprintf(setting, !on), fmt.Sprintf(setting, on))
}
