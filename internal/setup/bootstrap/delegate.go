package bootstrap

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/policy"
)

func (p *Plan) delegateDir() string { return filepath.Join(p.StateDir, config.DelegateDir) }

func readDelegate(dir string) (pemfile.Pair, error) {
	return pemfile.ReadPair(filepath.Join(dir, delegate.CertFile), filepath.Join(dir, delegate.KeyFile))
}

// readCA returns the CA whose key --ca-key names, and the file in which it found that CA's certificate.
func (p *Plan) readCA() (ca pemfile.Pair, caFile string, err error) {
	const hint = "--ca-key-password-file"
	caFile = p.Agent.TLS.CAFile
	if ca, err = keyfile.ReadPair(caFile, p.CAKey, p.CAKeyPasswordFile, hint); errors.Is(err, pemfile.ErrMismatch) && p.IdentityCA != "" {
		caFile = p.IdentityCA
		ca, err = keyfile.ReadPair(caFile, p.CAKey, p.CAKeyPasswordFile, hint)
	}
	if errors.Is(err, pemfile.ErrMismatch) {
		err = fmt.Errorf("the CA key %s does not match any certificate in Nomad's ca_file, %s; name the key that was made with it", p.CAKey, strings.TrimSuffix(p.Agent.TLS.CAFile+", or in "+p.IdentityCA, ", or in "))
	}
	return ca, caFile, err
}

// planNewDelegate handles --ca-key. It keeps the installed delegate if this CA made it for
// this node, it lasts as long as the CA and it can still sign. Otherwise it makes a new one.
func (p *Plan) planNewDelegate(name policy.Name) error {
	ca, caFile, err := p.readCA()
	if err != nil {
		return err
	}
	scope := delegate.NodeScope(name)
	if old, err := readDelegate(p.delegateDir()); err == nil && scope.Covers(old.Leaf()) &&
		old.Leaf().CheckSignatureFrom(ca.Leaf()) == nil && !old.Leaf().NotAfter.Before(ca.Leaf().NotAfter) &&
		p.trySigning(old, name) == nil {
		return nil
	}
	request := delegate.Request{Scope: scope}
	if err := delegate.Prove(ca, request, slices.Concat(p.roots.Certs, p.identityCAs.Certs), time.Now()); err != nil {
		return fmt.Errorf("%s: %w", caFile, err)
	}
	fresh, err := delegate.New(ca, request, time.Now())
	if err == nil {
		err = p.trySigning(fresh, name)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", caFile, err)
	}
	p.newDelegate = &fresh
	return nil
}

// planGivenDelegate handles --delegate. It plans to install that delegate, unless it is installed already.
func (p *Plan) planGivenDelegate(name policy.Name) error {
	given, err := readDelegate(p.Delegate)
	if errors.Is(err, fs.ErrNotExist) && p.Delegate == p.Previous.DelegateFrom {
		return p.keepInstalledDelegate(name, err)
	} else if err != nil {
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

// keepInstalledDelegate handles the same --delegate as last time, once the operator has removed that copy of the key.
func (p *Plan) keepInstalledDelegate(name policy.Name, gone error) error {
	installed, err := readDelegate(p.delegateDir())
	if err == nil {
		err = p.trySigning(installed, name)
	}
	if left, _ := pemfile.Certificates(filepath.Join(p.Delegate, delegate.CertFile)); err == nil && len(left) > 0 && !slices.ContainsFunc(left, installed.Leaf().Equal) {
		err = errors.New("the certificate that is there is another delegate's")
	}
	if err != nil {
		return fmt.Errorf("%w, and the delegate that was installed from there cannot be kept: %w; bring a new one", gone, err)
	}
	p.log.Warn("the delegate is no longer in " + p.Delegate + ", so the key that was installed from there is kept")
	return nil
}

// trySigning checks that a delegate is not revoked, and that a certificate from it
// would be accepted by a gate that also trusts moreRoots. It signs one in memory to find out.
func (p *Plan) trySigning(ca pemfile.Pair, name policy.Name, moreRoots ...*x509.Certificate) error {
	v, err := delegate.TryIdentity(ca, name, pemfile.Pool(slices.Concat(p.roots.Certs, p.identityCAs.Certs, moreRoots)...), time.Now())
	return cmp.Or(err, p.denied.Check(ca.Chain), p.crls.Check(v.Chain))
}
