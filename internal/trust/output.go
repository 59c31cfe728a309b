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
	var hashedFiles []atomicfile.File
	var texts [][]byte
	var forJava []javaEntry
	countByHash := make(map[uint32]int, len(sorted))
	for _, r := range sorted {
		text := pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCertificate, Bytes: r.der})
		texts = append(texts, text)
		f := atomicfile.Public(hashedName(r.hash, countByHash[r.hash]), text)
		countByHash[r.hash]++
		hashedFiles = append(hashedFiles, f)
		if r.forJava {
			forJava = append(forJava, javaEntry{alias: f.Name, der: r.der})
		}
	}
	bundle := slices.Concat(texts...)
	var bundles []atomicfile.File
	for _, name := range bundleNames {
		bundles = append(bundles, atomicfile.Public(name, bundle))
	}
	store, err := renderJavaStore(forJava)
	return slices.Concat(bundles, hashedFiles, []atomicfile.File{store}), err
}

// publish makes out hold exactly these roots. It writes nothing if out holds them already.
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
	err = replaceOutput(ctx, out, files)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		const format = "%w; --out must be a directory that user ID %d can write, such as an emptyDir volume"
		return false, fmt.Errorf(format, err, os.Geteuid())
	}
	return err == nil, err
}

func replaceOutput(ctx context.Context, out string, files []atomicfile.File) error {
	dir, err := atomicdir.Lock(ctx, out, 0o755)
	if err != nil {
		return err
	}
	defer dir.Unlock()
	if err := dir.ReplaceAs(generationID(files), files); err != nil {
		return err
	}
	return linkJavaStore(out)
}

// generationID depends on the bundle and Java's store alone, so that the same roots give the same tree.
func generationID(files []atomicfile.File) [8]byte {
	bundle, store := files[0], files[len(files)-1]
	digest := sha256.Sum256(slices.Concat(bundle.Data, store.Data))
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
	generation, resolveErr := atomicdir.Resolve(out)
	return slices.ContainsFunc(bundleNames, func(name string) bool {
		_, statErr := os.Stat(filepath.Join(generation, name))
		isInGeneration := resolveErr == nil && statErr == nil
		return isInGeneration || atomicdir.Linked(out, name)
	})
}

// foreignFileWarnings names the files of other programs from which clients take roots.
func foreignFileWarnings(out string) (warnings []string) {
	if hasForeignJavaStore(out) {
		warnings = append(warnings, foreignJavaWarning(out))
	}
	entries, _ := os.ReadDir(out) // out has just been written, so it can be listed
	for _, entry := range entries {
		if hashedNamePattern.MatchString(entry.Name()) && !atomicdir.Linked(out, entry.Name()) {
			const format = `%s is not from "healthcert trust" and is left alone, but clients trust it; remove it`
			warnings = append(warnings, fmt.Sprintf(format, filepath.Join(out, entry.Name())))
		}
	}
	return warnings
}
