package revocation

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
)

// A DenyList is the serials that one node refuses, whoever signed them. The zero DenyList is empty.
//
// In its file, a line holds a serial in hex and, optionally, the RFC 3339 time after which
// the entry is of no use. Text from "#" on is a comment.
type DenyList struct{ serials map[Serial]struct{} }

// ReadDenyList reads the list at path. A missing file is an empty list.
func ReadDenyList(path string) (DenyList, error) { return new(DenyListCache).Read(path) }

// A DenyListCache reads a list again and again, and parses each content only once, good or bad.
// The zero value is ready, and is safe for concurrent use.
type DenyListCache struct {
	mu     sync.Mutex
	path   string
	digest [sha256.Size]byte
	list   DenyList
	err    error
}

// Read reads the list at path. A missing file is an empty list.
func (c *DenyListCache) Read(path string) (DenyList, error) {
	data, err := readDenyFile(path)
	if err != nil {
		return DenyList{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	digest := sha256.Sum256(data)
	if digest != c.digest || path != c.path {
		c.path, c.digest = path, digest
		c.list, c.err = parseDenyList(path, data)
	}
	return c.list, c.err
}

func parseDenyList(path string, data []byte) (DenyList, error) {
	list := DenyList{serials: map[Serial]struct{}{}}
	err := eachDenyLine(path, data, func(l denyLine) {
		if l.Serial != "" && !list.Has(l.Entry) {
			// Without a copy, the serial would keep the whole text of the file in memory.
			serial := Serial(strings.Clone(string(l.Serial)))
			list.serials[serial] = struct{}{}
		}
	})
	if err != nil {
		return DenyList{}, err
	}
	return list, nil
}

// Len returns the number of serials.
func (l DenyList) Len() int { return len(l.serials) }

// Equal reports whether two lists hold the same serials.
func (l DenyList) Equal(other DenyList) bool { return maps.Equal(l.serials, other.serials) }

// Has reports whether the entry's serial is on the list.
func (l DenyList) Has(e Entry) bool {
	_, listed := l.serials[e.Serial]
	return listed
}

// Check reports a certificate of the chain that is on the list.
func (l DenyList) Check(chain []*x509.Certificate) error {
	for _, cert := range chain {
		if l.Has(EntryOf(cert)) {
			return fmt.Errorf("%w: the serial %s of %q is on the deny list", ErrRevoked, SerialOf(cert), cert.Subject.CommonName)
		}
	}
	return nil
}

// A denyLine is one line of the file. It keeps its text, so that a rewrite keeps the operator's comments.
type denyLine struct {
	Text string
	// Entry is zero on a blank line or a comment.
	Entry
}

// readDenyFile returns the bytes of the list at path, or none if the file is missing.
func readDenyFile(path string) ([]byte, error) {
	// A pipe reads as empty whenever its writer has nothing to send, and that would lift every revocation.
	if info, err := stall.Stat(path); err == nil && info.Mode().Type() == fs.ModeNamedPipe {
		return nil, fmt.Errorf("%s is a pipe, and the deny list must be a regular file; move it away", path)
	}
	data, err := readfile.Bytes(path, readfile.MaxDenyList)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// eachDenyLine visits the lines of data, which is the content of the file at path, up to the first bad one.
func eachDenyLine(path string, data []byte, visit func(denyLine)) error {
	number := 0
	for text := range strings.Lines(string(readfile.Decode(data))) {
		number++
		l, err := parseDenyLine(strings.TrimSuffix(text, "\n"))
		if err != nil {
			return fmt.Errorf("%s:%d: %w", path, number, err)
		}
		visit(l)
	}
	return nil
}

func parseDenyLine(text string) (denyLine, error) {
	line := denyLine{Text: text}
	content, _, _ := strings.Cut(text, "#")
	content = strings.TrimSpace(content)
	if content == "" {
		return line, nil
	}
	serial, expires := content, ""
	if i := strings.IndexFunc(content, unicode.IsSpace); i >= 0 {
		serial, expires = content[:i], strings.TrimSpace(content[i:])
	}
	var err error
	line.Serial, err = ParseSerial(serial)
	if err != nil || expires == "" {
		return line, err
	}
	line.Expires, err = time.Parse(time.RFC3339, expires)
	if err != nil {
		return line, errors.New(`only a time such as 2030-01-31T12:00:00Z or a "#" comment may follow a serial; ` +
			"write one serial a line")
	}
	return line, nil
}
