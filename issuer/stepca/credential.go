package stepca

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/smallstep/certificates/authority/provisioner"
	"github.com/smallstep/certificates/ca"
	"github.com/smallstep/cli-utils/token"
	"go.step.sm/crypto/jose"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	// pageSize keeps a page of provisioners, each with its template, under cahttp.MaxReply.
	pageSize = 100
	maxPages = 1000
)

// A credential is the key that signs one-time tokens for a provisioner.
type credential struct {
	key crypto.PrivateKey
	// keyName describes the key in errors.
	keyName string
	// algorithm may be empty, and is then chosen from the key's type.
	algorithm jose.SignatureAlgorithm
	// header tells step-ca which public key verifies the token.
	header token.Options
	// audienceFragment and cert are set only for X5C. step-ca finds such a
	// provisioner by the fragment of the token's audience URL.
	audienceFragment string
	cert             *x509.Certificate
}

// lifetime returns the lifetime to ask for: ttl, or less if the X5C certificate
// expires sooner, because step-ca refuses a request that would outlast it.
func (c credential) lifetime(ttl time.Duration) time.Duration {
	const margin = time.Minute // allows for the request's travel time and for clock skew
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
	return credential{}, errors.New("there is no credential; " +
		"name a password file for a JWK provisioner, or a certificate for X5C")
}

// x5c returns the credential for an X5C provisioner: a certificate of this node, and its key.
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
	return credential{
		key: pair.Key, keyName: s.KeyFile, header: token.WithX5CCerts(chain),
		audienceFragment: "x5c/" + s.Provisioner, cert: pair.Leaf(),
	}, nil
}

// jwk returns the credential for a JWK provisioner: the provisioner's own key, which step-ca publishes encrypted.
func (s *session) jwk(ctx context.Context) (credential, error) {
	password, err := readfile.Secret(s.PasswordFile)
	if err != nil {
		return credential{}, err
	}
	found, err := s.findProvisioner(ctx)
	if err != nil {
		return credential{}, fmt.Errorf("%s: %w", provisionersPath, err)
	}
	p, isJWK := found.(*provisioner.JWK)
	if !isJWK {
		return credential{}, fmt.Errorf("the provisioner %q is of type %s, and password_file is only for JWK",
			s.Provisioner, found.GetType())
	}
	encrypted, err := jose.ParseEncrypted(p.EncryptedKey)
	if err != nil || p.Key == nil {
		return credential{}, fmt.Errorf(`the provisioner %q has no encryptedKey that can be read; `+
			`make it with "step ca provisioner add --create"`, p.Name)
	}
	plain, err := encrypted.Decrypt([]byte(password))
	if err != nil {
		return credential{}, fmt.Errorf("the password in %s does not open the key of the provisioner %q",
			s.PasswordFile, p.Name)
	}
	var key jose.JSONWebKey
	if json.Unmarshal(plain, &key) != nil { // Unmarshal's error could quote the key
		return credential{}, fmt.Errorf("the encryptedKey of the provisioner %q is not a JWK", p.Name)
	}
	return credential{
		key: key.Key, keyName: fmt.Sprintf("the key of the provisioner %q", p.Name), header: token.WithKid(p.Key.KeyID),
		algorithm: jose.SignatureAlgorithm(key.Algorithm),
	}, nil
}

// findProvisioner pages through the provisioners, because step-ca has no route that returns one by name.
func (s *session) findProvisioner(ctx context.Context) (provisioner.Interface, error) {
	cursor := ""
	for range maxPages {
		page, err := s.client.ProvisionersWithContext(ctx,
			ca.WithProvisionerLimit(pageSize), ca.WithProvisionerCursor(cursor))
		if err != nil {
			return nil, s.explain(err, "check that the address is the CA's")
		}
		for _, p := range page.Provisioners {
			if p.GetName() == s.Provisioner {
				return p, nil
			}
		}
		if page.NextCursor == "" || page.NextCursor == cursor {
			return nil, fmt.Errorf(`there is no provisioner %q; see "step ca provisioner list"`, s.Provisioner)
		}
		cursor = page.NextCursor
	}
	return nil, fmt.Errorf("the provisioner %q is not among the first %d, which is the limit; use X5C",
		s.Provisioner, maxPages*pageSize)
}
