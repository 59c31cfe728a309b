package node

import (
	"bytes"
	"crypto/tls"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	"golang.org/x/text/unicode/norm"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

// configHeader starts a new config. An existing config keeps the header that it has.
const configHeader = render.Marker + `. Running "healthcert up" or "healthcert bootstrap" updates node,
# the agent's address and files, and whatever its flags name, and keeps your other edits.

`

// editConfig edits the stored text, so that the identities, hooks and comments that the operator added survive.
func editConfig(s Spec, edit func(root *hclwrite.Body)) (File, *config.Config, error) {
	text := s.Stored.ConfigText
	if text == nil {
		text = []byte(configHeader)
	}
	file, diags := hclwrite.ParseConfig(text, s.ConfigPath, hcl.InitialPos)
	if diags.HasErrors() {
		return File{}, nil, diags
	}
	edit(file.Body())
	c, err := config.Parse(s.ConfigPath, file.Bytes())
	return File{s.ConfigPath, file.Bytes()}, c, err
}

// configFile returns the config that the node should have.
func configFile(s Spec, f Facts) (File, *config.Config, error) {
	if err := checkNamesSurvive(s, f); err != nil {
		return File{}, nil, err
	}
	hadSources := s.Stored.Config != nil && s.Stored.Config.HasRevocationBlock
	if s.CRLSigner != "" && len(s.CRLs) == 0 && !hadSources {
		return File{}, nil, usagef("add --crl", "--crl-signer is of no use on a node that fetches no CRL")
	}
	return editConfig(s, func(root *hclwrite.Body) {
		if s.Goal != Inspect {
			setString(root, "node", f.Name.Node())
			setString(root, "state_dir", s.StateDir)
		}
		editIdentityCAs(root, s, f)
		editAgent(ensureBlock(root, "agent"), s, f)
		editIssuer(root, s, f)
		editIdentities(root, s)
		editGroups(root, s)
		if s.HasAgent && s.Goal != Inspect {
			editGate(ensureBlock(root, "gate"), s, f)
		}
		editRevocation(root, s)
	})
}

// configFileWithout returns the config without the identities of the checkers that are removed.
func configFileWithout(s Spec) (File, *config.Config, error) {
	return editConfig(s, func(root *hclwrite.Body) {
		for _, checker := range s.Stored.Checkers {
			block := root.FirstMatchingBlock("identity", []string{checker.Identity})
			if block == nil || s.Checkers.use(checker.Identity) {
				continue
			}
			if checker.Identity != HealthLabel {
				root.RemoveBlock(block)
				continue
			}
			// Every node keeps this identity, but the checker's user must no longer be able to read it.
			block.Body().RemoveAttribute("group")
			if checker.Kind.OnRenew() != nil {
				block.Body().RemoveAttribute("on_renew")
			}
		}
	})
}

func editIdentityCAs(root *hclwrite.Body, s Spec, f Facts) {
	var files []string
	if s.IdentityCA != "" {
		files = append(files, s.IdentityCA)
	}
	if f.Issuer.IsNodeCA {
		files = append(files, s.nodeCAPath())
	}
	// If the node CA is the only identity CA, it goes in identity_ca_file.
	for i, key := range []string{"identity_ca_file", "node_ca_file"} {
		if i < len(files) {
			setString(root, key, files[i])
		} else {
			root.RemoveAttribute(key)
		}
	}
}

// editAgent sets the agent block's keys from Nomad's config.
func editAgent(block *hclwrite.Body, s Spec, f Facts) {
	nomadTLS := f.Agent.TLS
	if s.HasAgent {
		setString(block, "address", f.Agent.Local.HTTP.String())
	}
	setString(block, "region", f.Agent.Region.String())
	setString(block, "ca_file", nomadTLS.CAFile)
	if !s.HasAgent {
		return
	}
	setString(block, "cert_file", nomadTLS.CertFile)
	setString(block, "key_file", nomadTLS.KeyFile)

	optional := func(key string, value cty.Value, wanted bool) {
		if wanted {
			block.SetAttributeValue(key, value)
		} else if s.Goal != Inspect { // a setting that Nomad no longer calls for is no fault
			block.RemoveAttribute(key)
		}
	}
	// The first release did not write tls_min_version. Its absence means tls12, so verify must not miss it.
	isDefault := s.Goal == Inspect && nomadTLS.MinVersion == "tls12" &&
		s.Stored.Config.Agent.TLSMinVersion == tls.VersionTLS12
	optional("server_name", cty.StringVal(f.ServerName), f.ServerName != "")
	optional("tls_min_version", cty.StringVal(nomadTLS.MinVersion), nomadTLS.MinVersion != "" && !isDefault)
	optional("tls_cipher_suites", stringList(nomadTLS.CipherSuites), nomadTLS.CipherSuites != nil)
}

// editIssuer replaces the issuer block only if it changes, so that the block keeps its place and its comments.
func editIssuer(root *hclwrite.Body, s Spec, f Facts) {
	issuer := issuerBlock(s, f)
	stored := s.Stored.Config
	if stored == nil || !bytes.Equal(sourceText(issuer), sourceText(stored.Issuer.Source)) {
		replaceBlock(root, issuer)
	}
}

func issuerBlock(s Spec, f Facts) *hclfile.Source {
	if source := f.Issuer.Remote.Source; source != nil {
		return source
	}
	return &hclfile.Source{Type: "issuer", Labels: []string{"local"}, Keys: []hclfile.SourceKey{
		{Name: "cert_file", Value: cty.StringVal(filepath.Join(s.DelegateDir(), delegate.CertFile))},
		{Name: "key_file", Value: cty.StringVal(filepath.Join(s.DelegateDir(), delegate.KeyFile))},
	}}
}

func editIdentities(root *hclwrite.Body, s Spec) {
	identity := func(label string, role policy.Role) *hclwrite.Body {
		block := ensureBlock(root, "identity", label)
		if s.Stored.Identity(label).Label == "" {
			setString(block, "role", string(role))
		}
		return block
	}
	if s.HasAgent {
		block := identity(HealthLabel, policy.Health)
		if s.Stored.Identity(HealthLabel).Label == "" || s.Stored.Config.StateDir != s.StateDir {
			setString(block, "dir", filepath.Join(s.StateDir, HealthLabel))
		}
	}
	for _, c := range s.Checkers {
		block := identity(c.Identity, c.Kind.Role())
		if c.Kind.ReusesKey() {
			block.SetAttributeValue("reuse_key", cty.True)
		}
		if hook := c.Kind.OnRenew(); hook != nil && len(s.Stored.Identity(c.Identity).OnRenew) == 0 {
			setStrings(block, "on_renew", hook)
		}
	}
}

// editGroups sets the group that may read each identity's key.
func editGroups(root *hclwrite.Body, s Spec) {
	for _, label := range sortedKeys(s.Groups) {
		block := ensureBlock(root, "identity", label)
		if s.Groups[label] == "" {
			block.RemoveAttribute("group")
		} else {
			setString(block, "group", s.Groups[label])
		}
	}
}

func editRevocation(root *hclwrite.Body, s Spec) {
	if len(s.CRLs) > 0 {
		setStrings(ensureBlock(root, "revocation"), "crl", s.CRLs)
	}
	if s.CRLSigner != "" {
		setString(ensureBlock(root, "revocation"), "signer_file", s.CRLSigner)
	}
}

// editGate writes one allow block for each role that --allow names, or none if the role is left with no node.
func editGate(gate *hclwrite.Body, s Spec, f Facts) {
	if s.Stored.Config == nil || s.GateListen != "" {
		setString(gate, "listen", s.gateListen(f))
	}
	for _, role := range sortedKeys(s.Allow) {
		var kept *hclwrite.Body
		if nodes := union(s.Allow[role]); len(nodes) > 0 {
			kept = ensureBlock(gate, "allow", string(role))
			setStrings(kept, "nodes", nodes)
		}
		for _, b := range gate.Blocks() {
			if b.Type() == "allow" && slices.Equal(b.Labels(), []string{string(role)}) && b.Body() != kept {
				gate.RemoveBlock(b)
			}
		}
	}
}

// checkNamesSurvive refuses a name that the config file cannot hold. HCL turns every string into
// Unicode's composed form. The composed name looks the same, but to Linux it names another file.
func checkNamesSurvive(s Spec, f Facts) error {
	files := f.Agent.TLS
	names := []string{
		s.StateDir, s.IdentityCA, files.CAFile, files.CertFile, files.KeyFile, s.Group, s.GateListen, s.CRLSigner,
	}
	for _, source := range s.CRLs {
		names = append(names, string(source))
	}
	// A relative path in the issuer's block has been made absolute with the directory of --issuer-config.
	dir := filepath.Dir(s.Issuer.ConfigFile)
	hasRelativePaths := bytes.Contains(sourceText(f.Issuer.Remote.Source), norm.NFC.Bytes([]byte(dir)))
	if hasRelativePaths {
		names = append(names, dir)
	}
	for _, name := range names {
		composed := norm.NFC.String(name)
		if composed != name {
			return usagef("rename it to that, or use ASCII",
				"%+q has a decomposed accent, which the config file would turn into %+q, another name", name, composed)
		}
		if !utf8.ValidString(name) {
			return usagef("rename it", "%+q is not UTF-8, so the config file cannot hold it", name)
		}
	}
	return nil
}
