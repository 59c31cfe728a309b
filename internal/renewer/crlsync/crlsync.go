package crlsync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// A Mirror keeps one config's store. It is safe for concurrent use, and other processes may use the same directory.
type Mirror struct {
	config *config.Config
	log    *slog.Logger

	// mu guards files and store. They are not a watch.Value, whose callers may share a read that began
	// earlier: a fetch must see the entries that it has just written.
	mu    sync.Mutex
	files watch.Files
	store revocation.Store

	// lastStored spares us parsing a large CRL again while nothing has changed.
	// The map never changes, and only a source's own fetch uses its value.
	lastStored map[config.CRLSource]*storedReply
}

// A storedReply describes what a source sent, after all of its entries were stored.
type storedReply struct {
	// data is the digest of what the source sent, and store is the digest of the store afterwards.
	data, store [sha256.Size]byte
	crls        []seenCRL
}

// New returns the config's Mirror. It reads nothing yet.
func New(c *config.Config, log *slog.Logger) *Mirror {
	m := &Mirror{config: c, log: log, lastStored: map[config.CRLSource]*storedReply{}}
	for _, source := range c.Revocation.Sources {
		m.lastStored[source] = new(storedReply)
	}
	return m
}

// Store returns the store as it is now. What cannot be read stays as it was last seen.
func (m *Mirror) Store() revocation.Store {
	store, _ := m.load() // the gate and verify report a fault of the store
	return store
}

// load reads the store again if its files have changed. The error says what is damaged or gone.
func (m *Mirror) load() (revocation.Store, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	dir := m.config.StoreDir()
	paths, _ := revocation.StoreFiles(dir) // Reload reports this error too
	_, err := m.files.Follow(func() (err error) {
		m.store, err = m.store.Reload(dir)
		return err
	}, paths...)
	return m.store, err
}

// FetchAll fetches every source once, concurrently, and returns the status of each.
func (m *Mirror) FetchAll(ctx context.Context) []Status {
	records := make([]record, len(m.config.Revocation.Sources))
	var fetches sync.WaitGroup
	for i, source := range m.config.Revocation.Sources {
		fetches.Go(func() { records[i], _ = m.update(ctx, source) })
	}
	fetches.Wait()
	return m.rate(records)
}

// Run fetches each source at the config's interval until ctx ends. A slow source delays
// no other. It calls changed, which must not block, whenever it has stored new entries.
func (m *Mirror) Run(ctx context.Context, changed func()) {
	m.Tidy(ctx)
	var loops sync.WaitGroup
	for i := range m.config.Revocation.Sources {
		loops.Go(func() { m.follow(ctx, i, changed) })
	}
	loops.Wait()
}

// follow runs the loop of the source with the given index.
func (m *Mirror) follow(ctx context.Context, index int, changed func()) {
	source := m.config.Revocation.Sources[index]
	tick := time.NewTicker(m.config.Revocation.Interval)
	defer tick.Stop()
	hadWarning := false
	for {
		if _, added := m.update(ctx, source); added > 0 {
			changed()
		}
		warning := m.Tidy(ctx)[index].Warning()
		switch {
		case ctx.Err() != nil: // the fetch was cut short, so there is nothing to report
		case warning != "" && !hadWarning:
			m.log.Warn(warning)
		case warning == "" && hadWarning:
			m.log.Info("the CRL is up to date again", "source", source)
		}
		hadWarning = warning != ""
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

// update fetches one source, stores its entries, and records how that went.
func (m *Mirror) update(ctx context.Context, source config.CRLSource) (r record, added int) {
	data, failure := fetch(ctx, m.config, source)
	r = m.readRecord(source)
	if errors.Is(ctx.Err(), context.Canceled) {
		return r, 0 // a shutdown does not count as a failure
	}
	err := m.edit(ctx, func(editor *revocation.Editor) error {
		m.restore(editor)
		var crls []seenCRL
		if failure == nil {
			crls, added, failure = m.storeCRLs(editor, source, data)
		}
		r = m.readRecord(source).updated(crls, failure)
		return writeRecord(editor, sourceID(source), r)
	})
	if err != nil && ctx.Err() == nil {
		m.log.Error("cannot keep CRLs", "source", source, "error", err)
		r = r.updated(nil, fmt.Errorf("%w: %w", errNotStored, err))
	}
	return r, added
}

// restore writes again each file that has been damaged or removed since this process read it.
func (m *Mirror) restore(editor *revocation.Editor) {
	store, damage := m.load()
	if damage == nil {
		return
	}
	for _, signer := range store.Signers() {
		if signer.Damage != nil {
			continue // this process never saw the file whole
		}
		if err := editor.Restore(signer); err != nil {
			m.log.Error("cannot restore revocations", "error", err)
		}
	}
}

// edit calls change while no one else, in this process or another, is changing the directory.
func (m *Mirror) edit(ctx context.Context, change func(*revocation.Editor) error) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	editor, err := revocation.Edit(ctx, m.config.StoreDir())
	if err != nil {
		return err
	}
	defer editor.Close()
	return change(editor)
}

// storeCRLs adds the entries of each usable CRL in data. An unusable CRL does not hold up the others.
func (m *Mirror) storeCRLs(
	editor *revocation.Editor, source config.CRLSource, data []byte,
) (crls []seenCRL, added int, err error) {
	digest := sha256.Sum256(data)
	last := m.lastStored[source]
	store, damage := m.load()
	if damage == nil && last.data == digest && last.store == store.Digest() {
		return last.crls, 0, nil
	}
	history := m.readRecord(source)
	err = m.eachCRL(data, nil, func(list *revocation.CRL) error {
		if !history.mayAdd(seen(list), m.Store()) {
			return fmt.Errorf("%w: the file of %q is damaged or gone, and only its newest full CRL repairs that",
				errNotStored, list.Signer.Subject.CommonName)
		}
		count, err := editor.Add(list)
		added += count
		if count > 0 {
			m.log.Info("stored new revocations", "source", source, "signer", list.Signer.Subject.CommonName,
				"crl", list.Edition, "added", count)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errNotStored, err)
		}
		crls = append(crls, seen(list))
		return nil
	})
	if err == nil {
		*last = storedReply{data: digest, store: m.Store().Digest(), crls: crls}
	}
	return crls, added, err
}

// Forget removes serials from the store, and returns those that it found. It changes nothing
// if a source still lists one, since the next fetch would bring that back.
func (m *Mirror) Forget(ctx context.Context, serials []revocation.Serial) (found []revocation.Serial, err error) {
	for _, source := range m.config.Revocation.Sources {
		if err := m.checkNotListed(ctx, source, serials); err != nil {
			return nil, err
		}
	}
	if err := m.Migrate(ctx); err != nil {
		return nil, err
	}
	if m.Store().Len() == 0 {
		return nil, nil
	}
	err = m.edit(ctx, func(editor *revocation.Editor) error {
		found, err = editor.Forget(serials)
		return err
	})
	return found, err
}

// checkNotListed returns an error if the source lists one of serials. A source that cannot be read is only a warning.
func (m *Mirror) checkNotListed(ctx context.Context, source config.CRLSource, serials []revocation.Serial) error {
	var listed []revocation.Serial
	data, err := fetch(ctx, m.config, source)
	if err == nil {
		err = m.eachCRL(data, nil, func(list *revocation.CRL) error {
			for _, serial := range list.Serials {
				if slices.Contains(serials, serial) {
					listed = append(listed, serial)
				}
			}
			return nil
		})
	}
	if len(listed) > 0 {
		return fmt.Errorf("%s still lists %s, so the next fetch would revoke it again; publish a CRL without it first. "+
			"Nothing was changed", source, listed[0])
	}
	if err != nil {
		m.log.Warn("cannot read a source; if it still lists the serial, that will be revoked again",
			"source", source, "error", err)
	}
	return nil
}
