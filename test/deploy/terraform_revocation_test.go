package deploy_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const moduleAppRoles = "auth/healthcert-approle"

// appRoleOf returns the node module's approle for a node of the Vault module, with a new secret ID.
func appRoleOf(t *testing.T, vault *rig.Vault, node string) rig.Fields {
	t.Helper()
	role := moduleAppRoles + "/role/" + node
	secretID := vault.Write(t, role+"/secret-id", nil).Data.Text(t, "secret_id")
	return rig.Fields{
		"mount":             "healthcert-approle",
		"role_id":           vault.Read(t, role+"/role-id").Text(t, "role_id"),
		"secret_id_file":    rig.Write(t, filepath.Join(rig.Dir(t), "secret-id"), secretID),
		"secret_id_wrapped": false,
	}
}

func replacesAStolenAppRole(t *testing.T, page *rig.Page, vault *rig.Vault, ca rig.Cert) {
	stolen := appRoleOf(t, vault, "node-1")
	_, thief := enrol(t, vault, ca, rig.Fields{"name": "node-1", "approle": stolen})
	login := rig.Fields{"role_id": stolen["role_id"], "secret_id": rig.Read(t, stolen.Text(t, "secret_id_file"))}
	token := vault.Write(t, moduleAppRoles+"/login", login).Auth.Text(t, "client_token")
	sign := func() error {
		request := rig.Fields{"csr": "", "uri_sans": ""}
		_, err := vault.As(token).OK(http.MethodPost, "/v1/healthcert/sign/healthcert-health", request.JSON(t))
		return err
	}
	rig.Fails(t, sign(), "400") // the policy lets the empty request through

	page.Follow(t, "Replace a stolen AppRole")
	thief.Exits(t, 1, "invalid role or secret ID")
	rig.Fails(t, sign(), "403")
	_, holder := enrol(t, vault, ca, rig.Fields{"name": "node-1", "approle": appRoleOf(t, vault, "node-1")})
	holder.Must(t)
}

// revokesUnderTheOldDelegate enrols a node after the change, since such a node has never seen the old delegate.
func revokesUnderTheOldDelegate(t *testing.T, page *rig.Page, vault *rig.Vault, ca rig.Cert) {
	lb, bootstrap := enrol(t, vault, ca, rig.Fields{"name": "node-2", "approle": appRoleOf(t, vault, "node-2")})
	bootstrap.Must(t)
	issue := func() rig.Cert {
		lb.Healthcert(t, "issue").Must(t)
		return rig.LoadIdentity(t, lb.Identity)
	}
	oldRevoked, oldKept := issue(), issue()
	oldCRL := rig.Command(rig.Peer(t, "tofu"), "output", "-raw", "delegate_crl_path")
	oldPath := oldCRL.In(page.Dir).With(page.Env...).Must(t)

	page.Follow(t, "Give the delegate a new key")
	newRevoked, newKept := issue(), issue()
	rig.Equal(t, bytes.Equal(newKept.Chain[1].SubjectKeyId, oldKept.Chain[1].SubjectKeyId), false)
	for _, identity := range []rig.Cert{oldRevoked, newRevoked} {
		serial := strings.ReplaceAll(fmt.Sprintf("% x", identity.Leaf().SerialNumber.Bytes()), " ", ":")
		vault.Write(t, "healthcert/revoke", rig.Fields{"serial_number": serial})
	}

	n, bootstrap := enrol(t, vault, ca, rig.Fields{
		"name": "node-1", "approle": appRoleOf(t, vault, "node-1"),
		"crl":             []string{vault.URL + "/v1/healthcert/issuer/default/crl/der", vault.URL + oldPath},
		"crl_signers_pem": rig.Read(t, filepath.Join(page.Dir, "old-delegate", "cert.pem")),
	})
	bootstrap.Args = append(bootstrap.Args, "--allow", "health=node-2")
	bootstrap.Must(t)
	n.Healthcert(t, "renew", "--once").Must(t)
	n.StartGate(t)
	ask := func(identity rig.Cert) (rig.Response, error) {
		gate := rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(ca.Pool(), identity)}
		return gate.Do(http.MethodGet, policy.Health.Path(), "")
	}
	for _, identity := range []rig.Cert{oldKept, newKept} {
		reply, err := ask(identity)
		rig.Must(t, err)
		rig.Equal(t, reply.Status, http.StatusBadGateway) // admitted, by a gate whose agent does not run
	}
	for _, identity := range []rig.Cert{oldRevoked, newRevoked} {
		rig.Eventually(t, "the gate refuses it", func() error {
			_, err := ask(identity)
			if network.IsAlert(err) {
				return nil
			}
			return cmp.Or(err, errors.New("it is admitted"))
		})
	}
}
