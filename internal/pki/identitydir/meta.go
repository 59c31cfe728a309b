package identitydir

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// MaxEarlier is how many earlier certificates an identity remembers. They fit in the size limit of
// meta.json. Scheduled renewal leaves two; only issuing by hand leaves more.
const MaxEarlier = 10000

// ErrLaterFormat is wrapped by the error for a file that a later release wrote. It is never overwritten.
var ErrLaterFormat = errors.New("from a later release; upgrade healthcert, or move the directory away to start afresh")

// meta is the content of meta.json.
type meta struct {
	Format   int       `json:"format"`
	Received time.Time `json:"received"`
	Issuer   string    `json:"issuer,omitempty"`
	// Roots is a digest of ca.pem. No signature check would reveal damage to that file.
	Roots string `json:"roots_sha256"`
	// Anchor is Identity.Anchor in DER.
	Anchor         []byte             `json:"anchor,omitempty"`
	Earlier        []revocation.Entry `json:"earlier,omitempty"`
	ForgottenUntil time.Time          `json:"forgotten_until,omitzero"`
}

// Origin returns when the current certificate was received, and its Identity.Anchor as a list of one.
// Each is zero if it is unknown.
func (d Dir) Origin() (received time.Time, anchor []*x509.Certificate) {
	m, _ := readMeta(filepath.Join(d.Path, atomicdir.Current, metaFile))
	anchor, _ = x509.ParseCertificates(m.Anchor)
	return m.Received, anchor
}

func readMeta(path string) (meta, error) {
	var m meta
	if err := readJSON(path, &m); err != nil {
		return meta{}, err
	}
	isIncomplete := func(e revocation.Entry) bool { return e.Serial == "" || e.Expires.IsZero() }
	if m.Format < 1 || m.Roots == "" || slices.ContainsFunc(m.Earlier, isIncomplete) {
		return meta{}, fmt.Errorf("%s is damaged: a field is missing", path)
	}
	return m, nil
}

func readJSON[T meta | Record](path string, into *T) error {
	data, err := readfile.Text(path, readfile.MaxConfig)
	if err != nil {
		return err
	}
	// The format is read alone, since a later format may give the other fields other types.
	var head struct {
		Format float64 `json:"format"`
	}
	if json.Unmarshal(data, &head) == nil && head.Format > format {
		return fmt.Errorf("%s has format %v, %w", path, head.Format, ErrLaterFormat)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Live lists the certificate itself, and the earlier ones that have not expired at now.
func (id Identity) Live(now time.Time) (entries []revocation.Entry) {
	if id.Key != nil {
		entries = append(entries, revocation.EntryOf(id.Leaf()))
	}
	for _, e := range id.Earlier {
		if !now.After(e.Expires) {
			entries = append(entries, e)
		}
	}
	return entries
}

// History returns Earlier and ForgottenUntil for the successor of id. ttl is how long the identity's
// certificates last. Certificates that are revoked already are left out.
func (id Identity) History(
	now time.Time, ttl time.Duration, isRevoked func(revocation.Entry) bool,
) (earlier []revocation.Entry, forgottenUntil time.Time) {
	earlier = slices.DeleteFunc(id.Live(now), isRevoked)
	// forgotten holds the times until which certificates that are not in earlier may be valid.
	forgotten := []time.Time{id.ForgottenUntil}
	if id.Unlisted != nil {
		latestExpiry := now.Add(ttl)
		if id.Key != nil {
			latestExpiry = id.Leaf().NotAfter
		}
		forgotten = append(forgotten, latestExpiry)
	}
	if len(earlier) > MaxEarlier {
		for _, e := range earlier[MaxEarlier:] {
			forgotten = append(forgotten, e.Expires)
		}
		earlier = earlier[:MaxEarlier]
	}
	if last := slices.MaxFunc(forgotten, time.Time.Compare); last.After(now) {
		forgottenUntil = last.UTC()
	}
	return earlier, forgottenUntil
}

// ForgottenWarning says that Live lacks certificates whose serials were lost before this generation, or returns "".
func (id Identity) ForgottenWarning(now time.Time) string {
	if !id.ForgottenUntil.After(now) {
		return ""
	}
	return fmt.Sprintf("earlier certificates whose serials were lost may be valid until %s; "+
		"if one may be stolen, revoke its delegate, or look it up at the CA", id.ForgottenUntil.Format(time.RFC3339))
}
