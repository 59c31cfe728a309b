// Package readfile reads the files that operators bring: bounded in size, and as
// plain UTF-8 however an editor saved them. It imports only the standard library.
package readfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"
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
	var pathErr *fs.PathError
	if errors.As(err, &pathErr) {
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

// Decode turns UTF-16 into UTF-8 and every line ending into "\n". It drops
// byte-order marks, also those that joining files left in the middle, and the
// end-of-file mark that DOS tools append.
func Decode(data []byte) []byte {
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(units)))
	}
	for _, swap := range [][2]string{{"\ufeff", ""}, {"\r\r\n", "\n"}, {"\r\n", "\n"}, {"\r", "\n"}} {
		if bytes.Contains(data, []byte(swap[0])) {
			data = bytes.ReplaceAll(data, []byte(swap[0]), []byte(swap[1]))
		}
	}
	return bytes.TrimSuffix(data, []byte("\x1a"))
}

// utf16Order recognises UTF-16 by its byte-order mark, or by the zero half of a
// first character that is ASCII. It returns nil for anything else.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
