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
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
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
func (p *Plan) planConfig(existing existingConfig, name policy.Name, issuer *hclfile.Source) error {
	text := existing.text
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

	agent, _ := ensureBlock(root, "agent")
	setString(agent, "address", p.Agent.Local.HTTP.String())
	setString(agent, "region", name.Region())
	setString(agent, "ca_file", p.Agent.TLS.CAFile)
	setString(agent, "cert_file", p.Agent.TLS.CertFile)
	setString(agent, "key_file", p.Agent.TLS.KeyFile)
	p.editAgentTLS(agent)

	if issuer != nil && (existing.config == nil || !sameSource(issuer, existing.config.Issuer.Source)) {
		replaceBlock(root, issuer)
	}

	identity, isNew := ensureBlock(root, "identity", IdentityLabel)
	if isNew {
		setString(identity, "role", string(policy.Health))
	}
	if isNew || existing.config.StateDir != p.StateDir {
		setString(identity, "dir", filepath.Join(p.StateDir, IdentityLabel))
	}
	if p.Group != "" {
		setString(identity, "group", p.Group)
	}
	p.editCheckerIdentity(root)

	if gate, isNew := ensureBlock(root, "gate"); isNew || p.GateListen != "" {
		setString(gate, "listen", cmp.Or(p.GateListen, network.HostPort{Host: network.Loopback(), Port: gateconfig.DefaultPort}.String()))
	}

	p.configFile = publicFile(p.ConfigPath, file.Bytes())
	var err error
	p.config, err = config.Parse(p.ConfigPath, p.configFile.Data)
	return err
}

func setString(body *hclwrite.Body, key, value string) {
	body.SetAttributeValue(key, cty.StringVal(value))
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
