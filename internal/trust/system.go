package trust

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"

	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// systemBundles are the distributions' lists of roots for TLS. Only the first found is read.
var systemBundles = []string{
	"etc/ssl/certs/ca-certificates.crt",                // Debian, Ubuntu, Alpine, distroless
	"etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Red Hat, Fedora, Amazon Linux
	"etc/pki/tls/certs/ca-bundle.crt",                  // older Red Hat
	"etc/ssl/ca-bundle.pem",                            // SUSE
	"var/lib/ca-certificates/ca-bundle.pem",            // SUSE, without the link above
	"etc/ssl/cert.pem",                                 // Alpine, without ca-certificates
}

// systemDirs are read as well as the bundle. Under a hashed name they may hold a root that no
// bundle has, which would be hidden once the output is mounted over them.
var systemDirs = []string{"etc/ssl/certs", "etc/pki/tls/certs", "var/lib/ca-certificates/pem"}

// redHatTrustList is skipped, because it also holds roots for mail and code signing, and
// distrusted ones.
const redHatTrustList = "ca-bundle.trust.crt"

// hashedNamePattern matches the names under which OpenSSL searches a directory.
var hashedNamePattern = regexp.MustCompile(`^[0-9a-f]{8}\.\d+$`)

// hashedName returns the name of the root that is number n, from 0, of those with one subject hash.
func hashedName(hash uint32, n int) string { return fmt.Sprintf("%08x.%d", hash, n) }

// listSystem lists the first of systemBundles that exists, and the files in systemDirs.
func (l *lister) listSystem(s *source) error {
	readsOutput := func(path string) error {
		return fmt.Errorf("--system would read the output itself at %s, %w; "+
			"write to another directory, and mount it there only in the containers that use it", path, errReadsOutput)
	}
	var seen []fs.FileInfo
	for _, name := range systemBundles {
		path := filepath.Join(s.path, name)
		info, err := stall.Stat(path)
		isEmpty := err == nil && info.Size() == 0
		if isEmpty || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil && l.output.contains(path) {
			return readsOutput(path)
		}
		s.files = append(s.files, file{name: path, path: path})
		seen = append(seen, info)
		break
	}
	for _, name := range systemDirs {
		dir := filepath.Join(s.path, name)
		info, err := stall.Stat(dir)
		if err != nil || containsFile(seen, info) {
			continue
		}
		if l.output.contains(dir) {
			return readsOutput(dir)
		}
		seen = append(seen, info)
		s.files = append(s.files, l.listSystemDir(dir, seen)...)
	}
	return nil
}

// listSystemDir returns the files of one directory, apart from those in seen.
func (l *lister) listSystemDir(dir string, seen []fs.FileInfo) (files []file) {
	entries, err := l.readDir(dir)
	if err != nil {
		return []file{{name: dir, path: dir, discovered: true, unusable: err}}
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		f, info := inspect(path, path)
		isDir := info != nil && info.IsDir()
		if !isDir && !containsFile(seen, info) && entry.Name() != redHatTrustList {
			files = append(files, f)
		}
	}
	return files
}

// isHashedNameOf reports whether OpenSSL would come to this file in its search for a root, and find
// the root in it. OpenSSL tries HASH.0, HASH.1 and so on until one is missing, and reads only PEM.
func (f file) isHashedNameOf(r root, b pemfile.Block) bool {
	dir, name := filepath.Split(f.path)
	isDER := b.Line == 0
	if isDER || !hashedNamePattern.MatchString(name) {
		return false
	}
	for n := 0; hashedName(r.hash, n) != name; n++ {
		if _, err := stall.Stat(filepath.Join(dir, hashedName(r.hash, n))); err != nil {
			return false
		}
	}
	return true
}

// An unlinkedCert is a certificate in a system directory, in a file where OpenSSL would not find it.
type unlinkedCert struct{ file, name, der string }

// warnOfUnlinked names each file with an unlinkedCert, unless another file makes that certificate trusted.
func (s *set) warnOfUnlinked() {
	lastFile := ""
	for _, u := range s.unlinked {
		if _, isTrusted := s.roots[u.der]; isTrusted || u.file == lastFile {
			continue
		}
		lastFile = u.file
		s.warnf("%s: %s is not in the system's bundle and has no hashed link, so it is left out; "+
			"to trust what this file holds, give it with --from", u.file, u.name)
	}
}
