package denylist

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// grace keeps an entry past its expiry, so that a clock that is set back does
// not bring a revoked certificate back to life.
const grace = time.Hour

// Add lists the entries that are not yet listed.
func Add(ctx context.Context, path string, entries ...Entry) error {
	return edit(ctx, path, func(lines []line) []line {
		lines = withoutExpired(lines, time.Now())
		for _, e := range entries {
			text := string(e.Serial)
			if !e.Expires.IsZero() {
				text += " " + e.Expires.UTC().Format(time.RFC3339)
			}
			if !slices.ContainsFunc(lines, func(l line) bool { return l.serial == e.Serial }) {
				lines = append(lines, line{text: text, serial: e.Serial})
			}
		}
		return lines
	})
}

// Prune drops the entries that expired before now. With none, it writes nothing.
func Prune(ctx context.Context, path string, now time.Time) error {
	lines, err := readLines(path)
	if err != nil || len(withoutExpired(lines, now)) == len(lines) {
		return err
	}
	return edit(ctx, path, func(lines []line) []line { return withoutExpired(lines, now) })
}

func withoutExpired(lines []line, now time.Time) []line {
	return slices.DeleteFunc(lines, func(l line) bool { return !l.expires.IsZero() && now.After(l.expires.Add(grace)) })
}

func edit(ctx context.Context, path string, change func([]line) []line) error {
	dir := filepath.Dir(path)
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	defer lock.Close()
	lines, err := readLines(path)
	if err != nil {
		return err
	}
	var text strings.Builder
	for _, l := range change(lines) {
		text.WriteString(l.text + "\n")
	}
	return atomicfile.Write(dir, atomicfile.Public(filepath.Base(path), []byte(text.String())))
}
