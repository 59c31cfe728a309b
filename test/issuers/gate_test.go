package issuers_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// startGate bootstraps the page's node with the issuer block under a heading, and starts a gate that admits the nodes.
func (r nodePage) startGate(t *testing.T, heading string, admitted ...string) {
	t.Helper()
	flags := []string{"--checker", "blackbox"}
	for _, node := range admitted {
		flags = append(flags, "--allow", "health="+node)
	}
	r.saveIssuer(t, heading, flags...).Must(t)
	r.node.StartGate(t)
}

// ask makes a health request at the node's gate.
func (r nodePage) ask(identity rig.Cert) error {
	gate := rig.Client{Base: "https://" + r.node.GateAddress, TLS: rig.TLSConfig(r.node.Nomad.CA.Pool(), identity)}
	return gate.Answers(policy.Health.Path())()
}

// fetchCRLs does what the node's renewer does at each interval.
func (r nodePage) fetchCRLs(t *testing.T) {
	t.Helper()
	r.healthcert(t, "renew", "--once").Must(t)
}

func (r nodePage) assertAdmits(t *testing.T, identities ...rig.Cert) {
	t.Helper()
	for _, identity := range identities {
		rig.Must(t, r.ask(identity))
	}
}

// assertRefuses has the node fetch its CRLs, and waits until its gate refuses each identity in the handshake.
func (r nodePage) assertRefuses(t *testing.T, identities ...rig.Cert) {
	t.Helper()
	r.fetchCRLs(t)
	for _, identity := range identities {
		rig.Eventually(t, "the gate refuses it", func() error {
			err := r.ask(identity)
			if network.IsAlert(err) {
				return nil
			}
			return cmp.Or(err, fmt.Errorf("it admits %s", identity.Leaf().URIs[0]))
		})
	}
}

// obeyTheAgentCA starts the agent CA's CRL in the directory of admin, and adds it to the node's sources.
func (r nodePage) obeyTheAgentCA(t *testing.T, admin nodePage, otherSource string) {
	t.Helper()
	ca, file := r.node.Nomad.CA, filepath.Join(admin.Dir, "fleet.crl")
	rig.Program(t, "healthcert", "revoke", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile,
		"--crl", file, "--new").Must(t)
	r.healthcert(t, "up", "--no-start", "--crl", otherSource, "--crl", file).Must(t)
}

// identity returns a copy of the node's identity as it is now.
func (r nodePage) identity(t *testing.T) rig.Cert {
	t.Helper()
	return rig.LoadIdentity(t, r.node.Identity)
}

// issue gets the node a new identity, and returns it.
func (r nodePage) issue(t *testing.T) rig.Cert {
	t.Helper()
	r.healthcert(t, "issue").Must(t)
	return r.identity(t)
}

// signersFile writes the delegates of the identities into a file for --crl-signer.
func signersFile(t *testing.T, identities ...rig.Cert) string {
	t.Helper()
	var text []byte
	for _, identity := range identities {
		text = slices.Concat(text, pemfile.EncodeCertificates(identity.Chain[1]))
	}
	return rig.Write(t, filepath.Join(rig.Dir(t), "signers.pem"), text)
}
