// Package stepca gets certificates from a step-ca server, through a JWK or an
// X5C provisioner. The private key never leaves this machine. "healthcert config
// step-template" prints the template that makes step-ca enforce the profile too.
//
// It uses the ca client of github.com/smallstep/certificates, which also links
// step-ca's server. The build tags nobadger, nobbolt, nomysql and nopgx leave out
// that server's databases. The client looks for an identity in $STEPPATH unless
// the program sets ca.DisableIdentity, but this package never presents one.
package stepca

import (
	"context"
	"crypto/x509"
	"fmt"
	"math/big"
	"strings"
	"time"

	"github.com/smallstep/certificates/api"
	"github.com/smallstep/cli-utils/token"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/policy"
)

// An Issuer signs through one provisioner of a step-ca. It reads its files on
// every call, so they can be replaced at any time. A confined identity cannot
// authenticate to step-ca, so each renewal is a new request with the
// provisioner's credential.
type Issuer struct {
	// URL is the server's address, as in https://ca.example.com:9000.
	URL string
	// CAFile holds the root that verifies the server's TLS certificate. It defaults to the system's roots.
	CAFile      string
	Provisioner string
	// PasswordFile holds the password that decrypts a JWK provisioner's key, which is fetched from the server.
	PasswordFile string
	// CertFile and KeyFile are for an X5C provisioner, and are ignored if PasswordFile is set.
	CertFile, KeyFile string
}

// Sign implements issuer.Issuer.
func (i Issuer) Sign(ctx context.Context, csr *x509.CertificateRequest, p policy.Profile) ([]*x509.Certificate, error) {
	var chain []*x509.Certificate
	err := i.call(ctx, func(s *session, c credential) error {
		oneTimeToken, err := s.newToken(c, signPath,
			token.WithSubject(policy.CommonName), token.WithSANS([]string{p.Name.String()}), onlyFor(csr))
		if err != nil {
			return err
		}
		request := &api.SignRequest{CsrPEM: api.NewCertificateRequest(csr), OTT: oneTimeToken}
		request.NotAfter.SetDuration(c.lifetime(p.TTL).Truncate(time.Second))
		reply, err := s.client.SignWithContext(ctx, request)
		if err != nil {
			fix := fmt.Sprintf(`the provisioner must have the template that "healthcert config step-template" prints, `+
				`be for the node %q, and allow a lifetime of %s`, p.Name.Node(), p.TTL)
			return fmt.Errorf("%s: %w", signPath, s.explain(err, fix))
		}
		chain, err = chainOf(reply)
		return err
	})
	return chain, err
}

// chainOf returns the leaf in a reply, followed by its intermediates.
func chainOf(reply *api.SignResponse) ([]*x509.Certificate, error) {
	if reply.ServerPEM.Certificate == nil {
		return nil, cahttp.ErrNoCertificate
	}
	var others []*x509.Certificate
	for _, cert := range reply.CertChainPEM {
		if cert.Certificate != nil {
			others = append(others, cert.Certificate)
		}
	}
	return pemfile.ChainOf(reply.ServerPEM.Certificate, others), nil
}

// Revoke implements issuer.Revoker. It succeeds if the serial is already revoked.
func (i Issuer) Revoke(ctx context.Context, serial *big.Int) error {
	return i.call(ctx, func(s *session, c credential) error {
		oneTimeToken, err := s.newToken(c, revokePath, token.WithSubject(serial.String()))
		if err != nil {
			return err
		}
		// Passive is the only kind of revocation that step-ca has.
		request := &api.RevokeRequest{Serial: serial.String(), OTT: oneTimeToken, Passive: true}
		reply, err := s.client.RevokeWithContext(ctx, request, nil)
		switch {
		case err != nil && strings.Contains(err.Error(), "is already revoked"):
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", revokePath, s.explain(err, "step-ca needs a database to record a revocation"))
		case reply.Status != "ok":
			return fmt.Errorf("%s: the reply does not confirm it; check that the address is the CA's", revokePath)
		}
		return nil
	})
}

// Describe implements issuer.Describer.
func (i Issuer) Describe(policy.Profile) issuer.Description {
	return issuer.Description{
		Name: "step-ca provisioner " + i.Provisioner,
		Fix: `step-ca must sign with a delegate from "healthcert delegate --serve", ` +
			`and the provisioner must have the template from "healthcert config step-template"`,
		ID: fmt.Sprintf("step-ca %q", []string{strings.TrimRight(i.URL, "/"), i.Provisioner, i.PasswordFile}),
	}
}
