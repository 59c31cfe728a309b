package cahttp_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(http.TimeFormat) }
		for header, want := range map[string]time.Duration{
			"90": 90 * time.Second, in(time.Hour): time.Hour, in(-time.Hour): 0, "": 0, "-1": 0, "soon": 0, "99999999999999999999": 0,
		} {
			err, _ := errors.AsType[*issuer.RetryAfterError](cahttp.RateLimited(&http.Response{Header: http.Header{"Retry-After": {header}}}))
			rig.Equal(t, err.After, want)
		}
	})
}

func TestChainIsOrderedWithoutItsRoot(t *testing.T) {
	ca := rig.NewCA(t)
	signer := ca.Delegate(t, "node-1")
	leaf := signer.Identity(t, rig.Name(t, "node-1", policy.Health))
	// Vault's PEM texts have no final newline.
	text := func(c rig.Cert) string { return strings.TrimSpace(string(pemfile.EncodeCertificates(c.Leaf()))) }
	chain, err := cahttp.Chain(text(leaf), []string{text(ca), text(rig.NewCA(t)), text(leaf), text(signer), text(signer)})
	rig.Must(t, err)
	rig.Equal(t, string(pemfile.EncodeCertificates(chain...)), text(leaf)+"\n"+text(signer)+"\n")

	_, err = cahttp.Chain(text(leaf)[:200], nil)
	rig.Fails(t, err, "cannot be read")
}

func FuzzQuote(f *testing.F) {
	f.Add("bad token ", "\x1b[2J\n")
	f.Add(strings.Repeat("é", 147), "\xff")
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hvs.0123456789"
		quoted := cahttp.Secrets{"", secret}.Quote(before + secret + after)
		rig.Lacks(t, quoted, secret)
		rig.Equal(t, len(quoted) <= 303 && utf8.ValidString(quoted) && !strings.ContainsFunc(quoted, unicode.IsControl), true)
	})
}
