package rig

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/policy"
)

// A Vault is a real "vault server" behind TLS, initialised and unsealed.
type Vault struct {
	*Process
	// URL is its address. CAFile signed its certificate, and is not the agent CA.
	URL, CAFile          string
	RootToken, UnsealKey string
	// MutualURL is a second listener of the same server, which requires a client certificate from ClientCA.
	MutualURL string
	ClientCA  Cert
	tlsCA     Cert
	config    string
}

// StartVault starts one server that keeps its data in memory.
func StartVault(t testing.TB) *Vault {
	t.Helper()
	v := newVault(t, NewCA(t), `storage "inmem" {}`)
	v.Start(t)
	v.initialise(t)
	return v
}

// StartSealedPeer starts a server that is trusted like this one, but sealed.
func (v *Vault) StartSealedPeer(t testing.TB) *Vault {
	t.Helper()
	peer := newVault(t, v.tlsCA, `storage "inmem" {}`)
	peer.Start(t)
	return peer
}

// StartVaultCluster starts a Raft cluster, whose first server is the leader, and waits until all can vote.
func StartVaultCluster(t testing.TB, size int) []*Vault {
	t.Helper()
	tlsCA := NewCA(t)
	cluster := make([]*Vault, size)
	for i := range cluster {
		cluster[i] = newVault(t, tlsCA, fmt.Sprintf("storage \"raft\" {\n  path = %q\n  node_id = \"vault-%d\"\n  performance_multiplier = 1\n  autopilot_reconcile_interval = \"500ms\"\n  autopilot_update_interval = \"500ms\"\n}", Dir(t), i))
		cluster[i].Start(t)
	}
	leader := cluster[0]
	leader.initialise(t)
	leader.Write(t, "sys/storage/raft/autopilot/configuration", Fields{"server_stabilization_time": "1s"})
	for _, v := range cluster[1:] {
		v.RootToken, v.UnsealKey = leader.RootToken, leader.UnsealKey
		v.Write(t, "sys/storage/raft/join", Fields{"leader_api_addr": leader.URL, "leader_ca_cert": Read(t, v.CAFile)})
		v.Write(t, "sys/unseal", Fields{"key": v.UnsealKey})
	}
	leader.Await(t, "every server votes", func() error {
		body, err := leader.API().Get("/v1/sys/storage/raft/configuration")
		if err == nil && strings.Count(body, `"voter":true`) != size {
			err = fmt.Errorf("the configuration is %s", body)
		}
		return err
	})
	return cluster
}

func newVault(t testing.TB, tlsCA Cert, storage string) *Vault {
	t.Helper()
	address, cluster, cert := Addr(t), Addr(t), tlsCA.Agent(t, "vault.test")
	v := &Vault{URL: "https://" + address, CAFile: tlsCA.CertFile, tlsCA: tlsCA}
	mutual := Addr(t)
	v.MutualURL, v.ClientCA = "https://"+mutual, NewCA(t)
	v.config = Write(t, filepath.Join(Dir(t), "vault.hcl"), fmt.Sprintf(`
disable_mlock = true
api_addr      = %q
cluster_addr  = "https://%s"

%s

listener "tcp" {
  address         = %q
  cluster_address = %[2]q
  tls_cert_file   = %[5]q
  tls_key_file    = %[6]q
}

listener "tcp" {
  address         = %[7]q
  cluster_address = %[8]q
  tls_cert_file   = %[5]q
  tls_key_file    = %[6]q

  tls_require_and_verify_client_cert = true
  tls_client_ca_file                 = %[9]q
}
`, v.URL, cluster, storage, address, cert.CertFile, cert.KeyFile, mutual, Addr(t), v.ClientCA.CertFile))
	return v
}

// Start starts the server, for the first time or again, and leaves it sealed.
func (v *Vault) Start(t testing.TB) {
	t.Helper()
	v.Process = Command(Peer(t, "vault"), "server", "-config", v.config).Start(t)
	v.Await(t, "Vault answers", v.API().Answers("/v1/sys/seal-status"))
}

func (v *Vault) initialise(t testing.TB) {
	t.Helper()
	reply := v.Write(t, "sys/init", Fields{"secret_shares": 1, "secret_threshold": 1})
	v.RootToken, v.UnsealKey = reply.RootToken, reply.Keys[0]
	v.Unseal(t)
	v.Await(t, "Vault is active", v.API().Answers("/v1/sys/health"))
}

// Unseal gives the server its key.
func (v *Vault) Unseal(t testing.TB) {
	t.Helper()
	v.Write(t, "sys/unseal", Fields{"key": v.UnsealKey})
}

// API returns a client with the root token.
func (v *Vault) API() Client { return v.As(v.RootToken) }

// As returns a client with the given token.
func (v *Vault) As(token string) Client {
	return Client{Base: v.URL, Header: http.Header{"X-Vault-Token": {token}}, TLS: TLSConfig(v.tlsCA.Pool(), Cert{})}
}

// Env returns the variables that point a program at this server, as root.
func (v *Vault) Env() []string {
	return []string{"VAULT_ADDR=" + v.URL, "VAULT_CACERT=" + v.CAFile, "VAULT_TOKEN=" + v.RootToken}
}

// CLI returns a vault command that talks to this server, as root.
func (v *Vault) CLI(t testing.TB, args ...string) Cmd {
	t.Helper()
	return Command(append([]string{Peer(t, "vault")}, args...)...).With(v.Env()...)
}

// Fields are a JSON object.
type Fields map[string]any

// JSON returns the object as text.
func (f Fields) JSON(t testing.TB) string {
	t.Helper()
	text, err := json.Marshal(f)
	Must(t, err)
	return string(text)
}

// Text returns a field that must be a string.
func (f Fields) Text(t testing.TB, key string) string {
	t.Helper()
	text, ok := f[key].(string)
	if !ok {
		t.Fatalf("%q is not a string in %v", key, f)
	}
	return text
}

// A VaultReply is a response from Vault's API.
type VaultReply struct {
	Data      Fields   `json:"data"`
	Auth      Fields   `json:"auth"`
	WrapInfo  Fields   `json:"wrap_info"`
	Keys      []string `json:"keys"`
	RootToken string   `json:"root_token"`
}

// Write does what "vault write" does, with the root token.
func (v *Vault) Write(t testing.TB, path string, body Fields) VaultReply {
	t.Helper()
	return askVault(t, v.API(), http.MethodPost, path, body.JSON(t))
}

// Read does what "vault read" does, with the root token.
func (v *Vault) Read(t testing.TB, path string) Fields {
	t.Helper()
	return askVault(t, v.API(), http.MethodGet, path, "").Data
}

// Wrap is Write with -wrap-ttl, and returns the wrapping token.
func (v *Vault) Wrap(t testing.TB, path string, body Fields) string {
	t.Helper()
	client := v.API()
	client.Header.Set("X-Vault-Wrap-TTL", "10m")
	return askVault(t, client, http.MethodPost, path, body.JSON(t)).WrapInfo.Text(t, "token")
}

func askVault(t testing.TB, client Client, method, path, body string) (reply VaultReply) {
	t.Helper()
	text, err := client.OK(method, "/v1/"+path, body)
	Must(t, err)
	Must(t, json.Unmarshal([]byte(cmp.Or(text, "{}")), &reply))
	return reply
}

// MountDelegate mounts a PKI engine that holds a delegate of ca for the region
// "global". It adds the generated role healthcert-health, which takes the node
// from the entity's metadata, and the generated policy under the mount's name.
func (v *Vault) MountDelegate(t testing.TB, mount string, ca Cert) {
	t.Helper()
	v.Write(t, "sys/mounts/"+mount, Fields{"type": "pki"})
	request := v.Write(t, mount+"/intermediate/generate/internal", Fields{"common_name": "healthcert delegate", "key_type": "ec"})
	csr, err := pemfile.ReadRequest(Write(t, filepath.Join(Dir(t), "delegate.csr"), request.Data.Text(t, "csr")))
	Must(t, err)
	scope, err := delegate.RegionScope("global")
	Must(t, err)
	chain, err := delegate.Sign(ca.Pair, delegate.Request{Scope: scope}, csr.PublicKey, time.Now())
	Must(t, err)
	v.Write(t, mount+"/intermediate/set-signed", Fields{"certificate": string(pemfile.EncodeCertificates(chain...))})
	v.Allow(t, mount, Grant(t, policy.Health))
}

// Grant returns what "healthcert config" grants by default, for the given roles.
func Grant(t testing.TB, roles ...policy.Role) caconfig.Grant {
	t.Helper()
	g := caconfig.Grant{TTL: 7 * 24 * time.Hour}
	for _, role := range roles {
		g.Names = append(g.Names, Name(t, "node-1", role))
	}
	return g
}

// Allow writes a Vault role for each role of the grant, and their policy under the mount's name.
func (v *Vault) Allow(t testing.TB, mount string, g caconfig.Grant) {
	t.Helper()
	v.Write(t, "sys/policies/acl/"+mount, Fields{"policy": string(g.VaultPolicy(mount, ""))})
	for _, name := range g.Names {
		g.Names = []policy.Name{name}
		role, err := g.VaultRole()
		Must(t, err)
		askVault(t, v.API(), http.MethodPost, mount+"/roles/"+caconfig.VaultRoleName("", name.Role()), string(role))
	}
}

// Revoked returns a check of whether a mount has a certificate as revoked.
func (v *Vault) Revoked(mount string) func(*testing.T, *x509.Certificate) bool {
	return func(t *testing.T, cert *x509.Certificate) bool {
		serial := strings.ReplaceAll(fmt.Sprintf("% x", cert.SerialNumber.Bytes()), " ", "-")
		return v.Read(t, mount+"/cert/"+serial).Text(t, "revocation_time_rfc3339") != ""
	}
}

// EnableAuth mounts an auth method and returns its accessor.
func (v *Vault) EnableAuth(t testing.TB, method, mount string) string {
	t.Helper()
	v.Write(t, "sys/auth/"+mount, Fields{"type": method})
	return v.Read(t, "sys/auth/"+mount).Text(t, "accessor")
}

// Bind tells Vault that logins with the given alias, at the given auth mount, are the
// given node.
func (v *Vault) Bind(t testing.TB, authMount, alias, node string) {
	t.Helper()
	entity := v.Write(t, "identity/entity", Fields{"metadata": Fields{"node": node}})
	accessor := v.Read(t, "sys/auth/"+authMount).Text(t, "accessor")
	v.Write(t, "identity/entity-alias", Fields{"name": alias, "canonical_id": entity.Data.Text(t, "id"), "mount_accessor": accessor})
}

// An AppRole is one node's login.
type AppRole struct {
	// Path is the role's path in Vault, such as auth/approle/role/node-1.
	Path                     string
	RoleIDFile, SecretIDFile string
	mount                    string
}

// AddAppRole gives a node an AppRole, at an auth mount that is enabled, with the named policy.
func (v *Vault) AddAppRole(t testing.TB, authMount, node, policyName string) AppRole {
	t.Helper()
	path, dir := "auth/"+authMount+"/role/"+node, Dir(t)
	v.Write(t, path, Fields{"token_policies": policyName, "token_no_default_policy": true, "token_ttl": "5m"})
	roleID := v.Read(t, path+"/role-id").Text(t, "role_id")
	v.Bind(t, authMount, roleID, node)
	return AppRole{
		Path:         path,
		mount:        authMount,
		RoleIDFile:   Write(t, filepath.Join(dir, "role-id"), roleID+"\n"),
		SecretIDFile: Write(t, filepath.Join(dir, "secret-id"), v.Write(t, path+"/secret-id", nil).Data.Text(t, "secret_id")+"\n"),
	}
}

// Login logs in with an AppRole and returns the new token.
func (v *Vault) Login(t testing.TB, a AppRole) string {
	t.Helper()
	return v.Write(t, "auth/"+a.mount+"/login", Fields{
		"role_id": strings.TrimSpace(Read(t, a.RoleIDFile)), "secret_id": strings.TrimSpace(Read(t, a.SecretIDFile)),
	}).Auth.Text(t, "client_token")
}

// Block returns the auth block for an AppRole.
func (a AppRole) Block() string {
	return fmt.Sprintf("auth \"approle\" {\n  mount = %q\n  role_id_file = %q\n  secret_id_file = %q\n}", a.mount, a.RoleIDFile, a.SecretIDFile)
}

// IssuerBlock returns the issuer block for a mount of this server, with an auth block.
func (v *Vault) IssuerBlock(mount, auth string) string {
	return fmt.Sprintf("issuer \"vault\" {\n  address = %q\n  ca_file = %q\n  mount = %q\n%s\n}\n", v.URL, v.CAFile, mount, auth)
}
