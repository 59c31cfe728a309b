// Package password decrypts what a password protects: private keys, and the parts of a PKCS #12
// store. It names each scheme, and bounds its cost, before any work is done.
// Only healthcert links it.
package password

import (
	"bytes"
	"errors"
	"slices"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// ErrWrong means that the scheme is known, and that the password does not fit.
var ErrWrong = errors.New("wrong password")

// Read returns the passwords that a file may stand for. One is its text without the white space
// around it. The other is its first line, byte for byte, which is what OpenSSL's "file:" encrypts with.
func Read(path string) ([]string, error) {
	data, err := readfile.Bytes(path, readfile.MaxSecret)
	firstLine, _, _ := bytes.Cut(data, []byte("\n"))
	return slices.Compact([]string{string(bytes.TrimSpace(readfile.Decode(data))), string(firstLine)}), err
}
