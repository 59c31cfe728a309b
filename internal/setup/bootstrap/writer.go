package bootstrap

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/renew"
)

// A writer writes and removes files, and prints a line for each. In a dry run it only prints.
type writer struct {
	out     io.Writer
	dryRun  bool
	removed []string
}

// printAction prints a line such as "wrote FILE", or in a dry run "would write FILE".
func (w *writer) printAction(done, planned, what string) {
	if w.dryRun {
		done = planned
	}
	fmt.Fprintf(w.out, "%-13s %s\n", done, what)
}

func (w *writer) printUnchanged(what string) { w.printAction("unchanged", "unchanged", what) }

func (w *writer) write(f plannedFile) error {
	if f.isUpToDate() {
		w.printUnchanged(f.path)
		return nil
	}
	if !w.dryRun {
		if err := f.write(); err != nil {
			return err
		}
	}
	w.printAction("wrote", "would write", f.path)
	if w.dryRun {
		for line := range strings.Lines(string(f.Data)) {
			if indent, _, isToken := strings.Cut(line, `"token":`); isToken {
				line = indent + `"token": "(hidden)",` + "\n"
			}
			fmt.Fprint(w.out, "    | ", line)
		}
	}
	return nil
}

func (w *writer) remove(paths []string) error {
	for _, path := range paths {
		_, err := os.Lstat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if !w.dryRun {
			err = os.Remove(path)
		}
		if err != nil {
			return err
		}
		w.removed = append(w.removed, path)
		w.printAction("removed", "would remove", path)
	}
	return nil
}

func (w *writer) printIssued(s renew.Status, changed bool) {
	if what := s.URI + " in " + s.Dir; changed {
		w.printAction("issued", "would issue", what)
	} else {
		w.printUnchanged(what)
	}
}

func (w *writer) printSteps(heading string, steps []string) {
	fmt.Fprintf(w.out, "\n%s\n", heading)
	for i, step := range steps {
		fmt.Fprintf(w.out, "  %d. %s\n", i+1, step)
	}
}

// saveRecord writes the record, and prints nothing about it.
func (w *writer) saveRecord(stateDir string, rec record.Record) error {
	data, err := rec.Encode()
	f := publicFile(record.Path(stateDir), data)
	if err != nil || w.dryRun || f.isUpToDate() {
		return err
	}
	return f.write()
}
