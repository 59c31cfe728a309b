package verify_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestStatusNamesAChangeOfNomadsTLSLimits(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: rig.NewCA(t)}))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "haproxy").Must(t)
	rig.Lacks(t, n.Healthcert(t, "status").Must(t), "out of date")
	rig.Edit(t, n.Nomad.ConfigDir+"/tls.json", `"http"`, `"tls_min_version": "tls13", "tls_cipher_suites": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "http"`)
	n.Healthcert(t, "status").Exits(t, 0, "agent.tls_min_version is tls12, and Nomad's config has tls13", "agent.tls_cipher_suites is")
	n.Bootstrap(t).Must(t)
	rig.Lacks(t, n.Healthcert(t, "status").Must(t), "out of date")
}
