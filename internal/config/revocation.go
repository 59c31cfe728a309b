package config

import (
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config/hclfile"
)

const (
	defaultCRLInterval = 30 * time.Second
	minCRLInterval     = time.Second
	maxCRLSources      = 16
)

// Revocation is the revocation block. It has no Sources if there is no such block.
type Revocation struct {
	Sources    []CRLSource
	Interval   time.Duration
	SignerFile string
}

// A CRLSource is where a CRL is published: an http:// or https:// URL, or an absolute path.
type CRLSource string

// IsURL reports whether the source is fetched over HTTP.
func (s CRLSource) IsURL() bool { return !strings.HasPrefix(string(s), "/") }

// ParseCRLSource reads a URL or a path, taking a relative one from dir. Its error
// does not repeat the text, which may hold a secret.
func ParseCRLSource(text string, dir string) (CRLSource, error) {
	if text == "" {
		return "", errors.New("a source is empty; name a file or a URL")
	}
	if !strings.Contains(text, "://") {
		if !filepath.IsAbs(text) {
			text = filepath.Join(dir, text)
		}
		path, err := filepath.Abs(text)
		return CRLSource(path), err
	}
	u, err := url.Parse(text)
	isHTTP := err == nil && (u.Scheme == "http" || u.Scheme == "https")
	if !isHTTP || u.Hostname() == "" {
		return "", errors.New("a source must be a file's path, " +
			"or a URL that starts with http:// or https:// and names a host")
	}
	if u.User != nil || u.Query().Has("token") {
		return "", errors.New("a URL may hold no user, password or token, since anyone can read the config; " +
			"a CRL is public, so let it be read without one")
	}
	return CRLSource(text), nil
}

func readRevocation(root *hclfile.Block) (r Revocation) {
	b := root.Block("revocation")
	if b == nil {
		return r
	}
	texts := b.List("crl")
	if len(texts) == 0 || len(texts) > maxCRLSources {
		b.Fail("crl", "crl must list between 1 and %d files or URLs; to use none, remove the revocation block", maxCRLSources)
		texts = nil
	}
	for _, text := range texts {
		source, err := ParseCRLSource(text, filepath.Dir(b.File()))
		if err != nil {
			b.Fail("crl", "crl: %v", err)
		} else if !slices.Contains(r.Sources, source) {
			r.Sources = append(r.Sources, source)
		}
	}
	r.Interval = b.Duration("interval", defaultCRLInterval)
	if r.Interval < minCRLInterval {
		b.Fail("interval", "interval must be at least %s", minCRLInterval)
	}
	r.SignerFile = b.Path("signer_file", "")
	return r
}
