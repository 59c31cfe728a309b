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

// A sourceKind says which flag gave a source.
type sourceKind int

const (
	required sourceKind = iota // --from
	optional                   // --optional
	system                     // --system
)

// A source is the path given to one --system, --from or --optional flag, with the files
// found there.
type source struct {
	kind  sourceKind
	path  string
	files []file
	// err says why the source could not be listed in full.
	err error
}

// emptyError returns the error for a source that must hold a certificate and has none.
func (s source) emptyError() error {
	if s.kind == system {
		return fmt.Errorf("--system found no roots in /%s or /%s; "+
			"run this in the application's own image, install ca-certificates there, or leave --system out",
			strings.Join(systemBundles, ", /"), strings.Join(systemDirs, ", /"))
	}
	return fmt.Errorf("%s %w; check the path, or give it with --optional if it may be empty", s.path, errNoCertificate)
}

// A file is one file of a source.
type file struct {
	// name is for messages, and path is where the bytes are.
	name, path string
	// discovered is true for a file found by listing a directory. Unlike a file that the
	// user named, it may not be meant as a certificate.
	discovered bool
	// unusable is the reason not to open a discovered file: for example, it is a pipe, and
	// opening it would block.
	unusable error
	// isPipe is true for a pipe that the user named.
	isPipe bool
}

// A listing is every source, in the order of the job's flags.
type listing []source

// paths returns the files to open, which leaves out those on a hung mount.
func (l listing) paths() []string {
	var paths []string
	for _, s := range l {
		for _, f := range s.files {
			if !errors.Is(f.unusable, stall.ErrNoAnswer) {
				paths = append(paths, f.path)
			}
		}
	}
	return paths
}

// A lister makes one listing. It calls package stall and not os, so that a source
// on a hung mount cannot keep Watch from following the other sources.
type lister struct {
	output outputDir
	// entries counts the directory entries seen so far.
	entries int
}

var errReadsOutput = errors.New("so a root could never be removed again")

// list finds the files of each source. earlier is the last listing of the same job, or nil.
func (j Job) list(earlier listing) listing {
	var all listing
	l := lister{output: statOutput(j.Out)}
	add := func(kind sourceKind, path string, list func(*source) error) {
		s := source{kind: kind, path: path}
		s.err = list(&s)
		mayHideFiles := s.err != nil && !meansNoCertificate(s.err) && !errors.Is(s.err, errReadsOutput)
		if mayHideFiles && earlier != nil {
			sameSource := earlier[len(all)]
			s.addUnlisted(sameSource.files)
		}
		all = append(all, s)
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

// addUnlisted adds the files of an earlier listing that this one failed to reach.
// Reading each then shows whether it is still there.
func (s *source) addUnlisted(earlier []file) {
	listed := map[string]bool{}
	for _, f := range s.files {
		listed[f.name] = true
	}
	for _, f := range earlier {
		if listed[f.name] {
			continue
		}
		if errors.Is(s.err, stall.ErrNoAnswer) {
			f.unusable = s.err // reading each file on a hung mount would cost a wait of its own
		} else {
			f = file{name: f.name, path: f.name, discovered: f.discovered}
		}
		s.files = append(s.files, f)
	}
}

// listPath lists a --from or --optional source.
func (l *lister) listPath(s *source) error {
	info, err := stall.Stat(s.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && s.kind == optional:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s %w; check the path, or give it with --optional", s.path, errMissing)
	case err != nil:
		return err
	case l.output.contains(s.path):
		return fmt.Errorf("%s is part of the output, %w; keep sources and --out apart", s.path, errReadsOutput)
	case info.IsDir():
		return l.walk(s, s.path, s.path, []fs.FileInfo{info})
	}
	s.files = append(s.files, file{name: s.path, path: s.path, isPipe: info.Mode().Type() == fs.ModeNamedPipe})
	return nil
}

// walk adds the files under dir to s, following symlinks. name is what messages call dir.
// It skips any directory in ancestors, so that a symlink loop ends.
// It goes on past a directory that it cannot list, and returns the first error.
func (l *lister) walk(s *source, name, dir string, ancestors []fs.FileInfo) (firstErr error) {
	entries, err := l.readDir(dir)
	if err != nil {
		return err
	}
	// The kubelet updates a volume's visible links only after it swaps "..data", so read
	// the files through "..data" to get one consistent version.
	version, err := filepath.EvalSymlinks(filepath.Join(dir, kubeletData))
	if err == nil {
		firstErr = l.walk(s, name, version, ancestors)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target, _ := os.Readlink(path)
		isInVersion := version != "" && strings.HasPrefix(target, kubeletData+"/")
		if isInVersion || isInternal(entry.Name()) {
			continue
		}
		f, info := inspect(filepath.Join(name, entry.Name()), path)
		if info == nil || !info.IsDir() {
			s.files = append(s.files, f)
			continue
		}
		isHidden := strings.HasPrefix(entry.Name(), ".") || entry.Name() == "lost+found"
		if isHidden || l.output.contains(path) || containsFile(ancestors, info) {
			continue
		}
		firstErr = cmp.Or(firstErr, l.walk(s, f.name, path, append(ancestors, info)))
	}
	return firstErr
}

// isInternal reports whether a name is a private file of the kubelet or of macOS, or a generation
// in another job's output. An old generation still has the roots that were removed.
func isInternal(name string) bool {
	return strings.HasPrefix(name, "..") || strings.HasPrefix(name, "._") || atomicdir.IsGeneration(name)
}

func (l *lister) readDir(dir string) ([]fs.DirEntry, error) {
	if err := l.checkLimit(dir); err != nil {
		return nil, err
	}
	entries, err := stall.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; user ID %d must be able to list it", err, os.Geteuid())
	}
	l.entries += len(entries)
	return entries, l.checkLimit(dir)
}

func (l *lister) checkLimit(dir string) error {
	if l.entries > maxEntries {
		const format = "at %s the sources pass the limit of %d files; check that it is the right directory"
		return fmt.Errorf(format, dir, maxEntries)
	}
	return nil
}

var (
	errMissing    = errors.New("does not exist")
	errDangling   = errors.New("is a link to nothing")
	errNotRegular = errors.New("is not a regular file")
)

// inspect describes a directory entry. The FileInfo is nil if the entry cannot be reached.
func inspect(name, path string) (file, fs.FileInfo) {
	f := file{name: name, path: path, discovered: true}
	info, err := stall.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		f.unusable = fmt.Errorf("%s %w; restore its target or remove it", name, errDangling)
	} else if err == nil && !info.Mode().IsRegular() {
		f.unusable = fmt.Errorf("%s %w", name, errNotRegular)
	}
	return f, info
}

// An outputDir recognises the output among the sources. It compares
// inodes and not names, because the output may be mounted twice.
type outputDir struct {
	top, generation fs.FileInfo // nil until they exist
}

func statOutput(out string) outputDir {
	var o outputDir
	o.top, _ = stall.Stat(out)
	o.generation, _ = stall.Stat(filepath.Join(out, atomicdir.Current))
	return o
}

// contains reports whether path leads to the output directory, or into one of its generations.
func (o outputDir) contains(path string) bool {
	if o.top == nil {
		return false
	}
	info, err := stall.Stat(path)
	if err != nil {
		return false
	}
	if os.SameFile(info, o.top) {
		return true
	}
	dir, _ := filepath.EvalSymlinks(path)
	if !info.IsDir() {
		dir = filepath.Dir(dir)
		info, _ = stall.Stat(dir)
	}
	if !atomicdir.IsGeneration(filepath.Base(dir)) {
		return os.SameFile(info, o.generation) // the current generation may be mounted under another name
	}
	parent, _ := stall.Stat(filepath.Dir(dir))
	return os.SameFile(parent, o.top)
}

func containsFile(list []fs.FileInfo, info fs.FileInfo) bool {
	return slices.ContainsFunc(list, func(other fs.FileInfo) bool { return os.SameFile(info, other) })
}
