package revocation

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

// expiryGrace keeps an entry past its expiry, so that a clock that is set back does
// not bring a revoked certificate back to life.
const expiryGrace = time.Hour

// Deny lists the entries that are not yet listed, and drops those that have expired.
func Deny(ctx context.Context, path string, entries ...Entry) error {
	return editDenyList(ctx, path, entries, func(l denyLine) bool { return isExpired(l, time.Now()) })
}

// Undeny takes serials off the list.
func Undeny(ctx context.Context, path string, serials []Serial) error {
	return editDenyList(ctx, path, nil, func(l denyLine) bool { return slices.Contains(serials, l.Serial) })
}

// LiveEntries returns the entries that have an expiry after now.
func LiveEntries(path string, now time.Time) (entries []Entry, err error) {
	data, err := readDenyFile(path)
	if err != nil {
		return nil, err
	}
	err = eachDenyLine(path, data, func(l denyLine) {
		if l.Expires.After(now) {
			entries = append(entries, l.Entry)
		}
	})
	return entries, err
}

// PruneDenyList drops the entries that expired before now. With none, it writes nothing.
func PruneDenyList(ctx context.Context, path string, now time.Time) error {
	data, err := readDenyFile(path)
	if err != nil {
		return err
	}
	anyExpired := false
	err = eachDenyLine(path, data, func(l denyLine) {
		if isExpired(l, now) {
			anyExpired = true
		}
	})
	if err != nil || !anyExpired {
		return err
	}
	return editDenyList(ctx, path, nil, func(l denyLine) bool { return isExpired(l, now) })
}

func isExpired(l denyLine, now time.Time) bool {
	return !l.Expires.IsZero() && now.After(l.Expires.Add(expiryGrace))
}

// editDenyList adds entries to the list and removes the lines for which drops is true, under a lock.
func editDenyList(ctx context.Context, path string, entries []Entry, drops func(denyLine) bool) error {
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Follow links before locking, so that every path to one list leads to the same lock.
	path, err := atomicfile.Target(path)
	if err != nil {
		return err
	}
	lock, err := atomicfile.LockFile(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer lock.Unlock()
	text, err := rewriteDenyList(path, entries, drops)
	if err != nil {
		return err
	}
	if readfile.Limit(len(text)) > readfile.MaxDenyList {
		return fmt.Errorf("%s would pass the limit of %s, and the gate could not read it; nothing was denied. "+
			"Remove the lines of certificates that have expired", path, readfile.MaxDenyList)
	}
	return atomicfile.Write(filepath.Dir(path), atomicfile.Public(filepath.Base(path), text))
}

// rewriteDenyList returns the file's text without the dropped lines, and with a line for each entry that it lacks.
func rewriteDenyList(path string, entries []Entry, drops func(denyLine) bool) ([]byte, error) {
	old, err := readDenyFile(path)
	if err != nil {
		return nil, err
	}
	missing := map[Serial]bool{}
	for _, e := range entries {
		missing[e.Serial] = true
	}
	text := make([]byte, 0, len(old))
	err = eachDenyLine(path, old, func(l denyLine) {
		if !drops(l) {
			text = append(text, l.Text...)
			text = append(text, '\n')
			delete(missing, l.Serial)
		}
	})
	for _, e := range entries {
		if !missing[e.Serial] {
			continue
		}
		delete(missing, e.Serial)
		text = append(text, e.Serial...)
		if !e.Expires.IsZero() {
			text = append(text, " "+e.Expires.UTC().Format(time.RFC3339)...)
		}
		text = append(text, '\n')
	}
	return text, err
}
