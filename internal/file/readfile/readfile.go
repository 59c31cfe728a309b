// Package readfile reads the files that operators bring: bounded in size, and as
// plain UTF-8 however an editor saved them.
package readfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Limit is the largest size of a kind of file, in bytes.
type Limit int64

// The limits, each far above real use.
const (
	MaxSecret   Limit = 64 << 10
	MaxConfig   Limit = 1 << 20
	MaxPEM      Limit = 16 << 20
	MaxDenyList Limit = 16 << 20
)

// String returns the limit in KiB or MiB.
func (l Limit) String() string {
	if l >= 1<<20 {
		return fmt.Sprintf("%d MiB", l>>20)
	}
	return fmt.Sprintf("%d KiB", l>>10)
}

// Bytes returns a file's content as it is. Its error wraps the system's.
func Bytes(path string, limit Limit) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, readError(path, err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, readError(path, err)
	}
	if Limit(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %s; check that it is the right file", path, limit)
	}
	return data, nil
}

func readError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot read %s: %w for user ID %d; check its owner, group and mode", path, err, os.Geteuid())
	}
	return fmt.Errorf("cannot read %s: %w", path, err)
}

// Text returns a file's content after Decode.
func Text(path string, limit Limit) ([]byte, error) {
	data, err := Bytes(path, limit)
	return Decode(data), err
}

// Secret returns the token or password in a file, without the white space around it.
func Secret(path string) (string, error) {
	data, err := Text(path, MaxSecret)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(string(data))
	if secret == "" {
		return "", fmt.Errorf("%s is empty; write the secret into it", path)
	}
	return secret, nil
}

// Decode returns text as UTF-8 with "\n" line endings. It drops the byte-order
// marks that joining files leaves, and the end-of-file mark that DOS tools append.
func Decode(data []byte) []byte {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // bad UTF-16 becomes U+FFFD, not an error
	plain := strings.NewReplacer("\ufeff", "", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
	return []byte(strings.TrimSuffix(plain.Replace(string(data)), "\x1a"))
}

const maxNesting = 1000

// CheckNesting refuses HCL or JSON whose brackets nest so deeply that a
// recursive parser would spend long on it or overflow its stack. It does not
// know strings from syntax; the limit is far enough out for that not to matter.
func CheckNesting(text []byte) error {
	depth := 0
	for _, c := range text {
		switch c {
		case '{', '[', '(':
			if depth++; depth > maxNesting {
				return fmt.Errorf("brackets nest deeper than the limit of %d; check that it is the right file", maxNesting)
			}
		case '}', ']', ')':
			depth = max(depth-1, 0)
		}
	}
	return nil
}
