// Package denylist reads the list of revoked serial numbers.
//
// A line holds a serial in hex and, optionally, the RFC 3339 time after which
// the entry is of no use. Text from "#" on is a comment.
package denylist

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/big"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
)

// ErrRevoked is wrapped by the error for a chain with a listed certificate.
var ErrRevoked = errors.New("certificate is revoked")

// A Serial is a serial number in lower-case hex, two digits a byte.
type Serial string

// SerialOf returns a certificate's serial.
func SerialOf(cert *x509.Certificate) Serial { return fromInt(cert.SerialNumber) }

func fromInt(n *big.Int) Serial {
	digits := n.Text(16)
	return Serial(strings.Repeat("0", len(digits)%2) + digits)
}

// ParseSerial reads hex as openssl and Vault print it, with or without separators.
func ParseSerial(s string) (Serial, error) {
	const longest = 64 // digits; RFC 5280 allows 40
	digits := strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(s)), "serial="), "0x")
	valid := !strings.HasPrefix(digits, "-") && !strings.HasPrefix(digits, "+")
	digits = strings.ReplaceAll(strings.ReplaceAll(digits, ":", ""), "-", "")
	if valid && digits != "" && len(digits) <= longest && strings.Trim(digits, "0123456789abcdef") == "" {
		digits = cmp.Or(strings.TrimLeft(digits, "0"), "0")
		return Serial("0"[:len(digits)%2] + digits), nil
	}
	return "", fmt.Errorf(`%.80q is not a serial number; give it in hex, as "healthcert status" prints it`, s)
}

// UnmarshalText is ParseSerial, for JSON.
func (s *Serial) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSerial(string(text))
	return err
}

// Int returns the serial as a number.
func (s Serial) Int() *big.Int {
	n, _ := new(big.Int).SetString(string(s), 16)
	return n
}

// An Entry is what the list keeps of a certificate.
type Entry struct {
	Serial Serial `json:"serial"`
	// Expires is zero if unknown, and the entry then stays for good.
	Expires time.Time `json:"expires"`
}

// EntryOf returns a certificate's entry.
func EntryOf(cert *x509.Certificate) Entry { return Entry{SerialOf(cert), cert.NotAfter} }

// A List is a set of revoked serials. The zero List is empty.
type List struct{ serials map[Serial]struct{} }

// Read reads the list at path. A missing file is an empty list.
func Read(path string) (List, error) { return new(Cache).Read(path) }

// A Cache reads a list again and again, and parses each content only once, good or bad.
// The zero value is ready, and is safe for concurrent use.
type Cache struct {
	mu     sync.Mutex
	path   string
	digest [sha256.Size]byte
	list   List
	err    error
}

// Read reads the list at path. A missing file is an empty list.
func (c *Cache) Read(path string) (List, error) {
	data, err := ReadFile(path)
	if err != nil {
		return List{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if digest := sha256.Sum256(data); digest != c.digest || path != c.path {
		c.path, c.digest = path, digest
		c.list, c.err = parse(path, data)
	}
	return c.list, c.err
}

func parse(path string, data []byte) (List, error) {
	list := List{serials: map[Serial]struct{}{}}
	err := EachLine(path, data, func(l Line) {
		if l.Serial != "" && !list.Has(l.Entry) {
			list.serials[Serial(strings.Clone(string(l.Serial)))] = struct{}{} // or the list would keep the file's text
		}
	})
	if err != nil {
		return List{}, err
	}
	return list, nil
}

// Len returns the number of serials.
func (l List) Len() int { return len(l.serials) }

// Equal reports whether two lists hold the same serials.
func (l List) Equal(other List) bool { return maps.Equal(l.serials, other.serials) }

// Has reports whether the entry's serial is on the list.
func (l List) Has(e Entry) bool {
	_, listed := l.serials[e.Serial]
	return listed
}

// Check reports a certificate of the chain that is on the list.
func (l List) Check(chain []*x509.Certificate) error {
	for _, cert := range chain {
		if l.Has(EntryOf(cert)) {
			return fmt.Errorf("%w: the serial %s of %q is on the deny list", ErrRevoked, SerialOf(cert), cert.Subject.CommonName)
		}
	}
	return nil
}

// A Line of the file keeps its text, so that rewriting the file keeps the operator's comments.
type Line struct {
	Text string
	// Entry is zero on a blank line or a comment.
	Entry
}

// ReadFile returns the bytes of the list at path, or none if the file is missing.
func ReadFile(path string) ([]byte, error) {
	// A pipe gives nothing whenever its writer has nothing, which would lift every revocation.
	if info, err := stall.Stat(path); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
		return nil, fmt.Errorf("%s is a pipe, and the deny list must be a regular file; move it away", path)
	}
	data, err := readfile.Bytes(path, readfile.MaxDenyList)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// EachLine visits the lines of data, which is the content of the file at path, up to the first bad one.
func EachLine(path string, data []byte, visit func(Line)) error {
	number := 0
	for text := range strings.Lines(string(readfile.Decode(data))) {
		number++
		l, err := parseLine(strings.TrimSuffix(text, "\n"))
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
		visit(l)
	}
	return nil
}

func parseLine(text string) (l Line, err error) {
	l.Text = text
	content, _, _ := strings.Cut(text, "#")
	serial, expires := strings.TrimSpace(content), ""
	if serial == "" {
		return l, nil
	} else if i := strings.IndexFunc(serial, unicode.IsSpace); i >= 0 {
		serial, expires = serial[:i], strings.TrimSpace(serial[i:])
	}
	if l.Serial, err = ParseSerial(serial); err != nil || expires == "" {
		return l, err
	}
	if l.Expires, err = time.Parse(time.RFC3339, expires); err != nil {
		return l, errors.New(`only a time such as 2030-01-31T12:00:00Z or a "#" comment may follow a serial; write one serial a line`)
	}
	return l, nil
}
