package delegate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// The files of a delegate's directory.
const (
	CertFile = "cert.pem"
	KeyFile  = "key.pem"
)

// Files returns a delegate's files. If d has no key, that is only the certificate.
func Files(d pemfile.Pair) ([]atomicfile.File, error) {
	cert := atomicfile.Public(CertFile, pemfile.EncodeCertificates(d.Chain...))
	if d.Key == nil {
		return []atomicfile.File{cert}, nil
	}
	key, err := pemfile.EncodeKey(d.Key)
	return []atomicfile.File{atomicfile.Private(KeyFile, key, atomicfile.NoGroup), cert}, err
}

// Save writes a delegate as plain files that can be copied to its node. It fails if one of
// them exists already.
func Save(dir string, d pemfile.Pair) error {
	files, err := Files(d)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s exists already; remove it, or name another directory", path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, file := range files {
		if err := atomicfile.Write(dir, file); err != nil {
			return err
		}
	}
	return nil
}
