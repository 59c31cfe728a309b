package trust

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/stall"
)

// maxEntries limits the directory entries in all sources together, so that a mistake such
// as "--from /" fails quickly.
const maxEntries = 20000

// kubeletData is the link through which the kubelet swaps a volume's content.
const kubeletData = "..data"

// systemBundles are the distributions' lists of roots for TLS. Only the first found is read.
var systemBundles = []string{
	"etc/ssl/certs/ca-certificates.crt",                // Debian, Ubuntu, Alpine, distroless
	"etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", // Red Hat, Fedora, Amazon Linux
	"etc/pki/tls/certs/ca-bundle.crt",                  // older Red Hat
	"etc/ssl/ca-bundle.pem",                            // SUSE
	"var/lib/ca-certificates/ca-bundle.pem",            // SUSE, without the link above
	"etc/ssl/cert.pem",                                 // Alpine, without ca-certificates
}

// systemDirs are read as well as the bundle. They may hold roots that no bundle has, which
// would be hidden once the output is mounted over them.
var systemDirs = []string{"etc/ssl/certs", "etc/pki/tls/certs", "var/lib/ca-certificates/pem"}

// redHatTrustList is skipped, because it also holds roots for mail and code signing, and
// distrusted ones.
const redHatTrustList = "ca-bundle.trust.crt"

type kind int

const (
	required kind = iota
	optional
	system
)

// A source is the path given to one --system, --from or --optional flag, with the files
// found there.
type source struct {
	kind  kind
	path  string
	files []file
}

type file struct {
	// name is for messages, and path is where the bytes are.
	name, path string
	// discovered is true for a file found by listing a directory. Unlike a file that the
	// user named, it may not be meant as a certificate.
	discovered bool
	// unusable is the reason not to open a discovered file: for example, it is a pipe, and
	// opening it would block.
	unusable error
}

// A listing is every file to read, or the reason why they cannot be listed.
type listing struct {
	sources []source
	err     error
}

func (l listing) paths() (paths []string) {
	for _, s := range l.sources {
		for _, f := range s.files {
			paths = append(paths, f.path)
		}
	}
	return paths
}

type lister struct {
	out, generation fs.FileInfo // nil until they exist
	entries         int
}

func (j Job) list() listing {
	var all listing
	var l lister
	l.out, _ = stall.Stat(j.Out)
	l.generation, _ = stall.Stat(filepath.Join(j.Out, atomicdir.Current))
	add := func(k kind, path string, list func(*source) error) {
		s := source{kind: k, path: path}
		all.err = cmp.Or(all.err, list(&s))
		all.sources = append(all.sources, s)
	}
	if j.System != "" {
		add(system, j.System, l.listSystem)
	}
	for _, path := range j.From {
		add(required, path, l.listPath)
	}
	for _, path := range j.Optional {
		add(optional, path, l.listPath)
	}
	return all
}

func (l *lister) listSystem(s *source) error {
	const advice = "so a root could never be removed again; write to another directory, and mount it there only in the containers that use it"
	var seen []fs.FileInfo
	for _, name := range systemBundles {
		path := filepath.Join(s.path, name)
		info, err := stall.Stat(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
			continue
		} else if l.inOutput(path) {
			return fmt.Errorf("--system would read the output itself at %s, %s", path, advice)
		}
		s.files, seen = append(s.files, file{name: path, path: path}), append(seen, info)
		break
	}
	for _, name := range systemDirs {
		dir := filepath.Join(s.path, name)
		info, err := stall.Stat(dir)
		if err != nil || containsFile(seen, info) {
			continue
		} else if os.SameFile(info, l.out) {
			return fmt.Errorf("--system would read the output itself at %s, %s", dir, advice)
		}
		seen = append(seen, info)
		entries, err := l.readDir(dir)
		if err != nil {
			s.files = append(s.files, file{name: dir, path: dir, discovered: true, unusable: err})
		}
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if f, info := inspect(path, path); (info == nil || !info.IsDir()) && !containsFile(seen, info) && entry.Name() != redHatTrustList {
				s.files = append(s.files, f)
			}
		}
	}
	return nil
}

func (l *lister) listPath(s *source) error {
	info, err := stall.Stat(s.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.kind == optional:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s does not exist; check the path, or give it with --optional", s.path)
	case err != nil:
		return err
	case l.inOutput(s.path):
		return fmt.Errorf("%s is part of the output, so a root could never be removed again; keep sources and --out apart", s.path)
	case info.IsDir():
		return l.walk(s, s.path, s.path, []fs.FileInfo{info})
	}
	s.files = append(s.files, file{name: s.path, path: s.path})
	return nil
}

// walk adds the files under dir to s, following symlinks. It skips any directory in
// ancestors, so that a symlink loop ends.
func (l *lister) walk(s *source, name, dir string, ancestors []fs.FileInfo) error {
	entries, err := l.readDir(dir)
	if err != nil {
		return err
	}
	// The kubelet updates a volume's visible links only after it swaps "..data", so read
	// the files through "..data" to get one consistent version.
	version, err := filepath.EvalSymlinks(filepath.Join(dir, kubeletData))
	if err == nil {
		if err := l.walk(s, name, version, ancestors); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if target, _ := os.Readlink(path); version != "" && strings.HasPrefix(target, kubeletData+"/") {
			continue
		}
		switch f, info := inspect(filepath.Join(name, entry.Name()), path); {
		case strings.HasPrefix(entry.Name(), ".."), strings.HasPrefix(entry.Name(), "._"): // internal files of the kubelet and macOS
		case info == nil || !info.IsDir():
			s.files = append(s.files, f)
		case strings.HasPrefix(entry.Name(), "."), entry.Name() == "lost+found", os.SameFile(info, l.out), containsFile(ancestors, info):
		default:
			if err := l.walk(s, f.name, path, append(ancestors, info)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *lister) readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := stall.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; user ID %d must be able to list it", err, os.Geteuid())
	}
	if l.entries += len(entries); l.entries > maxEntries {
		return nil, fmt.Errorf("at %s the sources pass the limit of %d files; check that it is the right directory", dir, maxEntries)
	}
	return entries, nil
}

var errNotRegular = errors.New("is not a regular file")

func inspect(name, path string) (file, fs.FileInfo) {
	f := file{name: name, path: path, discovered: true}
	info, err := stall.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		f.unusable = fmt.Errorf("%s is a link to nothing; restore its target or remove it", name)
	} else if err == nil && !info.Mode().IsRegular() {
		f.unusable = fmt.Errorf("%s %w", name, errNotRegular)
	}
	return f, info
}

// inOutput reports whether path is the output directory or one of its files. It compares
// inodes and not names, because the output may be mounted twice.
func (l *lister) inOutput(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	info, _ := stall.Stat(resolved)
	parent, _ := stall.Stat(filepath.Dir(resolved))
	return os.SameFile(info, l.out) || os.SameFile(info, l.generation) || os.SameFile(parent, l.generation)
}

func containsFile(list []fs.FileInfo, info fs.FileInfo) bool {
	return slices.ContainsFunc(list, func(other fs.FileInfo) bool { return os.SameFile(info, other) })
}
