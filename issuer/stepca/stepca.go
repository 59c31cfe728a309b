// Package stepca signs with a step-ca server, through a JWK or an X5C
// provisioner. Only a signing request is sent, and nothing is read from
// $STEPPATH. "healthcert config step-template" prints what makes step-ca enforce
// the profile too.
//
// It speaks the three routes that it needs itself, because step-ca's client
// package links the whole server, databases included.
package stepca

import (
	"context"
	"crypto/x509"
	"fmt"
	"math/big"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/caconfig"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/policy"
)

// An Issuer reads its files for each call, so it follows their replacement. A
// confined identity cannot authenticate to step-ca, so each renewal is a new
// request under the provisioner's credential.
type Issuer struct {
	// URL is the server's, as in https://ca.example.com:9000.
	URL string
	// CAFile holds the root of the server's own certificate. It defaults to the system's roots.
	CAFile      string
	Provisioner string
	// PasswordFile opens the key of a JWK provisioner, which the server hands out encrypted.
	PasswordFile string
	// CertFile and KeyFile are for an X5C provisioner, and count only without PasswordFile.
	CertFile, KeyFile string
}

type signRequest struct {
	CSR      string `json:"csr"`
	Token    string `json:"ott"`
	NotAfter string `json:"notAfter"`
}

type signReply struct {
	Leaf  string   `json:"crt"`
	Chain []string `json:"certChain"`
}

type revokeRequest struct {
	Serial string `json:"serial"`
	Token  string `json:"ott"`
	// Passive is the only kind of revocation that step-ca has.
	Passive bool `json:"passive"`
}

// Sign implements issuer.Issuer.
func (i Issuer) Sign(ctx context.Context, csr *x509.CertificateRequest, p policy.Profile) (chain []*x509.Certificate, err error) {
	err = i.call(ctx, func(s *session, c credential) error {
		token, err := s.token(c, signPath, claimsFor(csr, p))
		if err != nil {
			return err
		}
		var reply signReply
		fix := fmt.Sprintf(`the provisioner must have the template that "healthcert config step-template" prints, be for the node %q, and allow a lifetime of %s`, p.Name.Node(), p.TTL)
		request := signRequest{CSR: cahttp.RequestPEM(csr), Token: token, NotAfter: caconfig.Seconds(c.lifetime(p.TTL))}
		if err := s.post(ctx, signPath, request, &reply, fix); err != nil {
			return err
		}
		chain, err = cahttp.Chain(reply.Leaf, reply.Chain)
		return err
	})
	return chain, err
}

// Revoke implements issuer.Revoker. A serial that is revoked already is no error.
func (i Issuer) Revoke(ctx context.Context, serial *big.Int) error {
	return i.call(ctx, func(s *session, c credential) error {
		token, err := s.token(c, revokePath, claims{Subject: serial.String()})
		if err != nil {
			return err
		}
		var reply struct {
			Status string `json:"status"`
		}
		err = s.post(ctx, revokePath, revokeRequest{Serial: serial.String(), Token: token, Passive: true}, &reply, "step-ca needs a database to record a revocation")
		switch {
		case err != nil && strings.Contains(err.Error(), "is already revoked"):
			return nil
		case err == nil && reply.Status != "ok":
			return fmt.Errorf("%s: the reply does not confirm it; check that the address is the CA's", revokePath)
		}
		return err
	})
}

// Describe implements issuer.Describer.
func (i Issuer) Describe(policy.Profile) issuer.Description {
	return issuer.Description{
		Name: "step-ca provisioner " + i.Provisioner,
		Fix:  `step-ca must sign with a delegate from "healthcert delegate --serve", and the provisioner must have the template from "healthcert config step-template"`,
		ID:   fmt.Sprintf("step-ca %q", []string{strings.TrimRight(i.URL, "/"), i.Provisioner, i.PasswordFile}),
	}
}
