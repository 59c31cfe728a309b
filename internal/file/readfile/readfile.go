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

// Bytes returns a file's content as it is. It waits no longer than stall.Patience, and refuses
// a pipe, except as ExpectPipes describes. Its error wraps the system's, or stall.ErrNoAnswer.
func Bytes(path string, limit Limit) (data []byte, err error) {
	if isExpected(path) {
		data, err = awaitExpected(func() ([]byte, error) { return readAll(path, limit) })
	} else {
		data, err = readUnlessPipe(path, limit)
	}
	if err != nil {
		return nil, readError(path, limit, err)
	}
	return data, nil
}

var (
	errTooLarge = errors.New("too large")
	errPipe     = errors.New("it is a pipe; put a regular file there")
)

// readUnlessPipe checks the file's type before it opens the file, since opening a pipe waits for a writer.
func readUnlessPipe(path string, limit Limit) ([]byte, error) {
	info, err := stall.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() == fs.ModeNamedPipe {
		return nil, errPipe
	}
	// The key holds the file's number, so that a file which takes the place of a hung one is read at once.
	stat, _ := info.Sys().(*syscall.Stat_t) // every Unix has it
	key := fmt.Sprintln("read", path, stat.Dev, stat.Ino)
	return stall.Call(key, stall.Patience, func() ([]byte, error) { return readAll(path, limit) })
}

func readAll(path string, limit Limit) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readOpened(f, limit)
}

func readOpened(f *os.File, limit Limit) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Mode().IsRegular() && Limit(info.Size()) > limit {
		return nil, errTooLarge
	}
	// The size is only a hint: a pipe or a device has none, and a file may grow.
	data := bytes.NewBuffer(make([]byte, 0, min(info.Size(), int64(limit))+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(f, int64(limit)+1))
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
	err = withoutPath(err)
	switch {
	case errors.Is(err, errTooLarge):
		return fmt.Errorf("%s is over the limit of %s; check that it is the right file", path, limit)
	case errors.Is(err, stall.ErrNoAnswer):
		return fmt.Errorf("cannot read %s: its filesystem gave %w; check the mount", path, err)
	case errors.Is(err, fs.ErrPermission):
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

// Decode returns text as UTF-8 with "\n" line endings. It also drops
// the byte-order marks that are left inside a text when files are joined.
func Decode(data []byte) []byte {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // bad UTF-16 becomes U+FFFD, not an error
	plain := strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n")
	return []byte(plain.Replace(string(data)))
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
			depth++
			if depth > maxNesting {
				return fmt.Errorf("brackets nest deeper than the limit of %d; check that it is the right file",
					maxNesting)
			}
		case '}', ']', ')':
			depth = max(depth-1, 0)
		}
	}
	return nil
}
