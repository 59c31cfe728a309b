package bootstrap

import (
	"bytes"
	"path/filepath"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/healthcert/healthcert/internal/config/hclfile"
)

// checkNamesSurvive refuses a name that the config file cannot hold. HCL turns every string into Unicode's
// composed form, and to Linux that is another file, though the two look alike.
func (p *Plan) checkNamesSurvive(issuer *hclfile.Source) error {
	tls := p.Agent.TLS
	names := []string{p.StateDir, p.identityCAFile(), tls.CAFile, tls.CertFile, tls.KeyFile, p.Group, p.GateListen}
	for _, source := range p.CRLs {
		names = append(names, string(source))
	}
	if dir, err := filepath.Abs(filepath.Dir(p.IssuerConfig)); err == nil && p.IssuerConfig != "" && issuer != nil &&
		bytes.Contains(toBlock(issuer).BuildTokens(nil).Bytes(), norm.NFC.Bytes([]byte(dir))) { // it has relative paths
		names = append(names, dir)
	}
	for _, name := range names {
		if composed := norm.NFC.String(name); composed != name {
			return Usagef("%+q has a decomposed accent, which the config file would turn into %+q, another name; rename it to that, or use ASCII", name, composed)
		} else if !utf8.ValidString(name) {
			return Usagef("%+q is not UTF-8, so the config file cannot hold it; rename it", name)
		}
	}
	return nil
}
