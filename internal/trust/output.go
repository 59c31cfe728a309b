package trust

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// bundleNames are Debian's and Red Hat's names for the bundle. Both files are written.
var bundleNames = []string{"ca-certificates.crt", "ca-bundle.crt"}

// render returns the output's files, the bundles first and Java's store last. Each hashed name is a
// file with one root and not a link to the bundle, because Go and GnuTLS parse
// every name in the directory.
func render(sorted []root) ([]atomicfile.File, error) {
	files, texts := make([]atomicfile.File, len(bundleNames), len(bundleNames)+len(sorted)+1), make([][]byte, len(sorted))
	var forJava []javaEntry
	taken := make(map[uint32]int, len(sorted))
	for i, r := range sorted {
		texts[i] = pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCertificate, Bytes: r.der})
		f := atomicfile.Public(fmt.Sprintf("%08x.%d", r.hash, taken[r.hash]), texts[i])
		f.Unsynced = true
		taken[r.hash]++
		files = append(files, f)
		if r.forJava {
			forJava = append(forJava, javaEntry{alias: f.Name, der: r.der})
		}
	}
	bundle := slices.Concat(texts...)
	for i, name := range bundleNames {
		files[i] = atomicfile.Public(name, bundle)
	}
	store, err := renderJavaStore(forJava)
	return append(files, store), err
}

func publish(ctx context.Context, out string, sorted []root) (changed bool, err error) {
	files, err := render(sorted)
	if err != nil {
		return false, err
	} else if isUpToDate(out, files) && (isJavaStoreLinked(out) || hasForeignJavaStore(out)) {
		return false, nil
	}
	if err := checkNoForeignFiles(out); err != nil {
		return false, err
	}
	dir, err := atomicdir.Lock(ctx, out, 0o755)
	if err == nil {
		defer dir.Unlock()
		digest := sha256.Sum256(slices.Concat(files[0].Data, files[len(files)-1].Data))
		if err = dir.ReplaceAs([8]byte(digest[:]), files); err == nil {
			err = linkJavaStore(out)
		}
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		err = fmt.Errorf("%w; --out must be a directory that user ID %d can write, such as an emptyDir volume", err, os.Geteuid())
	}
	return err == nil, err
}

// isUpToDate reports whether out already holds exactly these files' content. It reads
// every file, so that a run notices and repairs any damage to the output.
func isUpToDate(out string, files []atomicfile.File) bool {
	return !slices.ContainsFunc(files, func(f atomicfile.File) bool {
		if !f.Unlinked && !atomicdir.Linked(out, f.Name) {
			return true
		}
		data, err := os.ReadFile(filepath.Join(out, atomicdir.Current, f.Name))
		return err != nil || !bytes.Equal(data, f.Data)
	})
}

// checkNoForeignFiles returns an error if out holds a trust store that another program
// wrote. A first run would replace its bundles, and its hashed files would stay trusted
// beside the new ones.
func checkNoForeignFiles(out string) error {
	entries, _ := os.ReadDir(out) // locking reports a directory that cannot be used
	if slices.ContainsFunc(bundleNames, func(name string) bool { return atomicdir.Linked(out, name) }) {
		return nil
	}
	hashedName := regexp.MustCompile(`^[0-9a-f]{8}\.\d+$`)
	for _, entry := range entries {
		if name := entry.Name(); name == atomicdir.Current || slices.Contains(bundleNames, name) || hashedName.MatchString(name) {
			return fmt.Errorf(`%s was not written by "healthcert trust"; give --out a directory of its own`, filepath.Join(out, name))
		}
	}
	return nil
}
