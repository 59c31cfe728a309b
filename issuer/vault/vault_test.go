package vault_test

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// A server is a real Vault whose mount "pki" holds a delegate, with AppRole enabled.
type server struct {
	*rig.Vault
	ca rig.Cert
}

func startServer(t *testing.T) server {
	t.Helper()
	s := server{rig.StartVault(t), rig.NewCA(t)}
	s.MountDelegate(t, "pki", s.ca)
	s.Allow(t, "pki", grantOfEverything(t))
	s.EnableAuth(t, "approle", "approle")
	return s
}

// grantOfEverything allows each role, and revoking.
func grantOfEverything(t *testing.T) caconfig.Grant {
	t.Helper()
	g := rig.Grant(t, policy.Health, policy.Metrics, policy.JWKS)
	g.Revoke = true
	return g
}

func (s server) issuer(auth vault.Auth) vault.Issuer {
	return vault.Issuer{Address: s.URL, CAFile: s.CAFile, Auth: auth}
}

// try asks for a node's health identity.
func (s server) try(t *testing.T, i vault.Issuer, node string) error {
	t.Helper()
	_, err := conformance.Subject{Issuer: i, CA: s.ca}.Try(t, policy.Profile{Name: rig.Name(t, node, policy.Health), TTL: time.Hour})
	return err
}

// appRole gives a node an AppRole at an auth mount of its own.
func (s server) appRole(t *testing.T, mount, node, policyName string) (vault.AppRole, rig.AppRole) {
	t.Helper()
	s.EnableAuth(t, "approle", mount)
	role := s.AddAppRole(t, mount, node, policyName)
	return vault.AppRole{Mount: mount, RoleIDFile: role.RoleIDFile, SecretIDFile: role.SecretIDFile}, role
}

func secretFile(t *testing.T, secret string) string {
	t.Helper()
	return rig.Write(t, filepath.Join(rig.Dir(t), "secret"), secret+"\n")
}

func TestRealVault(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	for name, test := range map[string]func(*testing.T){
		"conformance with a delegate":   s.conformsWithDelegate,
		"conformance with the agent CA": s.conformsWithAgentCA,
		"a credential is confined":      s.confinesCredential,
		"bindings":                      s.bindings,
		"a broad role is refused":       s.refusesBroadRole,
		"wrong names":                   s.explainsWrongNames,
		"token login":                   s.tokenLogin,
		"AppRole login":                 s.appRoleLogin,
		"wrapped secret ID":             s.wrappedSecretID,
		"cert login":                    s.certLogin,
		"client certificates":           s.clientCertificates,
		"revoke is denied by default":   s.deniesRevoke,
		"Kubernetes login":              s.kubernetesLogin,
		"a login of the caller's own":   s.customLogin,
		"expired token":                 s.logsInAgain,
		"rate limit":                    s.rateLimit,
		"namespace":                     s.namespace,
		"unix socket":                   s.unixSocket,
		"redirects":                     s.redirects,
		"stopped halfway":               s.revokesTokenWhenCancelled,
		"a token is left":               s.warnsOfUnrevokedToken,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (s server) conformsWithDelegate(t *testing.T) {
	auth, _ := s.appRole(t, "conform", conformance.Node, "pki")
	conformance.Run(t, conformance.Subject{Issuer: s.issuer(auth), CA: s.ca, Revoked: s.Revoked("pki")})
	s.leavesNoToken(t, "conform")
}

// mountAgentCA mounts the agent CA itself, under which only the role confines a certificate.
func (s server) mountAgentCA(t *testing.T, mount string, g caconfig.Grant) {
	t.Helper()
	ca := s.ca
	s.Write(t, "sys/mounts/"+mount, rig.Fields{"type": "pki"})
	s.Write(t, mount+"/config/ca", rig.Fields{"pem_bundle": rig.Read(t, ca.CertFile) + rig.Read(t, ca.KeyFile)})
	s.Allow(t, mount, g)
}

func (s server) conformsWithAgentCA(t *testing.T) {
	s.mountAgentCA(t, "teams/root", grantOfEverything(t))
	auth, _ := s.appRole(t, "direct", conformance.Node, "teams/root")
	i := s.issuer(auth)
	i.Mount = "/teams/root/"
	conformance.Run(t, conformance.Subject{Issuer: i, CA: s.ca, Revoked: s.Revoked("teams/root")})
}

// confinesCredential asks Vault directly, at a mount that holds the agent CA, so that only the role limits the certificate.
func (s server) confinesCredential(t *testing.T) {
	g := rig.Grant(t, policy.Health)
	s.mountAgentCA(t, "confined", g)
	_, role := s.appRole(t, "confined", conformance.Node, "confined")
	node := s.As(s.Login(t, role))
	p := policy.Profile{Name: g.Names[0], TTL: g.TTL}
	other := rig.Name(t, "node-2", policy.Health)
	const sign = "confined/sign/healthcert-health"

	for name, c := range map[string]struct {
		path    string
		fields  rig.Fields
		request func(*x509.CertificateRequest)
		// refusal is part of Vault's error, or "" if Vault must sign exactly the profile.
		refusal string
	}{
		"control":                       {path: sign},
		"another node":                  {path: sign, fields: rig.Fields{"uri_sans": other.String()}, refusal: "not valid for this role"},
		"another node as well":          {path: sign, fields: rig.Fields{"uri_sans": p.Name.String() + "," + other.String()}, refusal: "not valid for this role"},
		"another role":                  {path: sign, fields: rig.Fields{"uri_sans": rig.Name(t, conformance.Node, policy.Metrics).String()}, refusal: "not valid for this role"},
		"another node in the request":   {path: sign, request: func(r *x509.CertificateRequest) { r.URIs = []*url.URL{other.URL()} }},
		"a DNS name":                    {path: sign, fields: rig.Fields{"alt_names": "server.global.nomad"}, refusal: "permission denied"},
		"a DNS name in the request":     {path: sign, request: func(r *x509.CertificateRequest) { r.DNSNames = []string{"server.global.nomad"} }},
		"what cert-manager sends":       {path: sign, fields: rig.Fields{"alt_names": "", "ip_sans": "", "exclude_cn_from_sans": "true", "ttl": "168h0m0s"}},
		"a DNS name in a list":          {path: sign, fields: rig.Fields{"alt_names": []string{"", "server.global.nomad"}}, refusal: "permission denied"},
		"the common name as a DNS name": {path: sign, fields: rig.Fields{"exclude_cn_from_sans": "false"}, refusal: "permission denied"},
		"another issuer":                {path: sign, fields: rig.Fields{"issuer_ref": "default"}, refusal: "permission denied"},
		"another issuer in the path":    {path: "confined/issuer/default/sign/healthcert-health", refusal: "permission denied"},
		"a host as common name":         {path: sign, fields: rig.Fields{"common_name": "server.global.nomad"}, refusal: "permission denied"},
		"an IP address":                 {path: sign, fields: rig.Fields{"ip_sans": "127.0.0.1"}, refusal: "permission denied"},
		"clientAuth":                    {path: sign, fields: rig.Fields{"ext_key_usage": "ClientAuth"}, refusal: "permission denied"},
		"clientAuth in the request":     {path: sign, request: conformance.WithClientAuth},
		"a longer ttl":                  {path: sign, fields: rig.Fields{"ttl": "700h"}},
		"a later end":                   {path: sign, fields: rig.Fields{"not_after": time.Now().AddDate(0, 0, 20).UTC().Format(time.RFC3339)}, refusal: "permission denied"},
		"sign-verbatim":                 {path: "confined/sign-verbatim/healthcert-health", refusal: "permission denied"},
		"an intermediate":               {path: "confined/root/sign-intermediate", refusal: "permission denied"},
		"a key made by Vault":           {path: "confined/issue/healthcert-health", refusal: "permission denied"},
		"a change to the role":          {path: "confined/roles/healthcert-health", refusal: "permission denied"},
	} {
		t.Run(name, func(t *testing.T) {
			csr, key := conformance.Request(t, p, c.request)
			body := rig.Fields{"csr": cahttp.RequestPEM(csr), "common_name": policy.CommonName, "uri_sans": p.Name.String()}
			maps.Copy(body, c.fields)
			text, err := node.OK(http.MethodPost, "/v1/"+c.path, body.JSON(t))
			if c.refusal != "" {
				rig.Fails(t, err, c.refusal)
				return
			}
			rig.Must(t, err)
			var reply rig.VaultReply
			rig.Must(t, json.Unmarshal([]byte(text), &reply))
			chain, err := pemfile.ParseCertificates([]byte(reply.Data.Text(t, "certificate")))
			rig.Must(t, err)
			_, err = p.Check(chain, key.Public(), s.ca.Pool(), time.Now())
			rig.Must(t, err)
		})
	}
}

func (s server) deniesRevoke(t *testing.T) {
	s.MountDelegate(t, "no-revoke", s.ca)
	auth, _ := s.appRole(t, "no-revoke", conformance.Node, "no-revoke")
	i := s.issuer(auth)
	i.Mount = "no-revoke"
	leaf := conformance.Subject{Issuer: i, CA: s.ca}.Sign(t, conformance.Profile(t, policy.Health))

	err := i.Revoke(t.Context(), leaf.SerialNumber)
	_, ok := errors.AsType[*issuer.RevokeDeniedError](err)
	rig.Equal(t, ok, true)
	rig.Fails(t, err, "policy has no revoke")
	rig.Equal(t, s.Revoked("no-revoke")(t, leaf), false)
	_, advice, _ := strings.Cut(err.Error(), `have an administrator run "vault `)
	s.CLI(t, strings.Fields(strings.TrimSuffix(advice, `"`))...).Must(t)
	rig.Equal(t, s.Revoked("no-revoke")(t, leaf), true)

	auth.Mount = "no-such-mount"
	i.Auth = auth
	err = i.Revoke(t.Context(), leaf.SerialNumber)
	rig.Fails(t, err, "denied", "auth/no-such-mount/login")
	_, ok = errors.AsType[*issuer.RevokeDeniedError](err)
	rig.Equal(t, ok, false)
}

func (s server) bindings(t *testing.T) {
	s.MountDelegate(t, "bound", s.ca)
	auth, _ := s.appRole(t, "bound", "node-7", "bound")
	i := s.issuer(auth)
	i.Mount = "bound"
	byRoleName := "identity.entity.aliases." + s.Read(t, "sys/auth/bound").Text(t, "accessor") + ".metadata.role_name"
	for _, c := range []struct {
		binding   caconfig.Binding
		parameter string
		granted   string
	}{
		{caconfig.FromCredential, "", "node-7"},
		{caconfig.FromCredential, byRoleName, "node-7"},
		{caconfig.FromCredential, "identity.entity.metadata.unset", ""},
		{caconfig.OneNode, "", "node-1"},
		{caconfig.AnyNode, "", "node-1 node-7 a.b"},
	} {
		g := rig.Grant(t, policy.Health)
		g.Binding, g.Parameter = c.binding, c.parameter
		s.Allow(t, "bound", g)
		var granted []string
		for _, node := range []string{"node-1", "node-7", "a.b"} {
			if err := s.try(t, i, node); err == nil {
				granted = append(granted, node)
			} else {
				rig.Fails(t, err, "refused", fmt.Sprintf("as the node %q", node))
			}
		}
		rig.Equal(t, strings.Join(granted, " "), c.granted)
	}
}

func (s server) refusesBroadRole(t *testing.T) {
	g := rig.Grant(t, policy.Health)
	s.mountAgentCA(t, "broad", g)
	auth, _ := s.appRole(t, "broad", conformance.Node, "broad")
	i := s.issuer(auth)
	i.Mount = "broad"
	r := &renew.Renewer{Name: "consul", Profile: conformance.Profile(t, policy.Health), Issuer: i, CAFile: s.ca.CertFile, Dir: rig.Dir(t)}
	for difference, change := range map[string]rig.Fields{
		"clientAuth":            {"client_flag": true},
		"serverAuth":            {"server_flag": true},
		"no extended key usage": {"ext_key_usage_oids": []string{}},
		"keyAgreement":          {"key_usage": []string{"DigitalSignature", "KeyAgreement"}},
	} {
		s.Allow(t, "broad", g)
		rig.Must(t, r.Issue(t.Context()))
		before := rig.Read(t, filepath.Join(r.Dir, "combined.pem"))
		role := s.Read(t, "broad/roles/healthcert-health")
		maps.Copy(role, change)
		s.Write(t, "broad/roles/healthcert-health", role)
		rig.Fails(t, r.Issue(t.Context()), "Vault role healthcert-health", difference, "nothing was written",
			"healthcert config vault-role | vault write broad/roles/healthcert-health -")
		rig.Equal(t, rig.Read(t, filepath.Join(r.Dir, "combined.pem")), before)
	}
}

func (s server) explainsWrongNames(t *testing.T) {
	auth, _ := s.appRole(t, "names", conformance.Node, "pki")
	root := vault.Token{File: secretFile(t, s.RootToken)}
	for want, change := range map[string]func(*vault.Issuer){
		"pki/sign/other: denied":           func(i *vault.Issuer) { i.Role = "other" },
		"pki/sign/other: refused: unknown": func(i *vault.Issuer) { i.Role, i.Auth = "other", root },
		"check mount and namespace":        func(i *vault.Issuer) { i.Mount, i.Auth = "other", root },
		"the auth block's mount":           func(i *vault.Issuer) { i.Auth = vault.AppRole{Mount: "other", RoleIDFile: auth.RoleIDFile} },
		"the server is not trusted":        func(i *vault.Issuer) { i.CAFile = s.ca.CertFile },
		"cannot read /no/such.pem":         func(i *vault.Issuer) { i.CAFile = "/no/such.pem" },
		"(status 400) is not the JSON":     func(i *vault.Issuer) { i.Address = strings.Replace(i.Address, "https", "http", 1) },
		"starts with https://":             func(i *vault.Issuer) { i.Address = strings.TrimPrefix(i.Address, "https://") },
	} {
		i := s.issuer(auth)
		change(&i)
		rig.Fails(t, s.try(t, i, conformance.Node), want)
	}
	rig.Must(t, s.try(t, s.issuer(auth), conformance.Node))
	s.leavesNoToken(t, "names")
}
