package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/devca"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/policy"
)

func (p *Plan) delegateDir() string { return filepath.Join(p.StateDir, config.DelegateDir) }

func readDelegate(dir string) (pemfile.Pair, error) {
	return pemfile.ReadPair(filepath.Join(dir, delegate.CertFile), filepath.Join(dir, delegate.KeyFile))
}

// planNewDelegate handles --ca-key. It keeps the installed delegate if this CA made it for
// this node, it lasts as long as the CA and it can still sign. Otherwise it makes a new one.
func (p *Plan) planNewDelegate(name policy.Name) error {
	ca, err := keyfile.ReadPair(p.Agent.TLS.CAFile, p.CAKey, p.CAKeyPasswordFile, "--ca-key-password-file")
	if errors.Is(err, pemfile.ErrMismatch) {
		return fmt.Errorf("the CA key %s does not match any certificate in Nomad's ca_file, %s; name the key that was made with it", p.CAKey, p.Agent.TLS.CAFile)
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
		return fmt.Errorf("%s: %w", p.Agent.TLS.CAFile, err)
	}
	p.newDelegate = &fresh
	return nil
}

// planGivenDelegate handles --delegate. It plans to install that delegate, unless it is installed already.
func (p *Plan) planGivenDelegate(name policy.Name) error {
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
		p.newDelegate = &given
	}
	return nil
}

// trySigning checks that a delegate is not revoked, and that a certificate from it
// would be accepted. It signs one in memory to find out.
func (p *Plan) trySigning(ca pemfile.Pair, name policy.Name) error {
	profile := policy.Profile{Name: name, TTL: time.Minute}
	leaf, err := devca.Sign(ca, profile.Template(time.Now()))
	if err == nil {
		_, err = profile.Check(leaf.Chain, leaf.Key.Public(), p.roots.Pool(), time.Now())
	}
	return cmp.Or(err, p.denied.Check(ca.Chain))
}
