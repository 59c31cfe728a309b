// Package denywriter changes the deny list. The gate only reads the list, and does not link this.
package denywriter

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/pki/denylist"
)

// grace keeps an entry past its expiry, so that a clock that is set back does
// not bring a revoked certificate back to life.
const grace = time.Hour

// Add lists the entries that are not yet listed.
func Add(ctx context.Context, path string, entries ...denylist.Entry) error {
	return edit(ctx, path, func(lines []denylist.Line) []denylist.Line {
		lines = withoutExpired(lines, time.Now())
		for _, e := range entries {
			text := string(e.Serial)
			if !e.Expires.IsZero() {
				text += " " + e.Expires.UTC().Format(time.RFC3339)
			}
			if !slices.ContainsFunc(lines, func(l denylist.Line) bool { return l.Serial == e.Serial }) {
				lines = append(lines, denylist.Line{Text: text, Serial: e.Serial})
			}
		}
		return lines
	})
}

// Prune drops the entries that expired before now. With none, it writes nothing.
func Prune(ctx context.Context, path string, now time.Time) error {
	lines, err := denylist.ReadLines(path)
	if err != nil || len(withoutExpired(lines, now)) == len(lines) {
		return err
	}
	return edit(ctx, path, func(lines []denylist.Line) []denylist.Line { return withoutExpired(lines, now) })
}

func withoutExpired(lines []denylist.Line, now time.Time) []denylist.Line {
	return slices.DeleteFunc(lines, func(l denylist.Line) bool { return !l.Expires.IsZero() && now.After(l.Expires.Add(grace)) })
}

func edit(ctx context.Context, path string, change func([]denylist.Line) []denylist.Line) error {
	dir := filepath.Dir(path)
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	defer lock.Close()
	lines, err := denylist.ReadLines(path)
	if err != nil {
		return err
	}
	var text strings.Builder
	for _, l := range change(lines) {
		text.WriteString(l.Text + "\n")
	}
	return atomicfile.Write(dir, atomicfile.Public(filepath.Base(path), []byte(text.String())))
}
