// Package stepca gets certificates from a step-ca server, through a JWK or an
// X5C provisioner. The private key never leaves this machine.
//
// # The template
//
// "healthcert config step-template" prints the template that makes step-ca enforce the profile too.
// Two things can name a node: the provisioner, by templateData.node or --node, and the certificate
// of an X5C credential. A JWK credential names none. The template signs for these nodes:
//
//	named by the provisioner   named by the certificate   the credential can get
//	yes                        no                         the provisioner's node
//	no                         yes                        the certificate's node
//	yes                        yes                        that node, if the two agree
//	no                         no                         none; with --any-node, any in the region
//
// # Importing this package
//
// It uses the ca package of github.com/smallstep/certificates 0.30.2. That needs go.step.sm/crypto 0.77.1
// and does not compile with 0.92.1, so upgrade the two together. The ca package also links step-ca's
// server, which no other public package of healthcert does. It has these effects on your program:
//
//   - It links four database drivers. One of them registers the flags of glog, including -v, with
//     package flag. Build with -tags=nobadger,nobbolt,nomysql,nopgx to leave them out. The tags
//     change nothing that this package does.
//   - It registers /debug/pprof/, /debug/vars, /debug/requests and /debug/events on
//     http.DefaultServeMux. Serve a mux of your own.
//   - It reads $STEPPATH/config/identity.json for each new client. This package never presents
//     that identity. Set ca.DisableIdentity to stop the read.
//   - It panics at start-up if STEP_TLS_TUNNEL or STEP_CLIENT_ADDR is malformed.
//     This package uses neither, so leave them unset.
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
