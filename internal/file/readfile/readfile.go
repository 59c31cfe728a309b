// Package readfile reads the files that operators bring: bounded in size and time,
// and as plain UTF-8 however an editor saved them.
package readfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/healthcert/healthcert/internal/file/stall"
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

// Bytes returns a file's content as it is. Its error wraps the system's, or stall.ErrNoAnswer.
func Bytes(path string, limit Limit) ([]byte, error) {
	data, err := read(path, limit)
	if err != nil {
		return nil, readError(path, limit, err)
	}
	return data, nil
}

var errTooLarge = errors.New("too large")

func read(path string, limit Limit) ([]byte, error) {
	info, err := stall.Stat(path)
	switch {
	case errors.Is(err, stall.ErrNoAnswer):
		return nil, explainHang(err, false)
	case err != nil:
		return nil, err
	case info.Mode().IsRegular() && Limit(info.Size()) > limit:
		return nil, errTooLarge
	}
	isPipe, patience := !info.Mode().IsRegular() && !info.IsDir(), stall.Patience
	readAll := func() ([]byte, error) { return readUpTo(path, limit, info.Size()) }
	if expected := expectedPipes.Load(); isPipe && expected.covers(path) {
		return expected.await(readAll)
	} else if isPipe {
		patience = pipePatience
	}
	// The key holds the file's number, so that a file which takes the place of a hung one is read at once.
	key := "read " + path
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		key = fmt.Sprintln(key, stat.Dev, stat.Ino)
	}
	data, err := stall.Call(key, patience, readAll)
	if errors.Is(err, stall.ErrNoAnswer) {
		err = explainHang(err, isPipe)
	}
	return data, err
}

func explainHang(err error, isPipe bool) error {
	if isPipe {
		return fmt.Errorf("it is a pipe or a device, and gave %w; put a regular file there", err)
	}
	return fmt.Errorf("its filesystem gave %w; check the mount", withoutPath(err))
}

func readUpTo(path string, limit Limit, expectedSize int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readOpened(f, limit, expectedSize)
}

func readOpened(f *os.File, limit Limit, expectedSize int64) ([]byte, error) {
	data := bytes.NewBuffer(make([]byte, 0, min(expectedSize, int64(limit))+bytes.MinRead))
	_, err := data.ReadFrom(io.LimitReader(f, int64(limit)+1))
	if Limit(data.Len()) > limit {
		return nil, errTooLarge
	}
	return data.Bytes(), err
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func readError(path string, limit Limit, err error) error {
	if errors.Is(err, errTooLarge) {
		return fmt.Errorf("%s is over the limit of %s; check that it is the right file", path, limit)
	}
	if err = withoutPath(err); errors.Is(err, fs.ErrPermission) {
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
