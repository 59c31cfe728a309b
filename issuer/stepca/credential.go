package stepca

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"go.step.sm/crypto/jose"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// A page of provisioners, each with its template, stays under the limit of a reply.
	pageSize = 100
	maxPages = 1000
)

// A credential signs one-time tokens for a provisioner.
type credential struct {
	signer jose.Signer
	// fragment follows the audience, for the kinds of provisioner that are found by it.
	fragment string
	// cert is set for X5C.
	cert *x509.Certificate
}

// lifetime is the ttl, or less if an X5C certificate ends sooner: step-ca
// refuses to outlast it, where other CAs would grant what they can.
func (c credential) lifetime(ttl time.Duration) time.Duration {
	const margin = time.Minute // for the request's way there, and the server's clock
	if c.cert == nil {
		return ttl
	}
	return min(ttl, max(time.Until(c.cert.NotAfter)-margin, time.Second))
}

func (s *session) credential(ctx context.Context) (credential, error) {
	switch {
	case s.PasswordFile != "":
		return s.jwk(ctx)
	case s.CertFile != "":
		return s.x5c()
	}
	return credential{}, errors.New("there is no credential; name a password file for a JWK provisioner, or a certificate for X5C")
}

func (s *session) x5c() (credential, error) {
	pair, err := pemfile.ReadPair(s.CertFile, s.KeyFile)
	if err != nil {
		return credential{}, err
	}
	if end := pair.Leaf().NotAfter; time.Now().After(end) {
		return credential{}, fmt.Errorf("%s expired at %s; renew it first", s.CertFile, end.UTC().Format(time.RFC3339))
	}
	var chain []string
	for _, cert := range pair.Chain {
		chain = append(chain, base64.StdEncoding.EncodeToString(cert.Raw))
	}
	signer, err := jose.NewSigner(jose.SigningKey{Key: pair.Key}, new(jose.SignerOptions).WithType("JWT").WithHeader("x5c", chain))
	if err != nil {
		return credential{}, fmt.Errorf("%s cannot sign a token: %w", s.KeyFile, err)
	}
	return credential{signer: signer, fragment: "x5c/" + s.Provisioner, cert: pair.Leaf()}, nil
}

func (s *session) jwk(ctx context.Context) (credential, error) {
	password, err := readfile.Secret(s.PasswordFile)
	if err != nil {
		return credential{}, err
	}
	p, err := s.findProvisioner(ctx)
	switch {
	case err != nil:
		return credential{}, fmt.Errorf("%s: %w", provisionersPath, err)
	case p.Type != "JWK":
		return credential{}, fmt.Errorf("the provisioner %q is of type %s, and password_file is only for JWK", p.Name, s.secrets.Quote(p.Type))
	}
	sealed, err := jose.ParseEncrypted(p.EncryptedKey)
	if err != nil {
		return credential{}, fmt.Errorf(`the provisioner %q has no encryptedKey that can be read; make it with "step ca provisioner add --create"`, p.Name)
	}
	plain, err := sealed.Decrypt([]byte(password))
	if err != nil {
		return credential{}, fmt.Errorf("the password in %s does not open the key of the provisioner %q", s.PasswordFile, p.Name)
	}
	var key jose.JSONWebKey
	if json.Unmarshal(plain, &key) != nil { // the cause could quote the key
		return credential{}, fmt.Errorf("the encryptedKey of the provisioner %q is not a JWK", p.Name)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key.Key},
		new(jose.SignerOptions).WithType("JWT").WithHeader("kid", p.Key.ID))
	if err != nil {
		return credential{}, fmt.Errorf("the key of the provisioner %q cannot sign a token: %w", p.Name, err)
	}
	return credential{signer: signer}, nil
}

type provisioner struct {
	Type string `json:"type"`
	Name string `json:"name"`
	Key  struct {
		ID string `json:"kid"`
	} `json:"key"`
	EncryptedKey string `json:"encryptedKey"`
}

// findProvisioner pages through all of them, since step-ca has no route for one by name.
func (s *session) findProvisioner(ctx context.Context) (provisioner, error) {
	cursor := ""
	for range maxPages {
		var page struct {
			Provisioners []provisioner `json:"provisioners"`
			Next         string        `json:"nextCursor"`
		}
		path := fmt.Sprintf("%s?limit=%d&cursor=%s", provisionersPath, pageSize, url.QueryEscape(cursor))
		if err := s.exchange(ctx, http.MethodGet, path, nil, &page, "check that the address is the CA's"); err != nil {
			return provisioner{}, err
		}
		for _, p := range page.Provisioners {
			if p.Name == s.Provisioner {
				return p, nil
			}
		}
		if page.Next == "" || page.Next == cursor {
			return provisioner{}, fmt.Errorf(`there is no provisioner %q; see "step ca provisioner list"`, s.Provisioner)
		}
		cursor = page.Next
	}
	return provisioner{}, fmt.Errorf("the provisioner %q is not among the first %d, which is the limit; use X5C", s.Provisioner, maxPages*pageSize)
}
