package caconfig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/policy"
)

// DefaultParameter is where a Vault role looks for the node's name.
const DefaultParameter = "identity.entity.metadata.node"

// CheckParameter returns an error unless parameter can go between the braces of a Vault identity template.
func CheckParameter(parameter string) error {
	if !regexp.MustCompile(`^identity\.entity\.[\w.-]+$`).MatchString(parameter) {
		return fmt.Errorf("%q is not a Vault identity parameter such as %s", parameter, DefaultParameter)
	}
	return nil
}

// CheckVaultIssuer returns an error unless ref can be the name or the ID of an issuer in a PKI mount.
func CheckVaultIssuer(ref string) error {
	if !regexp.MustCompile(`^\w([\w.-]*\w)?$`).MatchString(ref) {
		return fmt.Errorf(`%q is not the name or ID of a Vault issuer; "vault list -detailed MOUNT/issuers" shows them`, ref)
	}
	return nil
}

// VaultRoleName returns the Vault role that signs a role: the configured one, or else the default.
func VaultRoleName(configured string, role policy.Role) string {
	return cmp.Or(configured, "healthcert-"+string(role))
}

// A vaultRole is a Vault PKI role. It lists every setting that could allow more
// than the profile, because most of Vault's defaults allow more.
type vaultRole struct {
	IssuerRef string `json:"issuer_ref,omitempty"`

	AllowedURISANs         []string `json:"allowed_uri_sans"`
	AllowedURISANsTemplate bool     `json:"allowed_uri_sans_template"`
	TTL                    string   `json:"ttl"`
	MaxTTL                 string   `json:"max_ttl"`

	KeyType         string   `json:"key_type"`
	KeyBits         int      `json:"key_bits"`
	KeyUsage        []string `json:"key_usage"`
	ExtKeyUsage     []string `json:"ext_key_usage"`
	ExtKeyUsageOIDs []string `json:"ext_key_usage_oids"`
	ClientFlag      bool     `json:"client_flag"`
	ServerFlag      bool     `json:"server_flag"`
	CodeSigningFlag bool     `json:"code_signing_flag"`
	EmailFlag       bool     `json:"email_protection_flag"`

	// Vault has no fixed common name, only a list of "domains" that it may be.
	AllowedDomains   []string `json:"allowed_domains"`
	AllowBareDomains bool     `json:"allow_bare_domains"`
	EnforceHostnames bool     `json:"enforce_hostnames"`
	AllowAnyName     bool     `json:"allow_any_name"`
	AllowSubdomains  bool     `json:"allow_subdomains"`
	AllowGlobDomains bool     `json:"allow_glob_domains"`
	AllowWildcards   bool     `json:"allow_wildcard_certificates"`
	AllowLocalhost   bool     `json:"allow_localhost"`
	AllowIPSANs      bool     `json:"allow_ip_sans"`
	UseCSRCommonName bool     `json:"use_csr_common_name"`
	UseCSRSANs       bool     `json:"use_csr_sans"`

	BasicConstraints bool `json:"basic_constraints_valid_for_non_ca"`
	// Revoking by serial needs the stored certificate.
	NoStore bool `json:"no_store"`
}

// VaultRole returns the JSON for "vault write <mount>/roles/<role> -".
func (g Grant) VaultRole() ([]byte, error) {
	cert := g.certificate()
	usages := usagesOf(cert)
	role := vaultRole{
		IssuerRef:              g.VaultIssuer,
		AllowedURISANsTemplate: g.Binding == FromCredential,
		TTL:                    Seconds(g.TTL),
		MaxTTL:                 Seconds(g.TTL),
		KeyType:                "ec",
		KeyBits:                256,
		ExtKeyUsage:            []string{},
		ExtKeyUsageOIDs:        usages.extended,
		AllowedDomains:         []string{cert.Subject.CommonName},
		AllowBareDomains:       true,
		BasicConstraints:       cert.BasicConstraintsValid,
	}
	for _, usage := range usages.key {
		role.KeyUsage = append(role.KeyUsage, strings.ToUpper(usage[:1])+usage[1:])
	}
	for _, name := range g.Names {
		node := name.Node()
		switch g.Binding {
		case FromCredential:
			node = "{{" + cmp.Or(g.Parameter, DefaultParameter) + "}}"
		case AnyNode:
			node = "*"
		}
		role.AllowedURISANs = append(role.AllowedURISANs, uriWithNode(name, node))
	}
	text, err := json.MarshalIndent(role, "", "  ")
	return append(text, '\n'), err
}

const (
	signRule = `# The parameters are listed because not_after would get past the role's max_ttl.
path "%s/sign/%s" {
  capabilities        = ["update"]
  required_parameters = ["csr", "uri_sans"]
  allowed_parameters = {
    "csr"         = []
    "uri_sans"    = []
    "ttl"         = []
    "common_name" = [%q]

    # cert-manager always sends these. The values add nothing to the certificate.
    "alt_names"            = [""]
    "ip_sans"              = [""]
    "exclude_cn_from_sans" = ["true"]
  }
}

`
	revokeRule = `# For "healthcert revoke". Vault cannot limit this to a node's own certificates.
path "%s/revoke" {
  capabilities = ["update"]
  allowed_parameters = {
    "serial_number" = []
  }
}

`
	logoutRule = `# Each login gives its token back.
path "auth/token/revoke-self" {
  capabilities = ["update"]
}
`
)

// VaultPolicy returns the ACL policy for a node. The mount and the configured
// role, which may be "", must have passed config.ParseVaultPath.
func (g Grant) VaultPolicy(mount, configuredRole string) []byte {
	var roles []string
	for _, name := range g.Names {
		roles = append(roles, VaultRoleName(configuredRole, name.Role()))
	}
	var text []byte
	for _, role := range slices.Compact(roles) {
		text = fmt.Appendf(text, signRule, mount, role, g.certificate().Subject.CommonName)
	}
	if g.Revoke {
		text = fmt.Appendf(text, revokeRule, mount)
	}
	return append(text, logoutRule...)
}
