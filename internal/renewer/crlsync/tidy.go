package crlsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// Migrate moves the entries of the CRLs that format 2 stored into the store. With none, it writes nothing.
func (m *Mirror) Migrate(ctx context.Context) error {
	if !m.Store().NeedsMigration() {
		return nil
	}
	err := m.edit(ctx, func(editor *revocation.Editor) error {
		return editor.Migrate(func(path string, list *revocation.CRL) error {
			if list == nil {
				m.log.Warn("a stored CRL is damaged, and is left out", "file", path)
				return nil
			}
			id, _, _ := strings.Cut(filepath.Base(path), "-") // a copy's name starts with its sourceID
			r := m.readRecordByID(id)
			r.Newest = withNewest(r.Newest, seen(list))
			m.log.Info("migrated a stored CRL", "file", path, "crl", list.Edition)
			return writeRecord(editor, id, r)
		})
	})
	if err != nil {
		return fmt.Errorf("cannot migrate the CRLs in %s: %w", m.config.StoreDir(), err)
	}
	return nil
}

// Tidy migrates what is left to migrate, drops the records of sources that the config no longer
// names, and tells the heartbeat which CRLs the node has. A failure is only a warning. It returns Statuses.
func (m *Mirror) Tidy(ctx context.Context) []Status {
	errs := []error{m.Migrate(ctx)}
	for _, path := range m.orphanedRecords() {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	statuses := m.Statuses()
	errs = append(errs, m.publish(statuses))
	if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
		m.log.Warn("cannot tidy the stored CRLs", "error", err)
	}
	return statuses
}

// publish writes which CRLs the node has into every identity directory, where the heartbeat reads it.
func (m *Mirror) publish(statuses []Status) error {
	var numbers []string
	newest := map[revocation.KeyID]revocation.Edition{}
	for _, s := range statuses {
		if s.Number != nil {
			numbers = append(numbers, s.Number.String())
		}
		for _, c := range s.fullCRLs {
			newest[c.Signer] = c.Edition
		}
	}
	isCurrent := func(s Status) bool { return !s.isFormer && len(s.Newest) > 0 }
	isFormer := func(s Status) bool { return s.isFormer }
	if slices.ContainsFunc(statuses, isFormer) && !slices.ContainsFunc(statuses, isCurrent) {
		numbers = []string{identitydir.NoCurrentCRL}
	}
	var errs []error
	for _, id := range m.config.Identities {
		errs = append(errs, identitydir.Dir{Path: id.Dir}.NoteCRLs(strings.Join(numbers, ","), newest))
	}
	return errors.Join(errs...)
}

// orphanedRecords returns the records of sources that the config no longer names. They deny nothing.
func (m *Mirror) orphanedRecords() (paths []string) {
	dir := m.config.StoreDir()
	entries, _ := stall.ReadDir(dir)
	for _, entry := range entries {
		id, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		hasID := func(source config.CRLSource) bool { return sourceID(source) == id }
		if isRecord && !slices.ContainsFunc(m.config.Revocation.Sources, hasID) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
