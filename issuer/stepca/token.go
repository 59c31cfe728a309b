package stepca

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"

	"github.com/smallstep/cli-utils/token"
)

// onlyFor ties a token to one signing request, so that whoever intercepts the
// token cannot use it for a key of their own.
func onlyFor(csr *x509.CertificateRequest) token.Options {
	digest := sha256.Sum256(csr.Raw)
	return token.WithClaim("cnf", map[string]string{"x5rt#S256": base64.RawURLEncoding.EncodeToString(digest[:])})
}

// newToken returns a token that is good for one request to path, within five minutes. step-ca's own
// ca.Provisioner makes no tokens for X5C or for revocation, and cannot tie a token to a signing request.
func (s *session) newToken(c credential, path string, options ...token.Options) (string, error) {
	audience := *s.transport.base
	audience.Path, audience.RawPath, audience.Fragment = path, "", c.audienceFragment
	claims, err := token.NewClaims(append(options,
		c.header, token.WithJWTID(rand.Text()), token.WithIssuer(s.Provisioner), token.WithAudience(audience.String()))...)
	if err != nil {
		return "", fmt.Errorf("signing a token: %w", err)
	}
	signed, err := claims.Sign(c.algorithm, c.key)
	if err != nil {
		return "", fmt.Errorf("%s cannot sign a token: %w", c.keyName, err)
	}
	s.secrets = append(s.secrets, signed)
	return signed, nil
}
