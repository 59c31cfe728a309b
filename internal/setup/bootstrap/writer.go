package bootstrap

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/renew"
)

// A writer writes and removes files, and prints a line for each. In a dry run it only prints.
type writer struct {
	out    io.Writer
	dryRun bool
	result Result
}

// printAction prints a line such as "wrote FILE", or in a dry run "would write FILE".
func (w *writer) printAction(done, planned, what string) {
	if w.result.Changed = true; w.dryRun {
		done = planned
	}
	PrintAction(w.out, done, what)
}

// PrintAction prints one line of what set-up has done, with the actions in a column.
func PrintAction(out io.Writer, action, what string) { fmt.Fprintf(out, "%-13s %s\n", action, what) }

func (w *writer) printUnchanged(what string) { PrintAction(w.out, "unchanged", what) }

func (w *writer) write(f plannedFile) error {
	if err := w.removeLeftovers(f.path); err != nil {
		return err
	}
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
	w.result.Written = append(w.result.Written, f.path)
	if w.dryRun && f.Name != NodeCAFile { // a real run would make another CA
		for line := range strings.Lines(string(f.Data)) {
			if indent, _, isToken := strings.Cut(line, `"token":`); isToken {
				line = indent + `"token": "(hidden)",` + "\n"
			}
			fmt.Fprint(w.out, "    | ", line)
		}
	}
	return nil
}

// removeLeftovers removes what a crash has left of an earlier write of path, which may hold a token.
// The node's lock keeps other writers out.
func (w *writer) removeLeftovers(path string) error {
	if w.dryRun {
		return nil
	}
	return atomicfile.RemoveLeftovers(path, 0)
}

func (w *writer) remove(paths []string) error {
	for _, path := range paths {
		if err := w.removeLeftovers(path); err != nil {
			return err
		}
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
		w.result.Removed = append(w.result.Removed, path)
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

// PrintSteps prints a numbered list under a heading.
func PrintSteps(out io.Writer, heading string, steps []string) {
	fmt.Fprintf(out, "\n%s\n", heading)
	for i, step := range steps {
		fmt.Fprintf(out, "  %d. %s\n", i+1, step)
	}
}

// SaveRecord writes a node's record, unless it is up to date.
func SaveRecord(stateDir string, rec record.Record) error {
	return new(writer).saveRecord(stateDir, rec)
}

// saveRecord writes the record, and prints nothing about it.
func (w *writer) saveRecord(stateDir string, rec record.Record) error {
	data, err := rec.Encode()
	f := publicFile(record.Path(stateDir), data)
	if err != nil || f.isUpToDate() {
		return err
	}
	if w.result.Changed = true; w.dryRun {
		return nil
	}
	return f.write()
}
