package node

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
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/policy"
)

// IssuerFacts say what is to sign the node's identities. A new delegate or node CA exists only in memory until Apply.
type IssuerFacts struct {
	// Remote is the block from --issuer-config or from the stored config. It is zero if the Signer signs.
	Remote config.Issuer
	// Signer is the delegate or node CA that should be installed. It is zero to leave that as it is.
	Signer   pemfile.Pair
	IsNodeCA bool
	// Err says why the chosen issuer cannot be used. Planning goes on, so that one run finds every problem.
	Err      error
	Warnings []string

	// replacesSigner is true if the node has a delegate or node CA in use, which a new Signer would replace.
	replacesSigner bool
	// oldIsRevoked is true if the signer in use is revoked.
	oldIsRevoked bool
	// isOnlyForSeal is true if the signer in use is replaced only because it has no seal.
	isOnlyForSeal bool
}

// A signerSearch finds the delegate or node CA that a node should have.
type signerSearch struct {
	Spec
	agent     AgentFacts
	installed pemfile.Pair
	// trusted are the CAs under which the gate admits an identity, apart from a node CA.
	trusted []*x509.Certificate
	denied  revocation.DenyList
	store   revocation.Store
	// lacksOnlySeal is set if fromCAKey would have kept the installed delegate, had it been sealed.
	lacksOnlySeal bool
	// warnings are added to as the search goes on.
	warnings []string
}

// observeIssuer works out what is to sign the node's identities: what the flags name, or else what did before.
func observeIssuer(s Spec, f Facts) (found IssuerFacts) {
	hadSigner := s.hadSigner()
	wasNodeCA := s.hadNodeCA()
	if installed := f.Have.Signer; installed.Key != nil { // a set-up that was cut short may have replaced the signer
		wasNodeCA = delegate.IsNodeCA(installed.Leaf())
	}
	switch {
	case s.Issuer.namesOne():
		found.IsNodeCA = s.Issuer.NodeCA
	case hadSigner:
		found.IsNodeCA = wasNodeCA
	case s.hadIssuer():
		found.Remote = s.Stored.Config.Issuer
	}
	if s.Goal == Inspect && hadSigner && !s.Stored.IsByHand() {
		found.Err = checkInstalledSigner(s, f)
	}
	if !s.Goal.SetsUp() {
		return found
	}

	search, err := newSignerSearch(s, f)
	if err == nil {
		err = search.choose(&found)
	}
	found.Err = err
	found.Warnings = search.warnings
	found.replacesSigner = hadSigner && search.installed.Key != nil
	found.oldIsRevoked = found.replacesSigner && errors.Is(search.canSign(search.installed), revocation.ErrRevoked)
	return found
}

// hadIssuer reports whether the stored config has an issuer block.
func (s Spec) hadIssuer() bool { return s.Stored.Config != nil && s.Stored.Config.Issuer.Source != nil }

// hadSigner reports whether the stored config's issuer is the delegate or node CA in the state directory.
func (s Spec) hadSigner() bool {
	if !s.hadIssuer() {
		return false
	}
	local := s.Stored.Config.Issuer.Local
	return local != nil && s.moved(filepath.Dir(local.CertFile)) == s.DelegateDir()
}

// choose fills in the issuer that a set-up installs. It leaves found as it is if the node keeps its issuer.
func (s *signerSearch) choose(found *IssuerFacts) (err error) {
	switch {
	case s.Issuer.ConfigFile != "":
		found.Remote, err = config.LoadIssuer(s.Issuer.ConfigFile)
	case s.Issuer.CAKey != "":
		found.Signer, err = s.fromCAKey()
		found.isOnlyForSeal = s.lacksOnlySeal
	case s.Issuer.Delegate != "":
		found.Signer, err = s.fromDirectory()
	case found.IsNodeCA:
		found.Signer, err = s.nodeCA()
	case s.hadSigner():
		err = s.keepDelegate()
	case s.hadIssuer():
		// The stored issuer block stays.
	case s.canSign(s.installed) == nil:
		// A first set-up that was cut short has installed a delegate, which stays.
	case !s.HasAgent:
		err = usagef("add --delegate or --issuer-config",
			"a host with no agent needs an identity that other nodes' gates trust")
	default:
		found.IsNodeCA = true
		found.Signer, err = s.nodeCA()
	}
	return err
}

// keepDelegate handles a set-up that names no issuer, on a node that has a delegate.
func (s *signerSearch) keepDelegate() error {
	err := s.canSign(s.installed)
	name, oldName := s.agent.Name, s.Stored.Config.Node
	switch {
	case err != nil && name.Node() != oldName: // the new name needs a new identity at once
		return problemf(remakeDelegate(name),
			"the delegate cannot sign for this node, which was %s and is now %s", oldName, name.Node())
	case err != nil: // this is only a warning, since it must not block a change that may be urgent
		s.warnings = append(s.warnings, "the delegate cannot sign for this node: "+err.Error())
	}
	return nil
}

// checkInstalledSigner checks that the next renewal can work. An identity that is valid now does not prove that.
func checkInstalledSigner(s Spec, f Facts) error {
	installed, err := readSigner(s.DelegateDir())
	if errors.Is(err, fs.ErrPermission) { // only root can tell
		return nil
	}
	var nodeCAs []*x509.Certificate
	fix := remakeDelegate(f.Name)
	if s.hadNodeCA() {
		nodeCAs, _ = pemfile.Certificates(s.nodeCAPath()) // without them, canSign fails
		fix = "run " + s.Command("healthcert", "up")
	}
	var rootsErr error
	f.Roots, rootsErr = pemfile.ReadRoots(s.Stored.Config.Agent.CAFile)
	search, searchErr := newSignerSearch(s, f)
	if searchErr != nil { // the deny list or the file of identity CAs is at fault, and no new delegate would help
		return searchErr
	}
	err = cmp.Or(err, rootsErr)
	if err == nil {
		err = search.canSign(installed, nodeCAs...)
	}
	if err != nil {
		return problemf(fix, "%s cannot sign the next identity: %w", s.DelegateDir(), err)
	}
	return nil
}

func newSignerSearch(s Spec, f Facts) (search *signerSearch, err error) {
	search = &signerSearch{Spec: s, agent: f.AgentFacts, installed: f.Have.Signer.Pair, trusted: f.Roots.Certs}
	if s.IdentityCA != "" {
		roots, err := pemfile.ReadRoots(s.IdentityCA)
		if err != nil && !errors.Is(err, pemfile.ErrNoCertificate) { // the operator may have removed the last one
			return search, problemf("name a file of CA certificates with --identity-ca", "%w", err)
		}
		search.trusted = slices.Concat(search.trusted, roots.Certs)
	}
	// A purge leaves the store, so read it even if there is no config. The checks report its faults.
	search.store, _ = revocation.ReadStore(filepath.Join(s.StateDir, revocation.StoreDir))
	if c := s.Stored.Config; c != nil {
		search.denied, err = revocation.ReadDenyList(s.moved(c.Gate.DenyFile))
	}
	return search, err
}

func readSigner(dir string) (pemfile.Pair, error) {
	return pemfile.ReadPair(filepath.Join(dir, delegate.CertFile), filepath.Join(dir, delegate.KeyFile))
}

// canSign checks that a delegate is not revoked, and that the gate would accept an identity from it if the gate
// also trusted moreRoots. To find out, canSign signs an identity in memory.
func (s *signerSearch) canSign(ca pemfile.Pair, moreRoots ...*x509.Certificate) error {
	if ca.Key == nil {
		return errors.New("there is none")
	}
	v, err := delegate.TryIdentity(ca, s.agent.Name, pemfile.Pool(slices.Concat(s.trusted, moreRoots)...), time.Now())
	return cmp.Or(err, s.denied.Check(ca.Chain), s.store.Check(v.Chain))
}

// nodeCA keeps the installed node CA if that can sign for this node and does not end soon. Otherwise it makes one.
func (s *signerSearch) nodeCA() (pemfile.Pair, error) {
	old := s.installed
	isNodeCA := old.Key != nil && delegate.IsNodeCA(old.Leaf())
	if isNodeCA && s.canSign(old, old.Leaf()) == nil && !validity.Of(old.Leaf()).EndsSoon(time.Now()) {
		return old, nil
	}
	return delegate.NewNodeCA(s.agent.Name, time.Now())
}

// fromCAKey handles --ca-key. It keeps the installed delegate if that delegate is from this CA, is for this node,
// lasts as long as the CA, can still sign and is sealed. Otherwise it makes a new delegate.
func (s *signerSearch) fromCAKey() (pemfile.Pair, error) {
	ca, caFile, err := s.readCA()
	if err != nil {
		return pemfile.Pair{}, err
	}
	request := delegate.Request{Scope: delegate.NodeScope(s.agent.Name)}
	old := s.installed
	fits := s.canSign(old) == nil && request.Scope.Covers(old.Leaf()) &&
		delegate.HasIssuer(old.Leaf(), ca.Chain[:1]) && !old.Leaf().NotAfter.Before(ca.Leaf().NotAfter)
	if fits && policy.IsSealed(old.Leaf()) {
		return old, nil
	}
	s.lacksOnlySeal = fits
	var fresh pemfile.Pair
	err = delegate.Prove(ca, request, s.trusted, time.Now())
	if err == nil {
		fresh, err = delegate.New(ca, request, time.Now())
	}
	if err == nil {
		err = s.canSign(fresh)
	}
	if err != nil {
		return pemfile.Pair{}, problemf("use the key of another CA, or --node-ca", "%s: %w", caFile, err)
	}
	return fresh, nil
}

// readCA returns the CA whose key --ca-key names, and the file with its certificate. It also searches the agent's
// certificate file, which often holds the issuing CA after the agent's own certificate.
func (s *signerSearch) readCA() (pemfile.Pair, string, error) {
	files := without([]string{s.agent.Agent.TLS.CAFile, s.IdentityCA, s.agent.Agent.TLS.CertFile}, "")
	for _, file := range files {
		ca, err := keyfile.ReadPair(file, s.Issuer.CAKey, s.Issuer.CAKeyPasswordFile, "--ca-key-password-file")
		if errors.Is(err, pemfile.ErrMismatch) {
			continue
		}
		if err != nil {
			return ca, file, problemf("name the agent CA's key with --ca-key, or leave it out for a node CA", "%w", err)
		}
		return ca, file, nil
	}
	return pemfile.Pair{}, "", problemf("name the key that was made with the agent CA",
		"the CA key %s does not match any certificate in %q", s.Issuer.CAKey, files)
}

// fromDirectory handles --delegate.
func (s *signerSearch) fromDirectory() (pemfile.Pair, error) {
	dir, name := s.Issuer.Delegate, s.agent.Name
	given, err := readSigner(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && dir == s.Stored.DelegateFrom:
		return s.keepInstalled(err)
	case err != nil:
		return pemfile.Pair{}, problemf(remakeDelegate(name), "%w", err)
	case !delegate.Is(given.Leaf()):
		return pemfile.Pair{}, problemf(remakeDelegate(name),
			"%s holds no delegate, and set-up copies no other CA's key", dir)
	}
	if err := s.canSign(given); err != nil {
		return pemfile.Pair{}, problemf(remakeDelegate(name),
			"the delegate in %s, which is for %s, cannot sign for this node, %s: %w",
			dir, strings.Join(given.Leaf().PermittedURIDomains, " and "), name.Host(), err)
	}
	if !delegate.NodeScope(name).Covers(given.Leaf()) {
		s.warnings = append(s.warnings, "this delegate can name other nodes too; "+remakeDelegate(name))
	}
	return given, nil
}

// keepInstalled handles the same --delegate as last time, once the operator has removed that copy of the key.
func (s *signerSearch) keepInstalled(gone error) (pemfile.Pair, error) {
	err := s.canSign(s.installed)
	left, _ := pemfile.Certificates(filepath.Join(s.Issuer.Delegate, delegate.CertFile)) // it may be gone too
	if err == nil && len(left) > 0 && !slices.ContainsFunc(left, s.installed.Leaf().Equal) {
		err = errors.New("the certificate that is there is another delegate's")
	}
	if err != nil {
		return pemfile.Pair{}, problemf(remakeDelegate(s.agent.Name),
			"%w, and the delegate that was installed from there cannot be kept: %w", gone, err)
	}
	s.warnings = append(s.warnings,
		"the delegate is no longer in "+s.Issuer.Delegate+", so the key that was installed from there is kept")
	return s.installed, nil
}

func remakeDelegate(name policy.Name) string {
	return MakeDelegate(name.Node(), name.Region()) + ", and give a copy of that directory to --delegate"
}

// MakeDelegate returns the remedy that makes a node's delegate.
func MakeDelegate(node, region string) string {
	return fmt.Sprintf(`where the agent CA's key is, run "healthcert delegate --node %s --region %s `+
		`--ca-cert FILE --ca-key FILE --out DIR"`, node, region)
}
