package bootstrap

import (
	"errors"
	"path/filepath"

	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/policy"
)

// planIssuer returns the issuer block to write, or nil to keep the one that is there.
func (p *Plan) planIssuer(name policy.Name, existing *config.Config) (*hclfile.Source, error) {
	var err error
	if existing != nil && (p.CAKey != "" || p.Delegate != "" || p.usesNodeCA()) {
		if p.denied, err = denylist.Read(p.inNewStateDir(existing, existing.Gate.DenyFile)); err != nil {
			return nil, err
		}
		p.crls, _ = p.crls.Reload(p.inNewStateDir(existing, existing.CRLDir)) // the next fetch mends a damaged copy
	}
	switch {
	case p.usesNodeCA():
		err = p.planNodeCA(name)
	case p.CAKey != "":
		err = p.planNewDelegate(name)
	case p.Delegate != "":
		err = p.planGivenDelegate(name)
	case p.IssuerConfig != "":
		issuer, err := config.LoadIssuer(p.IssuerConfig)
		if err == nil {
			p.warnAboutIssuer(issuer, name)
		}
		return issuer.Source, err
	case existing != nil && existing.StateDir != p.StateDir && p.signsWithInstalledDelegate():
		// Only the paths in the block change.
	case existing != nil && existing.Issuer.Source != nil:
		p.warnAboutIssuer(existing.Issuer, name)
		return nil, nil
	default:
		err = UsageError{errors.New("say what signs the identity, with --ca-key, --delegate, --issuer-config or --node-ca")}
	}
	return &hclfile.Source{Type: "issuer", Labels: []string{"local"}, Keys: []hclfile.SourceKey{
		{Name: "cert_file", Value: cty.StringVal(filepath.Join(p.delegateDir(), delegate.CertFile))},
		{Name: "key_file", Value: cty.StringVal(filepath.Join(p.delegateDir(), delegate.KeyFile))},
	}}, err
}

// signsWithInstalledDelegate reports whether the existing config signs with the delegate in its state directory.
func (p *Plan) signsWithInstalledDelegate() bool {
	local := p.Existing.Issuer.Local
	return local != nil && p.inNewStateDir(p.Existing, filepath.Dir(local.CertFile)) == p.delegateDir()
}

// inNewStateDir maps an entry of the existing config's state directory to the
// same entry of this run's. It returns any other path unchanged.
func (p *Plan) inNewStateDir(existing *config.Config, path string) string {
	if filepath.Dir(path) == existing.StateDir {
		return filepath.Join(p.StateDir, filepath.Base(path))
	}
	return path
}
