package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/devca"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/policy"
)

// planIssuer returns the issuer block to write, or nil to keep the one that is there.
func (p *plan) planIssuer(name policy.Name, existing *config.Config) (*hclfile.Source, error) {
	var err error
	if existing != nil && (p.CAKey != "" || p.Delegate != "") {
		if p.denied, err = denylist.Read(p.moved(existing, existing.Gate.DenyFile)); err != nil {
			return nil, err
		}
	}
	switch {
	case p.CAKey != "":
		err = p.planNewDelegate(name)
	case p.Delegate != "":
		err = p.planGivenDelegate(name)
	case p.IssuerConfig != "":
		issuer, err := config.LoadIssuer(p.IssuerConfig)
		if err == nil {
			p.warnAbout(issuer, name)
		}
		return issuer.Source, err
	case existing != nil && existing.Issuer.Local != nil && existing.StateDir != p.StateDir &&
		p.moved(existing, filepath.Dir(existing.Issuer.Local.CertFile)) == p.delegateDir():
	case existing != nil && existing.Issuer.Source != nil:
		p.warnAbout(existing.Issuer, name)
		return nil, nil
	default:
		err = UsageError{errors.New("say what signs the identity, with --ca-key, --delegate or --issuer-config")}
	}
	return &hclfile.Source{Type: "issuer", Labels: []string{"local"}, Keys: []hclfile.SourceKey{
		{Name: "cert_file", Value: cty.StringVal(filepath.Join(p.delegateDir(), delegate.CertFile))},
		{Name: "key_file", Value: cty.StringVal(filepath.Join(p.delegateDir(), delegate.KeyFile))},
	}}, err
}

// moved returns where a path of the existing config is, now that the state directory may have moved.
func (p *plan) moved(existing *config.Config, path string) string {
	if filepath.Dir(path) == existing.StateDir {
		return filepath.Join(p.StateDir, filepath.Base(path))
	}
	return path
}

func (p *plan) delegateDir() string { return filepath.Join(p.StateDir, config.DelegateDir) }

func readDelegate(dir string) (pemfile.Pair, error) {
	return pemfile.ReadPair(filepath.Join(dir, delegate.CertFile), filepath.Join(dir, delegate.KeyFile))
}

// planNewDelegate keeps the installed delegate if this CA made it for this node
// and it is still good.
func (p *plan) planNewDelegate(name policy.Name) error {
	ca, err := keyfile.ReadPair(p.agent.TLS.CAFile, p.CAKey, p.CAKeyPasswordFile, "--ca-key-password-file")
	if errors.Is(err, pemfile.ErrMismatch) {
		return fmt.Errorf("the CA key %s does not match any certificate in Nomad's ca_file, %s; name the key that was made with it", p.CAKey, p.agent.TLS.CAFile)
	} else if err != nil {
		return err
	}
	scope := delegate.NodeScope(name)
	if old, err := readDelegate(p.delegateDir()); err == nil && scope.Covers(old.Leaf()) &&
		old.Leaf().CheckSignatureFrom(ca.Leaf()) == nil && !old.Leaf().NotAfter.Before(ca.Leaf().NotAfter) &&
		p.trySigning(old, name) == nil {
		return nil
	}
	fresh, err := delegate.New(ca, delegate.Request{Scope: scope}, time.Now())
	if err == nil {
		err = p.trySigning(fresh, name)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", p.agent.TLS.CAFile, err)
	}
	p.delegate = &fresh
	return nil
}

func (p *plan) planGivenDelegate(name policy.Name) error {
	given, err := readDelegate(p.Delegate)
	if err != nil {
		return err
	}
	remake := fmt.Sprintf(`make one with "healthcert delegate --node %s --region %s"`, name.Node(), name.Region())
	if !delegate.Is(given.Leaf()) {
		return fmt.Errorf("%s holds no delegate, and bootstrap does not copy any other CA's key; %s", p.Delegate, remake)
	}
	if err := p.trySigning(given, name); err != nil {
		return fmt.Errorf("the delegate in %s cannot sign for this node: %w; %s", p.Delegate, err, remake)
	}
	if !delegate.NodeScope(name).Covers(given.Leaf()) {
		p.log.Warn("this delegate can name other nodes too; " + remake)
	}
	if old, err := readDelegate(p.delegateDir()); err != nil || !pemfile.SameCertificates(old.Chain, given.Chain) {
		p.delegate = &given
	}
	return nil
}

// trySigning proves in memory that a delegate's leaves would be accepted.
func (p *plan) trySigning(ca pemfile.Pair, name policy.Name) error {
	profile := policy.Profile{Name: name, TTL: time.Minute}
	leaf, err := devca.Sign(ca, profile.Template(time.Now()))
	if err == nil {
		_, err = profile.Check(leaf.Chain, leaf.Key.Public(), p.roots.Pool(), time.Now())
	}
	return cmp.Or(err, p.denied.Check(ca.Chain))
}

func (p *plan) installDelegate(ctx context.Context, r *report) error {
	if p.delegate == nil {
		return nil
	}
	if !p.DryRun {
		files, err := delegate.Files(*p.delegate)
		if err != nil {
			return err
		}
		dir, err := atomicdir.Lock(ctx, p.delegateDir(), 0o700)
		if err != nil {
			return err
		}
		defer dir.Unlock()
		if err := dir.Replace(files); err != nil {
			return err
		}
	}
	r.line("wrote", "would write", "the delegate in "+p.delegateDir())
	return nil
}
