package vault_test

import (
	"crypto"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.step.sm/crypto/jose"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

// A tokenReview signs service account tokens, and verifies them as an API server does.
type tokenReview struct {
	url, caPEM string
	key        crypto.Signer
}

func startTokenReview(t *testing.T) tokenReview {
	t.Helper()
	key, err := pemfile.NewKey()
	rig.Must(t, err)
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Spec struct{ Token string } }
		var claims jose.Claims
		_ = json.NewDecoder(r.Body).Decode(&review) // an empty token does not parse either
		token, err := jose.ParseSigned(review.Spec.Token)
		fmt.Fprintf(w, `{"status": {"authenticated": %t, "user": {"username": %q, "uid": "1"}}}`,
			err == nil && token.Claims(key.Public(), &claims) == nil, claims.Subject)
	}))
	t.Cleanup(api.Close)
	return tokenReview{api.URL, string(pemfile.EncodeCertificates(api.Certificate())), key}
}

func (r tokenReview) token(t *testing.T, namespace, account string) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Key: r.key}, nil)
	rig.Must(t, err)
	token, err := jose.Signed(signer).Claims(map[string]any{
		"sub":           "system:serviceaccount:" + namespace + ":" + account,
		"nbf":           time.Now().Unix(),
		"exp":           time.Now().Add(time.Hour).Unix(),
		"kubernetes.io": rig.Fields{"namespace": namespace, "serviceaccount": rig.Fields{"name": account, "uid": "1"}},
	}).CompactSerialize()
	rig.Must(t, err)
	return token
}
