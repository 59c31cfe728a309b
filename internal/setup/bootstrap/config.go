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
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/policy"
)

// marker starts every HCL file that bootstrap may replace.
const marker = "# Written by healthcert"

const configHeader = marker + ` bootstrap. Running it again updates node, the agent's
# address and files, and whatever its flags name, and keeps your other edits.

`

// An ownConfig is the config file of an earlier run, or the zero value.
type ownConfig struct {
	text   []byte
	config *config.Config
}

func readOwnConfig(path string) (ownConfig, error) {
	text, err := readfile.Text(path, readfile.MaxConfig)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return ownConfig{}, nil
	case err != nil:
		return ownConfig{}, err
	case !bytes.Contains(text, []byte(marker)) || hclfile.IsJSON(text):
		return ownConfig{}, UsageError{fmt.Errorf("%s was not written by bootstrap, which never edits your files; move it away, or name another with --config", path)}
	}
	c, err := config.Load(path)
	return ownConfig{text, c}, err
}

// planConfig edits the file in place of writing it anew, so that identities,
// hooks and comments that the operator added survive.
func (p *plan) planConfig(existing ownConfig, name policy.Name, issuer *hclfile.Source) error {
	text := existing.text
	if text == nil {
		text = []byte(configHeader)
	}
	file, diags := hclwrite.ParseConfig(text, p.ConfigPath, hcl.InitialPos)
	if diags.HasErrors() {
		return diags
	}
	root := file.Body()
	set(root, "node", name.Node())
	set(root, "state_dir", p.StateDir)

	agent, _ := ensureBlock(root, "agent")
	set(agent, "address", p.agent.Local.HTTP.String())
	set(agent, "region", name.Region())
	set(agent, "ca_file", p.agent.TLS.CAFile)
	set(agent, "cert_file", p.agent.TLS.CertFile)
	set(agent, "key_file", p.agent.TLS.KeyFile)

	if issuer != nil && (existing.config == nil || !sameSource(issuer, existing.config.Issuer.Source)) {
		replaceBlock(root, issuer)
	}

	identity, isNew := ensureBlock(root, "identity", IdentityLabel)
	if isNew {
		set(identity, "role", string(policy.Health))
	}
	if isNew || existing.config.StateDir != p.StateDir {
		set(identity, "dir", filepath.Join(p.StateDir, IdentityLabel))
	}
	if p.Group != "" {
		set(identity, "group", p.Group)
	}
	p.fitIdentity(root)

	if gate, isNew := ensureBlock(root, "gate"); isNew || p.GateListen != "" {
		set(gate, "listen", cmp.Or(p.GateListen, config.DefaultGateListen))
	}

	p.configFile = public(p.ConfigPath, file.Bytes())
	var err error
	p.config, err = config.Parse(p.ConfigPath, p.configFile.file.Data)
	return err
}

func set(body *hclwrite.Body, key, value string) { body.SetAttributeValue(key, cty.StringVal(value)) }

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
