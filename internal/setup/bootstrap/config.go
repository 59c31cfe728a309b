package bootstrap

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/policy"
)

// marker is the comment by which bootstrap recognises a file that it may replace.
const marker = "# Written by healthcert"

const configHeader = marker + ` bootstrap. Running it again updates node, the agent's
# address and files, and whatever its flags name, and keeps your other edits.

`

// An existingConfig is the config file that an earlier run wrote. It is zero if there is none.
type existingConfig struct {
	text   []byte
	config *config.Config
}

// readExistingConfig reads the config file, and refuses one that bootstrap did not write.
func readExistingConfig(path string) (existingConfig, error) {
	text, err := readfile.Text(path, readfile.MaxConfig)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return existingConfig{}, nil
	case err != nil:
		return existingConfig{}, err
	case !bytes.Contains(text, []byte(marker)) || hclfile.IsJSON(text):
		return existingConfig{}, UsageError{fmt.Errorf("%s was not written by bootstrap, which never edits your files; move it away, or name another with --config", path)}
	}
	c, err := config.Load(path)
	return existingConfig{text, c}, err
}

// planConfig plans the config file. It edits the existing text, so that the identities,
// hooks and comments that the operator added survive. A nil issuer keeps the existing block.
func (p *Plan) planConfig(name policy.Name, issuer *hclfile.Source) error {
	if err := p.checkNamesSurvive(issuer); err != nil {
		return err
	}
	target, err := atomicfile.Target(p.ConfigPath) // the operator may keep the file elsewhere, behind a link
	if err != nil {
		return err
	}
	text := p.existingText
	if text == nil {
		text = []byte(configHeader)
	}
	file, diags := hclwrite.ParseConfig(text, p.ConfigPath, hcl.InitialPos)
	if diags.HasErrors() {
		return diags
	}
	root := file.Body()
	setString(root, "node", name.Node())
	setString(root, "state_dir", p.StateDir)

	if path := p.identityCAFile(); path != "" {
		setString(root, "identity_ca_file", path)
	} else {
		root.RemoveAttribute("identity_ca_file")
	}
	p.editAgent(root)

	if issuer != nil && (p.Existing == nil || !sameSource(issuer, p.Existing.Issuer.Source)) {
		replaceBlock(root, issuer)
	}

	if !p.NoAgent {
		p.editHealthIdentity(root)
	}
	p.editCheckerIdentity(root)
	if p.publishesBeside() {
		p.editPublisherIdentity(root)
	}
	if !p.NoAgent {
		p.editGate(root)
	}
	if len(p.CRLs) > 0 {
		revocation, _ := ensureBlock(root, "revocation")
		setStrings(revocation, "crl", p.CRLs)
	}

	p.configFile = publicFile(target, file.Bytes())
	p.config, err = config.Parse(p.ConfigPath, p.configFile.Data)
	return err
}

func setString(body *hclwrite.Body, key, value string) {
	body.SetAttributeValue(key, cty.StringVal(value))
}

func setStrings[S ~string](body *hclwrite.Body, key string, values []S) {
	var items []cty.Value
	for _, value := range values {
		items = append(items, cty.StringVal(string(value)))
	}
	body.SetAttributeValue(key, cty.TupleVal(items))
}

func ensureBlock(parent *hclwrite.Body, kind string, labels ...string) (body *hclwrite.Body, isNew bool) {
	if b := parent.FirstMatchingBlock(kind, labels); b != nil {
		return b.Body(), false
	}
	parent.AppendNewline()
	return parent.AppendNewBlock(kind, labels).Body(), true
}

func replaceBlock(parent *hclwrite.Body, source *hclfile.Source) {
	for _, b := range parent.Blocks() {
		if b.Type() == source.Type {
			parent.RemoveBlock(b)
		}
	}
	parent.AppendNewline()
	parent.AppendBlock(toBlock(source))
}

func toBlock(source *hclfile.Source) *hclwrite.Block {
	b := hclwrite.NewBlock(source.Type, source.Labels)
	for _, key := range source.Keys {
		b.Body().SetAttributeValue(key.Name, key.Value)
	}
	for _, child := range source.Blocks {
		b.Body().AppendBlock(toBlock(child))
	}
	return b
}

func sameSource(a, b *hclfile.Source) bool {
	return b != nil && bytes.Equal(toBlock(a).BuildTokens(nil).Bytes(), toBlock(b).BuildTokens(nil).Bytes())
}

// editHealthIdentity adds the block of the identity that every node with an agent has.
func (p *Plan) editHealthIdentity(root *hclwrite.Body) {
	identity, isNew := ensureBlock(root, "identity", checker.HealthLabel)
	if isNew {
		setString(identity, "role", string(policy.Health))
	}
	if isNew || p.Existing.StateDir != p.StateDir {
		setString(identity, "dir", filepath.Join(p.StateDir, checker.HealthLabel))
	}
	if p.Group != "" {
		setString(identity, "group", p.Group)
	}
}

func (p *Plan) editGate(root *hclwrite.Body) {
	gate, isNew := ensureBlock(root, "gate")
	if isNew || p.GateListen != "" {
		setString(gate, "listen", cmp.Or(p.GateListen, network.HostPort{Host: network.Loopback(), Port: gateconfig.DefaultPort}.String()))
	}
	p.editAllow(gate)
}

// editCheckerIdentity adds the checker's identity block if it is missing, and sets the keys that the checker needs.
func (p *Plan) editCheckerIdentity(root *hclwrite.Body) {
	identity, isNew := ensureBlock(root, "identity", p.checkerLabel())
	if isNew {
		setString(identity, "role", string(p.Spec.Role))
	}
	if p.Group != "" {
		setString(identity, "group", p.Group)
	}
	if p.Spec.ReuseKey {
		identity.SetAttributeValue("reuse_key", cty.True)
	}
}
