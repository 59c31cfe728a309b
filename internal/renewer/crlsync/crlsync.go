// Package crlsync fetches the CRLs that a config names, and keeps the copies that the gate reads.
//
// There is one copy for each source and signing key. Only a newer CRL under that key replaces it,
// so a source that is forged, outdated or out of reach changes nothing about who is refused.
package crlsync

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/filelock"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A Mirror is one config's stored CRLs. It is safe for concurrent use, and other processes may use the same directory.
type Mirror struct {
	config *config.Config
	log    *slog.Logger

	mu     sync.Mutex
	files  watch.Files
	copies crl.Set
}

// New returns the config's Mirror. It reads nothing yet.
func New(c *config.Config, log *slog.Logger) *Mirror { return &Mirror{config: c, log: log} }

// Copies returns the stored CRLs as they are now. It has none if the config has no revocation block.
func (m *Mirror) Copies() crl.Set {
	if m.config.CRLDir == "" {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	paths, _ := crl.Paths(m.config.CRLDir) // Reload reports the same
	// The gate reports a damaged copy, and the next fetch replaces it.
	_, _ = m.files.Follow(func() (err error) {
		m.copies, err = m.copies.Reload(m.config.CRLDir)
		return err
	}, paths...)
	return m.copies
}

// Lists reports whether a serial is on a stored CRL from issuer.
func (m *Mirror) Lists(serial *big.Int, issuer *x509.Certificate) bool {
	return m.Copies().Lists(serial, issuer)
}

// FetchAll fetches every source once, side by side. A failure must not stop renewal, so it only
// goes into Warnings. unknownSigner is true if a CRL was from an unknown CA, which a first identity may make known.
func (m *Mirror) FetchAll(ctx context.Context) (unknownSigner bool) {
	var unknown atomic.Bool
	var fetches sync.WaitGroup
	for _, source := range m.config.Revocation.Sources {
		fetches.Go(func() {
			_, err := m.fetch(ctx, source)
			unknown.CompareAndSwap(false, errors.Is(err, crl.ErrUnknownSigner))
		})
	}
	fetches.Wait()
	return unknown.Load()
}

// Run fetches each source at the config's interval until ctx ends. A slow source delays
// no other. It calls changed, which must not block, whenever it has stored a new CRL.
func (m *Mirror) Run(ctx context.Context, changed func()) {
	m.Tidy(ctx)
	var loops sync.WaitGroup
	for _, source := range m.config.Revocation.Sources {
		loops.Go(func() { m.follow(ctx, source, changed) })
	}
	loops.Wait()
}

func (m *Mirror) follow(ctx context.Context, source config.CRLSource, changed func()) {
	tick := time.NewTicker(m.config.Revocation.Interval)
	defer tick.Stop()
	for wasWell := true; ; {
		if stored, _ := m.fetch(ctx, source); stored { // the source's status has the error
			changed()
		}
		m.Tidy(ctx)
		warning := m.status(source).Warning()
		if isWell := warning == ""; isWell != wasWell && ctx.Err() == nil {
			if wasWell = isWell; isWell {
				m.log.Info("the CRL is up to date again", "source", source)
			} else {
				m.log.Warn(warning)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

// fetch fetches one source, stores what is newer, and records how that went.
func (m *Mirror) fetch(ctx context.Context, source config.CRLSource) (stored bool, err error) {
	var lists [][]byte
	data, err := fetch(ctx, m.config, source)
	if err == nil {
		lists, err = crl.Split(data)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return false, err // a shutdown does not count as a failure
	}
	lockErr := m.locked(ctx, func() error {
		for _, der := range lists {
			isNew, failure := m.store(source, der)
			stored, err = stored || isNew, errors.Join(err, failure)
		}
		return m.recordFetch(source, err)
	})
	if lockErr != nil && ctx.Err() == nil {
		m.log.Error("cannot keep CRLs", "source", source, "error", lockErr)
	}
	return stored, err
}

// locked calls change while no other fetch, in this process or another, is changing the directory.
func (m *Mirror) locked(ctx context.Context, change func() error) error {
	if err := atomicfile.MkdirAll(m.config.CRLDir, 0o755); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	lock, err := filelock.File(ctx, filepath.Join(m.config.CRLDir, "lock"))
	if err != nil {
		return err
	}
	defer lock.Unlock()
	return change()
}

// store makes one CRL the source's copy for its signer, if it is newer than the copy that is there.
func (m *Mirror) store(source config.CRLSource, der []byte) (isNew bool, err error) {
	own, digest := m.copiesFrom(source), sha256.Sum256(der)
	if i := slices.IndexFunc(own, func(c *crl.Copy) bool { return c.Digest == digest }); i >= 0 {
		return false, writeCopy(own[i].Path, der, own[i].Signer) // which mends a damaged file
	}
	signers, signerErr := knownSigners(m.config)
	list, err := crl.Verify(der, signers)
	if errors.Is(err, crl.ErrUnknownSigner) {
		return false, errors.Join(fmt.Errorf("%w; if that is a CA of yours, put its certificate in signer_file", err), signerErr)
	} else if err != nil {
		return false, err
	}
	if i := slices.IndexFunc(own, func(c *crl.Copy) bool { return c.SignedBy(list.Signer) }); i >= 0 && list.Compare(own[i].Edition) <= 0 {
		return false, fmt.Errorf("it has CRL %s, which is not newer than the stored %s; publish the newest again, which is in %s", describe(list.Edition), describe(own[i].Edition), own[i].Path)
	}
	name := fmt.Sprintf("%s-%.8x%s", sourceID(source), sha256.Sum256(list.Signer.RawSubjectPublicKeyInfo), crl.CopySuffix)
	if err := writeCopy(filepath.Join(m.config.CRLDir, name), der, list.Signer); err != nil {
		return false, err
	}
	m.log.Info("stored a new CRL", "source", source, "signer", list.Signer.Subject.CommonName, "crl", describe(list.Edition), "entries", len(list.Entries))
	return true, nil
}

// writeCopy writes a copy's file, unless that is right already.
func writeCopy(path string, der []byte, signer *x509.Certificate) error {
	data := append(pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: der}), pemfile.EncodeCertificates(signer)...)
	if old, err := readfile.Bytes(path, readfile.Limit(len(data))); err == nil && slices.Equal(old, data) {
		return nil
	}
	return atomicfile.Write(filepath.Dir(path), atomicfile.Public(filepath.Base(path), data))
}

func describe(e crl.Edition) string {
	date := "of " + e.ThisUpdate.UTC().Format(time.RFC3339)
	if e.Number == nil {
		return date
	}
	return fmt.Sprintf("number %s %s", e.Number, date)
}

// sourceID starts the name of each of a source's files.
func sourceID(source config.CRLSource) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(source)))
}

func isFrom(source config.CRLSource, path string) bool {
	return strings.HasPrefix(filepath.Base(path), sourceID(source))
}

func (m *Mirror) copiesFrom(source config.CRLSource) crl.Set {
	return slices.DeleteFunc(slices.Clone(m.Copies()), func(c *crl.Copy) bool { return !isFrom(source, c.Path) })
}
