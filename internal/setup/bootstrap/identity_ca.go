package bootstrap

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// NodeCAFile is the file in the state directory that holds the node CA's certificate,
// because the gate may not enter the delegate's directory, where its key is.
const NodeCAFile = "node-ca.pem"

func (p *Plan) nodeCAPath() string { return filepath.Join(p.StateDir, NodeCAFile) }

// hadNodeCA reports whether an earlier run made a node CA, and the config still trusts it.
func (p *Plan) hadNodeCA() bool {
	return p.Existing != nil && p.inNewStateDir(p.Existing, p.Existing.IdentityCAFile) == p.nodeCAPath()
}

// usesNodeCA reports whether a node CA signs after this run: by the flag, or because no flag names another issuer.
func (p *Plan) usesNodeCA() bool {
	return p.NodeCA || p.CAKey == "" && p.Delegate == "" && p.IssuerConfig == "" && p.hadNodeCA() && p.signsWithInstalledDelegate()
}

// readIdentityCAs reads the operator's identity CAs: those of the flag, or else those that the node has.
func (p *Plan) readIdentityCAs() (err error) {
	if p.hadNodeCA() {
		p.IdentityCA = cmp.Or(p.IdentityCA, p.Previous.IdentityCA)
	} else if p.Existing != nil {
		p.IdentityCA = cmp.Or(p.IdentityCA, p.Existing.IdentityCAFile)
	}
	if p.IdentityCA != "" {
		p.identityCAs, err = pemfile.ReadRoots(p.IdentityCA)
	}
	return err
}

// planNodeCA handles --node-ca. It keeps the installed node CA if that can still sign for this node.
func (p *Plan) planNodeCA(name policy.Name) error {
	ca, err := readDelegate(p.delegateDir())
	if err != nil || !delegate.IsNodeCA(ca.Leaf()) || p.trySigning(ca, name, ca.Leaf()) != nil {
		if ca, err = delegate.NewNodeCA(name, time.Now()); err != nil {
			return err
		} else if err := p.trySigning(ca, name, ca.Leaf()); err != nil {
			return fmt.Errorf("a node CA could not sign for this node: %w", err)
		}
		p.newDelegate = &ca
	}
	// The config names one file, so that gets a copy of the operator's CAs too.
	file := publicFile(p.nodeCAPath(), pemfile.EncodeCertificates(slices.Concat(ca.Chain, p.identityCAs.Certs)...))
	if p.nodeCAFile = &file; p.IdentityCA != "" && !file.isUpToDate() {
		p.log.Warn("beside a node CA, the gate reads a copy of the identity CAs; run this again whenever their file changes", "file", p.IdentityCA)
	}
	if len(p.Gates) > 0 {
		p.log.Warn("only this node's gate trusts a node CA, so any other that --gate names will refuse the identity; use --delegate or --issuer-config")
	}
	return nil
}

// identityCAFile returns the value for the config's identity_ca_file, or "" for none.
func (p *Plan) identityCAFile() string {
	if p.nodeCAFile != nil {
		return p.nodeCAFile.path
	}
	return p.IdentityCA
}
