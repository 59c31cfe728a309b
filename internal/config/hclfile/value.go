package hclfile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/internal/network"
)

// Text reads a string of one line.
func (b *Block) Text(key, fallback string) string {
	v, ok := b.value(key, cty.String, "a string in quotes")
	if !ok || v.AsString() == "" {
		return fallback
	}
	if strings.ContainsFunc(v.AsString(), unicode.IsControl) {
		b.Fail(key, "%s holds a line break or another control character; remove it", key)
	}
	return v.AsString()
}

// RequiredText is Text for a key that must be set.
func (b *Block) RequiredText(key string) string {
	before := len(b.file.problems)
	s := b.Text(key, "")
	isReported := len(b.file.problems) > before
	if s == "" && !isReported {
		b.Fail(key, "%s is required in the %s block", key, b.Source.Type)
	}
	return s
}

// Path reads a path and makes it absolute.
func (b *Block) Path(key, fallback string) string {
	return cmp.Or(b.resolved(b.Text(key, "")), fallback)
}

// RequiredPath is Path for a key that must be set.
func (b *Block) RequiredPath(key string) string { return b.resolved(b.RequiredText(key)) }

// resolved makes the path that was just read absolute, in the block's Source too.
func (b *Block) resolved(path string) string {
	if path != "" {
		path = b.Resolve(path)
		b.Source.Keys[len(b.Source.Keys)-1].Value = cty.StringVal(path)
		b.file.paths = append(b.file.paths, path)
	}
	return path
}

// Pair reads cert_file and key_file, which come together or not at all.
func (b *Block) Pair() (certFile, keyFile string) {
	certFile, keyFile = b.Path("cert_file", ""), b.Path("key_file", "")
	if (certFile == "") != (keyFile == "") {
		b.Fail("", "cert_file and key_file go together in the %s block; set both", b.Source.Type)
	}
	return certFile, keyFile
}

// Flag reads true or false.
func (b *Block) Flag(key string) bool {
	v, ok := b.value(key, cty.Bool, "true or false")
	return ok && v.True()
}

// List reads a list of strings. It returns nil only if the key is absent or wrong.
func (b *Block) List(key string) []string {
	const what = `a list of strings, as in ["a", "b"]`
	v, ok := b.value(key, cty.List(cty.String), what)
	if !ok {
		return nil
	}
	items := []string{}
	for _, item := range v.AsValueSlice() {
		if item.IsNull() {
			b.Fail(key, "%s must be %s", key, what)
			return nil
		}
		items = append(items, item.AsString())
	}
	return items
}

// Duration reads what ParseDuration does.
func (b *Block) Duration(key string, fallback time.Duration) time.Duration {
	s := b.Text(key, "")
	if s == "" {
		return fallback
	}
	d, err := ParseDuration(s)
	if err != nil {
		b.Fail(key, "%s: %v", key, err)
		return fallback
	}
	return d
}

// HostPort reads HOST:PORT, or returns the zero value.
func (b *Block) HostPort(key string) network.HostPort {
	s := b.Text(key, "")
	if s == "" {
		return network.HostPort{}
	}
	address, err := network.ParseHostPort(s)
	if err != nil {
		b.Fail(key, "%s: %v", key, err)
	}
	return address
}

// ParseDuration reads a positive Go duration, which may start with whole days: "7d", "1d12h".
func ParseDuration(s string) (time.Duration, error) {
	const day = 24 * time.Hour
	const longest = 100 * 365 * day
	invalid := fmt.Errorf(`%q is not a duration between zero and 100 years, such as "90s", "12h" or "7d"`, s)
	var total time.Duration
	if days, rest, found := strings.Cut(s, "d"); found {
		n, err := strconv.ParseUint(days, 10, 16)
		if err != nil {
			return 0, invalid
		}
		total = time.Duration(n) * day
		s = rest
	}
	if s != "" {
		d, err := time.ParseDuration(s)
		if err != nil || d < 0 || d > longest {
			return 0, invalid
		}
		total += d
	}
	if total <= 0 || total > longest {
		return 0, invalid
	}
	return total, nil
}
