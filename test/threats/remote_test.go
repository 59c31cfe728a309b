package threats_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// enrol sets up a host with no agent under an issuer block. It lies on the test's own network, as the CA does.
func (c *cluster) enrol(t *testing.T, name, issuerBlock string) *rig.Node {
	t.Helper()
	host := rig.NewNode(t, nil)
	host.Identity = filepath.Join(host.StateDir, "haproxy")
	host.Healthcert(t, "bootstrap", "--agent-ca", c.ca.CertFile, "--state-dir", host.StateDir, "--node", name,
		"--issuer-config", rig.Write(t, filepath.Join(host.Dir, "issuer.hcl"), issuerBlock)).Must(t)
	host.ReloadNothing(t)
	return host
}

// obeySignerOf lets both nodes verify the CRLs of the CA that signed an identity.
func (c *cluster) obeySignerOf(t *testing.T, id rig.Cert) {
	t.Helper()
	for _, node := range c.nodes() {
		rig.Write(t, node.Path("/etc/healthcert/crl-signer.pem"), pemfile.EncodeCertificates(id.Chain[1]))
		node.Sh(t, "healthcert up --crl-signer /etc/healthcert/crl-signer.pem").Must(t)
	}
}

func revokeInVault(t *testing.T, c *cluster) {
	vault := rig.StartVault(t)
	vault.MountDelegate(t, "pki", c.ca)
	vault.EnableAuth(t, "approle", "approle")
	login := vault.AddAppRole(t, "approle", "lb-2", "pki")
	victim := rig.LoadIdentity(t, c.enrol(t, "lb-2", vault.IssuerBlock("pki", login.Block())).Identity)
	elsewhere := forge(t, c.ca.Delegate(t, "lb-2"), "lb-2", policy.Health)
	c.obeySignerOf(t, victim)
	rig.Must(t, c.admitted(victim, c.nodes()...)())

	vault.Write(t, "sys/policies/acl/revoker", rig.Fields{"policy": `path "pki/revoke" { capabilities = ["update"] }`})
	revoker := vault.Login(t, vault.AddAppRole(t, "approle", "node-9", "revoker"))
	revoke := func(token string, id rig.Cert) error {
		serial := strings.ReplaceAll(fmt.Sprintf("% x", id.Leaf().SerialNumber.Bytes()), " ", ":")
		_, err := vault.As(token).OK(http.MethodPost, "/v1/pki/revoke", rig.Fields{"serial_number": serial}.JSON(t))
		return err
	}
	generated := rig.Program(t, "healthcert", "config", "vault-policy").Must(t)
	vault.Write(t, "sys/policies/acl/generated", rig.Fields{"policy": generated})
	node := vault.Login(t, vault.AddAppRole(t, "approle", "node-8", "generated"))
	rig.Fails(t, revoke(node, victim), "permission denied")
	rig.Fails(t, revoke(revoker, elsewhere), "not found")
	rig.Must(t, revoke(revoker, victim))

	list, err := vault.As("").Get("/v1/pki/crl")
	rig.Must(t, err)
	c.publish(t, []byte(list))
	rig.Must(t, c.refused(victim, c.nodes()...)())
	rig.Must(t, c.admitted(elsewhere, c.nodes()...)())
}

func revokeInStepCA(t *testing.T, c *cluster) {
	template := rig.StepTemplate(t, rig.Grant(t, policy.Health))
	victimsLogin := rig.Provisioner{Name: "lb-2", Node: "lb-2", Key: rig.NewProvisionerKey(t), Template: template}
	otherLogin := rig.Provisioner{Name: "lb-3", Node: "lb-3", Key: rig.NewProvisionerKey(t), Template: template}
	step := rig.StartStepCA(t, c.ca, c.ca.StepDelegate(t), victimsLogin, otherLogin)
	enrol := func(p rig.Provisioner) *rig.Node {
		const block = "issuer \"step-ca\" {\n  url = %q\n  provisioner = %q\n  password_file = %q\n}\n"
		return c.enrol(t, p.Node, fmt.Sprintf(block, step.URL, p.Name, p.Key.PasswordFile))
	}
	victim := rig.LoadIdentity(t, enrol(victimsLogin).Identity)
	elsewhere := forge(t, c.ca.Delegate(t, "lb-2"), "lb-2", policy.Health)
	c.obeySignerOf(t, victim)
	rig.Must(t, c.admitted(victim, c.nodes()...)())

	revoke := append([]string{"revoke"}, strings.Fields(serialFlagsOf(victim, elsewhere))...)
	enrol(otherLogin).Healthcert(t, revoke...).Must(t)
	rig.Equal(t, step.Revoked(t, elsewhere.Leaf()), true) // step-ca lists any serial

	list, err := step.As(rig.Cert{}).Get("/1.0/crl")
	rig.Must(t, err)
	c.publish(t, []byte(list))
	rig.Must(t, c.refused(victim, c.nodes()...)())
	rig.Must(t, c.admitted(elsewhere, c.nodes()...)())
}
