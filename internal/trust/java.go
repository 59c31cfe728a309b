package trust

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// Java's store is where Debian and Alpine have theirs, below /etc/ssl/certs. It is a link
// into the current generation, so that it changes in the same rename as the bundles.
const (
	javaDir    = "java"
	javaFile   = "cacerts"
	javaStore  = javaDir + "/" + javaFile
	javaTarget = "../" + atomicdir.Current + "/" + javaFile
)

type javaEntry struct {
	alias string
	der   []byte
}

// renderJavaStore returns a PKCS #12 store with no password and no checksum. So it needs no
// salt, which would change its bytes, and Java opens it whatever password it is given.
func renderJavaStore(entries []javaEntry) (atomicfile.File, error) {
	var certs []pkcs12.TrustStoreEntry
	for _, entry := range entries {
		certs = append(certs, pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: entry.der}, FriendlyName: entry.alias})
	}
	data, err := pkcs12.Passwordless.EncodeTrustStoreEntries(certs, "")
	file := atomicfile.Public(javaFile, data)
	file.Unlinked = true
	return file, err
}

func isJavaStoreLinked(out string) bool {
	target, _ := os.Readlink(filepath.Join(out, javaStore))
	return target == javaTarget
}

// hasForeignJavaStore reports whether another program's file is where the link to Java's store belongs.
func hasForeignJavaStore(out string) bool {
	if dir, err := os.Lstat(filepath.Join(out, javaDir)); err == nil && !dir.IsDir() {
		return true
	}
	_, err := os.Lstat(filepath.Join(out, javaStore))
	return err == nil && !isJavaStoreLinked(out)
}

func foreignJavaWarning(out string) string {
	return filepath.Join(out, javaStore) + ` is not from "healthcert trust" and is left alone, ` +
		"so Java does not get these roots; remove it, and run this again"
}

func linkJavaStore(out string) error {
	if hasForeignJavaStore(out) {
		return nil
	}
	if err := atomicfile.MkdirAll(filepath.Join(out, javaDir), 0o755); err != nil {
		return err
	}
	if err := os.Symlink(javaTarget, filepath.Join(out, javaStore)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.SyncDir(filepath.Join(out, javaDir))
}
