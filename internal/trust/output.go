package trust

import (
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
		f := atomicfile.Public(hashedName(r.hash, taken[r.hash]), texts[i])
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
	}
	if atomicdir.Holds(out, files) && (isJavaStoreLinked(out) || hasForeignJavaStore(out)) {
		return false, nil
	}
	if err := checkNoForeignFiles(out); err != nil {
		return false, err
	}
	dir, err := atomicdir.Lock(ctx, out, 0o755)
	if err == nil {
		defer dir.Unlock()
		err = dir.ReplaceAs(generationID(files), files)
		if err == nil {
			err = linkJavaStore(out)
		}
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		err = fmt.Errorf("%w; --out must be a directory that user ID %d can write, such as an emptyDir volume", err, os.Geteuid())
	}
	return err == nil, err
}

// generationID depends on the bundle and Java's store alone, so that the same roots give the same tree.
func generationID(files []atomicfile.File) [8]byte {
	digest := sha256.Sum256(slices.Concat(files[0].Data, files[len(files)-1].Data))
	return [8]byte(digest[:])
}

// checkNoForeignFiles returns an error if out holds a trust store that another program
// wrote. A first run would replace its bundles, and its hashed files would stay trusted
// beside the new ones.
func checkNoForeignFiles(out string) error {
	if isOurs(out) {
		return nil
	}
	entries, _ := os.ReadDir(out) // locking reports a directory that cannot be used
	for _, entry := range entries {
		name := entry.Name()
		if name == atomicdir.Current || slices.Contains(bundleNames, name) || hashedNamePattern.MatchString(name) {
			const format = `%s was not written by "healthcert trust"; give --out a directory of its own`
			return fmt.Errorf(format, filepath.Join(out, name))
		}
	}
	return nil
}

// isOurs reports whether an earlier run has written in out, however damaged the result is now.
func isOurs(out string) bool {
	generation, noGeneration := atomicdir.Resolve(out)
	return slices.ContainsFunc(bundleNames, func(name string) bool {
		_, notThere := os.Stat(filepath.Join(generation, name))
		return atomicdir.Linked(out, name) || noGeneration == nil && notThere == nil
	})
}

// foreignFileWarnings names the files of other programs from which clients take roots.
func foreignFileWarnings(out string) (warnings []string) {
	if hasForeignJavaStore(out) {
		warnings = append(warnings, foreignJavaWarning(out))
	}
	entries, _ := os.ReadDir(out) // it has just been written
	for _, entry := range entries {
		if hashedNamePattern.MatchString(entry.Name()) && !atomicdir.Linked(out, entry.Name()) {
			const format = `%s is not from "healthcert trust" and is left alone, but clients trust it; remove it`
			warnings = append(warnings, fmt.Sprintf(format, filepath.Join(out, entry.Name())))
		}
	}
	return warnings
}
