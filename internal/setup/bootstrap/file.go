package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/renew"
)

// A change is a file as it should be.
type change struct {
	path string
	file atomicfile.File
}

func public(path string, data []byte) change {
	return change{path, atomicfile.Public(filepath.Base(path), data)}
}

func paths(changes []change) (paths []string) {
	for _, c := range changes {
		paths = append(paths, c.path)
	}
	return paths
}

func (c change) isSecret() bool { return c.file.Mode&0o004 == 0 }

func (c change) hasContent() bool {
	old, err := os.ReadFile(c.path)
	return err == nil && bytes.Equal(old, c.file.Data)
}

// isDone leaves a public file's mode to the operator, but not a secret one's.
func (c change) isDone() bool {
	info, err := os.Stat(c.path)
	if err != nil || !c.hasContent() {
		return false
	}
	return !c.isSecret() || info.Mode().Perm() == c.file.Mode && (c.file.Group == group.None || groupOf(info) == c.file.Group)
}

func (c change) write() error {
	if err := atomicfile.MkdirAll(filepath.Dir(c.path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Dir(c.path), c.file)
}

func groupOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Gid)
	}
	return group.None
}

// writable reports whether files can be made in dir, or dir itself if it is missing.
func writable(dir string) error {
	err := unix.Access(dir, unix.W_OK|unix.X_OK)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return writable(parent)
	}
	return err
}

// A report makes each change and says so, or in a dry run only says so.
type report struct {
	out     io.Writer
	dryRun  bool
	removed []string
}

func (r *report) line(done, planned, what string) {
	if r.dryRun {
		done = planned
	}
	fmt.Fprintf(r.out, "%-13s %s\n", done, what)
}

func (r *report) unchanged(what string) { r.line("unchanged", "unchanged", what) }

func (r *report) write(c change) error {
	if c.isDone() {
		r.unchanged(c.path)
		return nil
	}
	if !r.dryRun {
		if err := c.write(); err != nil {
			return err
		}
	}
	r.line("wrote", "would write", c.path)
	if r.dryRun {
		for line := range strings.Lines(string(c.file.Data)) {
			if indent, _, isToken := strings.Cut(line, `"token":`); isToken {
				line = indent + `"token": "(hidden)",` + "\n"
			}
			fmt.Fprint(r.out, "    | ", line)
		}
	}
	return nil
}

func (r *report) remove(paths []string) error {
	for _, path := range paths {
		_, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if !r.dryRun {
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
		r.removed = append(r.removed, path)
		r.line("removed", "would remove", path)
	}
	return nil
}

func (r *report) issued(s renew.Status, changed bool) {
	if what := s.URI + " in " + s.Dir; changed {
		r.line("issued", "would issue", what)
	} else {
		r.unchanged(what)
	}
}

func (r *report) steps(heading string, steps []string) {
	fmt.Fprintf(r.out, "\n%s\n", heading)
	for i, step := range steps {
		fmt.Fprintf(r.out, "  %d. %s\n", i+1, step)
	}
}

// saveRecord writes the record, and prints nothing about it.
func (r *report) saveRecord(stateDir string, rec record.Record) error {
	data, err := rec.Encode()
	c := public(record.Path(stateDir), data)
	if err != nil || r.dryRun || c.isDone() {
		return err
	}
	return c.write()
}
