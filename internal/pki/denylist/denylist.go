// Package denylist reads the list of revoked serial numbers.
//
// A line holds a serial in hex and, optionally, the RFC 3339 time after which
// the entry is of no use. Text from "#" on is a comment.
package denylist

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/big"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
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
	if valid && len(digits) <= longest {
		if n, ok := new(big.Int).SetString(digits, 16); ok && n.Sign() >= 0 {
			return fromInt(n), nil
		}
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
func Read(path string) (List, error) {
	lines, err := ReadLines(path)
	list := List{serials: make(map[Serial]struct{}, len(lines))}
	for _, l := range lines {
		if l.Serial != "" {
			list.serials[l.Serial] = struct{}{}
		}
	}
	return list, err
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
	Text    string
	Serial  Serial    // "" on a blank line or a comment
	Expires time.Time // zero if unknown
}

// ReadLines returns every line of the list at path, or none if the file is missing.
func ReadLines(path string) ([]Line, error) {
	data, err := readfile.Text(path, readfile.MaxDenyList)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var lines []Line
	for text := range bytes.Lines(data) {
		l, err := parseLine(strings.TrimSuffix(string(text), "\n"))
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, len(lines)+1, err)
		}
		lines = append(lines, l)
	}
	return lines, nil
}

func parseLine(text string) (l Line, err error) {
	l.Text = text
	content, _, _ := strings.Cut(text, "#")
	fields := strings.Fields(content)
	if len(fields) == 0 {
		return l, nil
	}
	if l.Serial, err = ParseSerial(fields[0]); err != nil || len(fields) == 1 {
		return l, err
	}
	if l.Expires, err = time.Parse(time.RFC3339, fields[1]); err != nil || len(fields) > 2 {
		return l, errors.New(`only a time such as 2030-01-31T12:00:00Z or a "#" comment may follow a serial; write one serial a line`)
	}
	return l, nil
}
