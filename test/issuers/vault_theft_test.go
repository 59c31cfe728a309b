package issuers_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// A vaultFleet is a Vault that is set up as the page says, and one node with an AppRole whose gate obeys Vault's CRL.
type vaultFleet struct {
	vault *rig.Vault
	gate  nodePage
}

func startVaultFleet(t *testing.T, admitted ...string) vaultFleet {
	t.Helper()
	f := vaultFleet{vault: rig.StartVault(t)}
	agent := rig.StartNomad(t, rig.NomadOptions{CA: rig.NewCA(t)})
	f.gate = openVaultPage(t, rig.NewNode(t, agent), f.vault).forNode(t, "gate")
	f.gate.Follow(t, "Give a mount a delegate", "Write the role and the policy", "Log in with AppRole", "Enrol a node")
	f.gate.installSecretID(t)
	f.gate.startGate(t, "Set the node up", admitted...)
	f.gate.Follow(t, "Revoking")
	return f
}

// host opens the page for another host. Its agent's certificate has the DNS names too.
func (f vaultFleet) host(t *testing.T, node string, names ...string) nodePage {
	t.Helper()
	return openVaultPage(t, nodeWithoutAgent(t, f.gate.node.Nomad.CA, names...), f.vault).forNode(t, node)
}

// enrol gives a host an AppRole and an identity.
func (r nodePage) enrol(t *testing.T) {
	t.Helper()
	r.Follow(t, "Enrol a node")
	r.saveIssuer(t, "Set the node up")
	r.Follow(t, "Set the node up")
}

// installSecretID does the first line of "Set the node up".
func (r nodePage) installSecretID(t *testing.T) {
	t.Helper()
	for _, name := range []string{"role-id", "secret-id"} {
		rig.Write(t, filepath.Join(r.node.Dir, "secrets", name), rig.Read(t, filepath.Join(r.Dir, name)))
	}
}

// signWithToken asks Vault for a node's identity.
func (f vaultFleet) signWithToken(t *testing.T, token, role, node string) error {
	t.Helper()
	file := rig.Write(t, filepath.Join(rig.Dir(t), "token"), token)
	issuer := vault.Issuer{Address: f.vault.URL, CAFile: f.vault.CAFile, Role: role, Auth: vault.Token{File: file}}
	subject := conformance.Subject{Issuer: issuer, CA: f.gate.node.Nomad.CA}
	_, err := subject.Try(t, policy.Profile{Name: rig.Name(t, node, policy.Health), TTL: time.Hour})
	return err
}

// A theft is two hosts that are set up with the same credential.
type theft struct {
	holder, thief nodePage
	// logIn, if set, returns a token that the thief keeps. It signs with vaultRole, or else the default role.
	logIn     func() string
	vaultRole string
	// shutOut is step 1 of the response. It returns the rightful host, with its new credential.
	shutOut func() nodePage
}

// assertWorks shows what a theft is worth. It returns the identities that must end, and the thief's token.
func (f vaultFleet) assertWorks(t *testing.T, th theft) (identities []rig.Cert, token string) {
	t.Helper()
	identities = []rig.Cert{th.thief.identity(t), th.holder.identity(t)}
	f.gate.assertAdmits(t, identities...)
	if th.logIn != nil {
		token = th.logIn()
		rig.Must(t, f.signWithToken(t, token, th.vaultRole, th.thief.name))
		serial := rig.Fields{"serial_number": vaultSerial(f.gate.identity(t).Leaf())}
		_, err := f.vault.As(token).OK(http.MethodPost, "/v1/pki/revoke", serial.JSON(t))
		rig.Fails(t, err, "permission denied")
	}
	return identities, token
}

// respond carries out the page's four steps for the thefts, as admin, and shows that none of them works any longer.
func (f vaultFleet) respond(t *testing.T, admin nodePage, thefts ...theft) {
	t.Helper()
	var loot []rig.Cert
	var holders []nodePage
	for _, th := range thefts {
		identities, token := f.assertWorks(t, th)
		loot = append(loot, identities...)
		holders = append(holders, th.shutOut())

		// This comes before the next theft's response, which must not be what shuts this thief out.
		th.thief.healthcert(t, "issue").Exits(t, 1, "Vault at")
		if token != "" {
			rig.Fails(t, f.signWithToken(t, token, th.vaultRole, th.thief.name), "denied")
		}
	}
	admin.Follow(t, "List the certificates")
	for _, holder := range holders {
		holder.Follow(t, "Give the host a new identity")
	}
	admin.Follow(t, "Revoke the list")

	f.gate.assertRefuses(t, loot...)
	for _, holder := range holders {
		f.gate.assertAdmits(t, holder.identity(t))
	}
}

func vaultSerial(cert *x509.Certificate) string {
	return strings.ReplaceAll(fmt.Sprintf("% x", cert.SerialNumber.Bytes()), " ", ":")
}

// One Vault has every login at once, so this also shows that no section of the page disturbs another's nodes.
func TestAStolenVaultCredentialIsShutOut(t *testing.T) {
	t.Parallel()
	f := startVaultFleet(t, "approle", "wrapped", "named", "unnamed", "victim", "job", "pod", "token", "proxy",
		rig.AWSInstanceID, nextInstanceID)
	f.vault.EnableAuth(t, "cert", "cert")

	t.Run("one node's name", func(t *testing.T) {
		bystander := f.gate.identity(t)
		th := f.stealSecretID(t, "approle")
		f.respond(t, th.holder, th)
		f.gate.assertAdmits(t, bystander)

		// The holder's own gate reads no CRL.
		revoke := []string{"revoke"}
		for _, serial := range strings.Fields(rig.Read(t, filepath.Join(th.holder.Dir, "serials"))) {
			revoke = append(revoke, "--serial", serial)
		}
		denied := "denied " + string(revocation.SerialOf(th.thief.identity(t).Leaf()))
		th.holder.healthcert(t, revoke...).Exits(t, 1, denied)
	})
	// The list costs a process for each certificate in Vault, so the other thefts share the one for every name.
	t.Run("every name", func(t *testing.T) {
		rig.NeedRoot(t) // for the other user at the proxy's socket
		admin := f.host(t, "admin")
		admin.Replacements = []string{"uri=healthcert://node-1.global.nomad/", "uri=healthcert://"}
		f.respond(t, admin,
			f.stealWrappingToken(t, "wrapped"),
			f.stealAgentKey(t, "named"),
			f.stealAnUnnamedAgentsKey(t),
			f.stealAWSCredentials(t, rig.AWSInstanceID),
			f.stealJWT(t, "job"),
			f.stealServiceAccountToken(t, "pod"),
			f.stealToken(t, "token"),
			f.reachTheProxy(t, "proxy"),
		)
		f.gate.assertAdmits(t, f.gate.issue(t))
	})
}

func (f vaultFleet) stealSecretID(t *testing.T, node string) theft {
	holder, thief := f.host(t, node), f.host(t, node)
	holder.enrol(t)
	secrets := os.DirFS(filepath.Join(holder.node.Dir, "secrets"))
	rig.Must(t, os.CopyFS(filepath.Join(thief.node.Dir, "secrets"), secrets))
	kept := filepath.Join(".vault", "secret-id.json")
	rig.Write(t, filepath.Join(thief.node.StateDir, kept), rig.Read(t, filepath.Join(holder.node.StateDir, kept)))
	thief.saveIssuer(t, "Set the node up").Must(t)

	var saved struct {
		SecretID string `json:"secret_id"`
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Read(t, filepath.Join(thief.node.StateDir, kept))), &saved))
	login := rig.Fields{"role_id": rig.Read(t, filepath.Join(holder.Dir, "role-id")), "secret_id": saved.SecretID}
	logIn := func() string {
		return f.vault.Write(t, "auth/approle/login", login).Auth.Text(t, "client_token")
	}
	return theft{holder: holder, thief: thief, logIn: logIn, shutOut: func() nodePage {
		// Five failed logins lock a role ID out, which is why the page replaces that too.
		login["secret_id"] = "destroyed"
		for range 5 {
			_, err := f.vault.As("").OK(http.MethodPost, "/v1/auth/approle/login", login.JSON(t))
			rig.Fails(t, err)
		}
		holder.healthcert(t, "issue").Exits(t, 1, "denied")

		holder.Follow(t, "A stolen secret ID")
		holder.enrol(t)
		return holder
	}}
}

// stealWrappingToken has the thief unwrap first. The holder is a running node that was sent a new secret ID.
func (f vaultFleet) stealWrappingToken(t *testing.T, node string) theft {
	holder, thief := f.host(t, node), f.host(t, node)
	holder.enrol(t)
	rig.Write(t, filepath.Join(thief.Dir, "role-id"), rig.Read(t, filepath.Join(holder.Dir, "role-id")))
	wrapped := f.vault.Wrap(t, "auth/approle/role/"+node+"/secret-id", nil)
	rig.Write(t, filepath.Join(thief.Dir, "secret-id"), wrapped)
	thief.installSecretID(t)
	thief.saveIssuer(t, "Set the node up").Must(t)
	rig.Write(t, filepath.Join(holder.node.Dir, "secrets", "secret-id"), wrapped)
	holder.healthcert(t, "issue").Exits(t, 0, "someone else has used it")

	return theft{holder: holder, thief: thief, shutOut: func() nodePage {
		holder.Follow(t, "A stolen secret ID")
		holder.enrol(t)
		return holder
	}}
}

// replaceAgentCert puts a certificate and its key in the files of the node's agent.
func (r nodePage) replaceAgentCert(t *testing.T, cert rig.Cert) {
	t.Helper()
	c, err := config.Load(r.node.Config)
	rig.Must(t, err)
	rig.Write(t, c.Agent.CertFile, rig.Read(t, cert.CertFile))
	rig.Write(t, c.Agent.KeyFile, rig.Read(t, cert.KeyFile))
}

// agentKeyTheft sets the holder up by a section on the cert login, and a thief of the given name with the same key.
func (f vaultFleet) agentKeyTheft(
	t *testing.T, heading string, holder nodePage, thiefsName, certRole, vaultRole string,
) theft {
	holder.Command(t, heading, "vault auth enable cert\n", "").Must(t)
	holder.saveIssuer(t, heading).Must(t)
	stolen := holder.node.Nomad.Cert
	thiefsAgent := rig.NewNomad(t, rig.NomadOptions{CA: holder.node.Nomad.CA, Cert: stolen})
	thief := openVaultPage(t, rig.NewNode(t, thiefsAgent), f.vault).forNode(t, thiefsName)
	thief.saveIssuer(t, heading).Must(t)
	login := f.vault.CLI(t, "write", "-field=token", "auth/cert/login", "name="+certRole)
	logIn := func() string {
		return login.With("VAULT_CLIENT_CERT="+stolen.CertFile, "VAULT_CLIENT_KEY="+stolen.KeyFile).Must(t)
	}

	return theft{holder: holder, thief: thief, logIn: logIn, vaultRole: vaultRole, shutOut: func() nodePage {
		rig.Write(t, filepath.Join(holder.Dir, "stolen.pem"), rig.Read(t, stolen.CertFile))
		holder.Follow(t, "A stolen agent key")
		sameNames := func(c *x509.Certificate) { c.DNSNames = stolen.Leaf().DNSNames }
		holder.replaceAgentCert(t, holder.node.Nomad.CA.Agent(t, "server.global.nomad", sameNames))
		return holder
	}}
}

func (f vaultFleet) stealAgentKey(t *testing.T, node string) theft {
	holder := f.host(t, node, node+".global.nomad")
	return f.agentKeyTheft(t, "Log in with the agent's certificate", holder, node, node, "healthcert-cert-"+node)
}

// stealAnUnnamedAgentsKey has the thief take another node's name.
func (f vaultFleet) stealAnUnnamedAgentsKey(t *testing.T) theft {
	holder := f.host(t, "unnamed")
	return f.agentKeyTheft(t, "When the certificate names no node", holder, "victim", "nomad", "healthcert-any-node")
}

func (f vaultFleet) stealAWSCredentials(t *testing.T, node string) theft {
	const heading = "Log in with AWS IAM"
	aws := httptest.NewServer(mockOfTwoInstances())
	t.Cleanup(aws.Close)
	hostWith := func(node, accessKey string) nodePage {
		host := f.host(t, node)
		host.setEnv("AWS_ACCESS_KEY_ID="+accessKey, "AWS_SECRET_ACCESS_KEY="+rig.AWSSecretKey,
			"AWS_SESSION_TOKEN="+rig.AWSSessionToken)
		return host
	}
	holder, thief := hostWith(node, "NODE"), hostWith(node, "NODE")
	holder.followAWSLogin(t, aws.URL)
	holder.saveIssuer(t, heading).Must(t)
	thief.saveIssuer(t, heading).Must(t)
	login := f.vault.CLI(t, "login", "-token-only", "-method=aws",
		"role=nomad", "header_value=vault-prod", "region=us-east-1")
	logIn := func() string {
		return login.With(thief.nodeEnv...).With("HOME=" + thief.Dir).Must(t)
	}

	return theft{holder: holder, thief: thief, logIn: logIn, vaultRole: "healthcert-aws", shutOut: func() nodePage {
		holder.Follow(t, "Stolen AWS credentials")
		next := hostWith(nextInstanceID, nextAccessKey)
		next.saveIssuer(t, heading).Must(t)
		return next
	}}
}

func (f vaultFleet) stealJWT(t *testing.T, node string) theft {
	const heading = "Log in with a JWT"
	holder, thief, nomad := f.host(t, node), f.host(t, node), newJWTSigner(t)
	holder.followJWTLogin(t, nomad)
	jwtFor := func(audience string) string {
		claims := rig.Fields{"aud": audience, "nomad_job_id": node, "nomad_namespace": "monitoring"}
		return nomad.sign(t, time.Hour, claims)
	}
	stolen := jwtFor("vault.io")
	for _, host := range []nodePage{holder, thief} {
		host.placeJWT(t, stolen)
		host.saveIssuer(t, heading).Must(t)
	}
	logIn := func() string {
		login := rig.Fields{"role": "checker", "jwt": stolen}
		return f.vault.Write(t, "auth/jwt/login", login).Auth.Text(t, "client_token")
	}

	return theft{holder: holder, thief: thief, logIn: logIn, vaultRole: "healthcert-jwt", shutOut: func() nodePage {
		holder.Follow(t, "A stolen JWT")
		holder.placeJWT(t, jwtFor("vault.io/2"))
		return holder
	}}
}

// stealServiceAccountToken has Vault ask a stand-in for the API server, which vouches for every token.
func (f vaultFleet) stealServiceAccountToken(t *testing.T, node string) theft {
	const account = "system:serviceaccount:shop:orders"
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"status": {"authenticated": true, "audiences": ["vault", "vault-2"],
			"user": {"username": %q, "uid": "1"}}}`, account)
	}))
	t.Cleanup(cluster.Close)
	f.vault.EnableAuth(t, "kubernetes", "kubernetes")
	f.vault.Write(t, "auth/kubernetes/config", rig.Fields{
		"kubernetes_host": cluster.URL, "disable_local_ca_jwt": true,
		"kubernetes_ca_cert": string(pemfile.EncodeCertificates(cluster.Certificate())),
	})
	f.vault.Write(t, "auth/kubernetes/role/orders", rig.Fields{
		"bound_service_account_names": "orders", "bound_service_account_namespaces": "shop",
		"audience": "vault", "alias_name_source": "serviceaccount_name", "token_policies": "healthcert",
	})
	f.vault.Bind(t, "kubernetes", "shop/orders", node)
	signer := newJWTSigner(t)
	jwtFor := func(audience string) string {
		return signer.sign(t, time.Hour, rig.Fields{
			"aud": []string{audience}, "sub": account,
			"kubernetes.io": rig.Fields{
				"namespace": "shop", "serviceaccount": rig.Fields{"name": "orders", "uid": "1"},
			},
		})
	}
	holder, thief, stolen := f.host(t, node), f.host(t, node), jwtFor("vault")
	for _, host := range []nodePage{holder, thief} {
		auth := fmt.Sprintf("auth \"kubernetes\" {\nrole = \"orders\"\ntoken_file = %q\n}", host.placeJWT(t, stolen))
		host.bootstrapWith(t, f.vault.IssuerBlock("pki", auth)).Must(t)
	}
	login := rig.Fields{"role": "orders", "jwt": stolen}
	logIn := func() string {
		return f.vault.Write(t, "auth/kubernetes/login", login).Auth.Text(t, "client_token")
	}

	return theft{holder: holder, thief: thief, logIn: logIn, shutOut: func() nodePage {
		holder.Follow(t, "A stolen service account token")
		holder.placeJWT(t, jwtFor("vault-2"))
		return holder
	}}
}

func (f vaultFleet) stealToken(t *testing.T, node string) theft {
	holder, thief := f.host(t, node), f.host(t, node)
	role := f.vault.AddAppRole(t, "approle", node, "healthcert")
	agent := sinkAgent(t, f.vault, autoAuthMethod("approle", role), holder.vaultAgentDir())
	agent.Must(t)
	token := rig.Read(t, filepath.Join(holder.vaultAgentDir(), "token"))
	rig.Write(t, filepath.Join(thief.vaultAgentDir(), "token"), token)
	holder.saveIssuer(t, "Use a Vault Agent's token").Must(t)
	thief.saveIssuer(t, "Use a Vault Agent's token").Must(t)

	return theft{holder: holder, thief: thief, logIn: func() string { return token }, shutOut: func() nodePage {
		holder.Follow(t, "A stolen token")
		agent.Must(t)
		return holder
	}}
}

// reachTheProxy has another user of the node use a socket that is open to all.
func (f vaultFleet) reachTheProxy(t *testing.T, node string) theft {
	const heading, nobody = "Go through a Vault Agent or Proxy", 65534
	holder, thief := f.host(t, node), f.host(t, node)
	method := autoAuthMethod("approle", f.vault.AddAppRole(t, "approle", node, "healthcert"))
	startOpenProxy := func() *rig.Process {
		proxy := startProxy(t, f.vault, method, holder.vaultAgentDir())
		rig.Must(t, os.Chmod(filepath.Join(holder.vaultAgentDir(), "api.sock"), 0o666))
		return proxy
	}
	proxy := startOpenProxy()
	proxy.Await(t, "it signs", holder.saveIssuer(t, heading).ExitsWith(t, 0))

	rig.Must(t, os.Chown(thief.node.Dir, nobody, nobody))
	thief.user = &syscall.Credential{Uid: nobody, Gid: nobody}
	caFile := rig.Write(t, filepath.Join(thief.node.Dir, "ca.pem"), rig.Read(t, holder.node.Nomad.CA.CertFile))
	rig.Write(t, thief.node.Config, fmt.Sprintf("node = %q\nstate_dir = %q\nagent { ca_file = %q }\nidentity %q {}\n%s",
		node, thief.node.StateDir, caFile, filepath.Base(thief.node.Identity), holder.Block(t, heading, "hcl")))
	for _, file := range []string{caFile, thief.node.Config} {
		rig.Must(t, os.Chown(file, nobody, nobody))
	}
	thief.issue(t)

	return theft{holder: holder, thief: thief, shutOut: func() nodePage {
		holder.Follow(t, "An exposed proxy socket")
		proxy.Stop(t)
		startOpenProxy().Await(t, "it signs", holder.healthcert(t, "issue").ExitsWith(t, 0))
		return holder
	}}
}
