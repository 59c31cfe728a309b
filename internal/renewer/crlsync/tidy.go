package crlsync

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
)

// Tidy drops the copies and status files of sources that the config no longer names, and
// tells the heartbeat which CRLs the node has. A failure is only a warning.
func (m *Mirror) Tidy(ctx context.Context) {
	var errs []error
	if len(m.obsolete()) > 0 {
		errs = append(errs, m.locked(ctx, func() (err error) {
			for _, c := range m.obsolete() {
				err = errors.Join(err, os.Remove(c.Path))
			}
			return err
		}))
	}
	for _, path := range m.orphanedStatusFiles() {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	var numbers []string
	for _, s := range m.Statuses() {
		if s.Number != nil {
			numbers = append(numbers, s.Number.String())
		}
	}
	for _, id := range m.config.Identities {
		errs = append(errs, identitydir.Dir{Path: id.Dir}.SetCRLNumber(strings.Join(numbers, ",")))
	}
	if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot tidy the stored CRLs", "error", err)
	}
}

// orphanedStatusFiles returns those of sources that the config no longer names. They deny nothing, so they can go at once.
func (m *Mirror) orphanedStatusFiles() (paths []string) {
	dir := filepath.Join(m.config.StateDir, crl.DirName) // CRLDir is empty once the revocation block is gone
	entries, _ := stall.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if filepath.Ext(name) == ".json" && !slices.ContainsFunc(m.config.Revocation.Sources, func(s config.CRLSource) bool { return isFrom(s, name) }) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// obsolete returns the copies that can go. One from a source that the config no longer names stays until every
// source has answered, and none with an older CRL of the same CA. So moving a CRL to a new URL un-revokes nothing.
func (m *Mirror) obsolete() crl.Set {
	var current, former crl.Set
	for _, c := range m.Copies() {
		if slices.ContainsFunc(m.config.Revocation.Sources, func(s config.CRLSource) bool { return isFrom(s, c.Path) }) {
			current = append(current, c)
		} else {
			former = append(former, c)
		}
	}
	if len(former) == 0 || slices.ContainsFunc(m.Statuses(), func(s Status) bool { return !s.IsUp() }) {
		return nil
	}
	return slices.DeleteFunc(former, func(old *crl.Copy) bool {
		return slices.ContainsFunc(current, func(c *crl.Copy) bool { return c.SignedBy(old.Signer) && c.Compare(old.Edition) < 0 })
	})
}
