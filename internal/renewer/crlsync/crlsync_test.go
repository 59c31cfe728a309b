package crlsync_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
	"github.com/healthcert/healthcert/test/rig"
)

// A source is a web server whose answer the test chooses, for the faults that a real CA does not have.
type source struct {
	*httptest.Server
	handler atomic.Pointer[http.HandlerFunc]
}

func newSource(t *testing.T) *source {
	s := &source{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.handler.Load())(w, r) }))
	t.Cleanup(s.Close)
	s.answer(http.NotFound)
	return s
}

func (s *source) answer(handler http.HandlerFunc) { s.handler.Store(&handler) }

func (s *source) publish(data []byte) { s.answer(serve(data)) }

func serve(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }
}

// A node has a state directory, and a delegate from ca.
type node struct {
	dir          string
	ca, delegate rig.Cert
	extra        string
}

func newNode(t testing.TB) *node {
	ca := rig.NewCA(t)
	return &node{dir: rig.Dir(t), ca: ca, delegate: ca.Delegate(t, "node-1")}
}

// mirror returns the Mirror of a new process with the given sources.
func (n *node) mirror(t testing.TB, sources ...string) *crlsync.Mirror {
	t.Helper()
	c, err := config.Parse(filepath.Join(n.dir, "healthcert.hcl"), fmt.Appendf(nil, `
node = "node-1"
state_dir = "."
agent { ca_file = %q }
issuer "local" {
  cert_file = %q
  key_file = %q
}
revocation {
  crl = ["%s"]
  interval = "1s"
  %s
}`, n.ca.CertFile, n.delegate.CertFile, n.delegate.KeyFile, strings.Join(sources, `", "`), n.extra))
	rig.Must(t, err)
	return crlsync.New(c, slog.New(slog.DiscardHandler))
}

// fetch fetches as "renew --once" does, and returns the warnings.
func (n *node) fetch(t testing.TB, sources ...string) string {
	t.Helper()
	m := n.mirror(t, sources...)
	m.FetchAll(t.Context())
	m.Tidy(t.Context())
	return strings.Join(m.Warnings(), "\n")
}

// refuses says of each delegate whether a gate that starts now would refuse it.
func (n *node) refuses(t testing.TB, delegates ...rig.Cert) string {
	t.Helper()
	set, _ := revocation.ReadStore(filepath.Join(n.dir, revocation.StoreDir))
	var refused []bool
	for _, d := range delegates {
		refused = append(refused, set.HasRevoked(d.Leaf().SerialNumber, n.ca.Leaf()))
	}
	return fmt.Sprint(refused)
}

func TestABadSourceChangesNothing(t *testing.T) {
	t.Parallel()
	n, s := newNode(t), newSource(t)
	stolen, innocent := n.ca.Delegate(t, "lb-1"), n.ca.Delegate(t, "lb-2")
	stored := n.ca.CRL(t, 5, stolen)
	s.publish(stored)
	rig.Equal(t, n.fetch(t, s.URL), "")

	// Each bad answer leaves out the one, and most of them list the other.
	newer := n.ca.CRL(t, 6, innocent)
	forger := rig.NewCA(t, func(c *x509.Certificate) { c.Subject = n.ca.Leaf().Subject })
	var sent atomic.Int64
	for want, answer := range map[string]http.HandlerFunc{
		"not signed by a known CA":   serve(forger.CRL(t, 6, innocent)),
		"number 4 of":                serve(n.ca.CRL(t, 4)),
		"older than CRL number 5":    serve(n.ca.SignCRL(t, &x509.RevocationList{Number: big.NewInt(5), ThisUpdate: time.Now().Add(-time.Hour), NextUpdate: time.Now()})),
		"cut off or damaged":         serve(newer[:len(newer)-1]),
		"holds no CRL":               serve(nil),
		"answered 404":               http.NotFound,
		"EOF":                        func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"stopped after 10 redirects": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/", http.StatusFound) },
		"cut off: unexpected EOF": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "9999")
			serve(newer)(w, r)
		},
		"over the limit of 16 MiB": func(w http.ResponseWriter, _ *http.Request) {
			for chunk := append(slices.Clone(newer), bytes.Repeat([]byte("\n"), 1<<20)...); sent.Add(1) <= 100; {
				if _, err := w.Write(chunk); err != nil {
					return
				}
			}
		},
	} {
		s.answer(answer)
		rig.Contains(t, n.fetch(t, s.URL), want, "what is stored stays in force")
		rig.Equal(t, n.refuses(t, stolen, innocent), "[true false]")
	}
	if sent.Load() > 50 {
		t.Errorf("%d MiB of a 100 MiB answer were read", sent.Load())
	}

	s.publish(newer)
	rig.Equal(t, n.fetch(t, s.URL), "")
	rig.Equal(t, n.refuses(t, stolen, innocent), "[true true]")
	s.Close()
	rig.Contains(t, n.fetch(t, s.URL), "connection refused")
	rig.Equal(t, n.refuses(t, stolen, innocent), "[true true]")
}

func TestAnExpiredCRLIsObeyedWithAWarning(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	stolen, ago := n.ca.Delegate(t, "lb-1"), time.Now().Add(-48*time.Hour).Truncate(time.Second)
	file := rig.Write(t, filepath.Join(n.dir, "fleet.crl"), n.ca.CRL(t, 1))
	rig.Equal(t, n.fetch(t, file), "")
	rig.Write(t, file, n.ca.SignCRL(t, &x509.RevocationList{
		Number: big.NewInt(2), ThisUpdate: ago, NextUpdate: ago,
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: stolen.Leaf().SerialNumber, RevocationTime: ago}},
	}))
	rig.Contains(t, n.fetch(t, file), "is stale")
	rig.Equal(t, n.refuses(t, stolen), "[true]")

	page := func() string {
		var p metrics.Page
		n.mirror(t, file).WriteMetrics(&p)
		return strings.ReplaceAll(p.String(), fmt.Sprintf("{source=%q}", file), "")
	}
	rig.Contains(t, page(), "healthcert_crl_source_up 1\n", "healthcert_crl_number 2\n")
	rig.Lacks(t, page(), "last_success_timestamp_seconds 0\n", "next_update_timestamp_seconds 0\n")
	rig.Must(t, os.Remove(file))
	n.fetch(t, file)
	rig.Contains(t, page(), "healthcert_crl_source_up 0\n", "healthcert_crl_number 2\n")
	rig.Lacks(t, page(), "last_success_timestamp_seconds 0\n")
}

func asPEM(lists ...[]byte) (text []byte) {
	for _, der := range lists {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: der})...)
	}
	return text
}

func TestEntriesAddUp(t *testing.T) {
	t.Parallel()
	n, old, moved := newNode(t), newSource(t), newSource(t)
	var stolen []rig.Cert
	next := func() rig.Cert {
		stolen = append(stolen, n.ca.Delegate(t, "lb-1"))
		return stolen[len(stolen)-1]
	}
	obeys := func(s *source, data []byte, wantWarning string) {
		t.Helper()
		s.publish(data)
		warning := n.fetch(t, s.URL)
		rig.Contains(t, warning, wantWarning)
		rig.Equal(t, warning == "", wantWarning == "")
		rig.Lacks(t, n.refuses(t, stolen...), "false")
	}
	obeys(old, n.ca.CRL(t, 3, next()), "")
	obeys(old, n.ca.CRL(t, 3, next()), "") // from a second administrator
	obeys(old, n.ca.DeltaCRL(t, 4, 3), "only a delta")
	obeys(old, asPEM(n.ca.CRL(t, 3), n.ca.DeltaCRL(t, 5, 3, next())), "")
	obeys(old, n.ca.DeltaCRL(t, 7, 6), "it has a delta to CRL number 6, and this node has only CRL number 3")
	obeys(old, asPEM(n.ca.CRL(t, 9, next()), n.ca.CRL(t, 8, next())), "") // two partitions
	obeys(old, n.ca.CRL(t, 1, next()), "older than CRL number 9")
	obeys(moved, n.ca.CRL(t, 1, next()), "")
	rig.Equal(t, n.refuses(t, n.delegate), "[false]")
}

func TestASignerStaysKnown(t *testing.T) {
	t.Parallel()
	n, s := newNode(t), newSource(t)
	vault, stolen := n.ca.StepDelegate(t), n.ca.Delegate(t, "lb-1")
	s.publish(asPEM(vault.CRL(t, 1), n.ca.CRL(t, 1, stolen)))
	rig.Contains(t, n.fetch(t, s.URL), "put its certificate in signer_file")
	rig.Equal(t, n.refuses(t, stolen), "[true]")

	n.extra = fmt.Sprintf("signer_file = %q", vault.CertFile)
	rig.Equal(t, n.fetch(t, s.URL), "")
	n.extra = ""
	s.publish(vault.CRL(t, 2))
	rig.Equal(t, n.fetch(t, s.URL), "")
}

func TestASourceThatCanGiveNoRevocationHasAFault(t *testing.T) {
	t.Parallel()
	n, s, full := newNode(t), newSource(t), newSource(t)
	fault := func(sources ...string) string { return n.mirror(t, sources...).FetchAll(t.Context())[0].Fault }
	rig.Contains(t, n.mirror(t, s.URL).Statuses()[0].Fault, "not been fetched")
	rig.Contains(t, fault(s.URL), "never given a usable CRL", "404")

	s.publish(n.ca.DeltaCRL(t, 2, 1))
	rig.Contains(t, fault(s.URL), "only a delta")
	full.publish(n.ca.CRL(t, 1))
	rig.Equal(t, fault(s.URL, full.URL), "")
	full.answer(http.NotFound)
	rig.Equal(t, fault(full.URL), "")

	retired := n.ca
	n.ca = rig.NewCA(t)
	full.publish(retired.CRL(t, 2))
	rig.Contains(t, fault(full.URL), "a CA that the gate still trusts")
	full.publish(asPEM(retired.CRL(t, 2), n.ca.CRL(t, 1)))
	rig.Equal(t, fault(full.URL), "")
	rig.Equal(t, n.mirror(t, full.URL).Statuses()[0].Number.Int64(), 1)
	full.publish(retired.CRL(t, 2))
	rig.Contains(t, fault(full.URL), "a CA that the gate still trusts")
	full.publish(n.ca.CRL(t, 1))

	// A directory in the file's place stands for a disk that takes no more.
	path := filepath.Join(n.dir, revocation.StoreDir, string(revocation.KeyIDOf(n.ca.Leaf()))+".revoked")
	rig.Must(t, errors.Join(os.Remove(path), os.Mkdir(path, 0o755)))
	rig.Contains(t, fault(full.URL), "cannot be stored")
	full.answer(http.NotFound)
	rig.Contains(t, fault(full.URL), "cannot be stored")
	rig.Must(t, os.Remove(path))
	full.publish(n.ca.CRL(t, 1))
	rig.Equal(t, fault(full.URL), "")
}

func TestNoSourceChoosesWhatALossLifts(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(path string) error{
		"deleted":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 100) },
	} {
		t.Run(name, func(t *testing.T) {
			n, s := newNode(t), newSource(t)
			dropped, stolen := n.ca.Delegate(t, "lb-1"), n.ca.Delegate(t, "lb-2")
			older, newest := n.ca.CRL(t, 1, dropped), n.ca.CRL(t, 2, stolen)
			running := n.mirror(t, s.URL)
			for _, list := range [][]byte{older, newest} {
				s.publish(list)
				running.FetchAll(t.Context())
			}
			path := running.Store().Signers()[0].Path

			// A renewer that runs has every entry in memory, and needs no source.
			s.answer(http.NotFound)
			rig.Must(t, lose(path))
			running.FetchAll(t.Context())
			rig.Equal(t, n.refuses(t, dropped, stolen), "[true true]")

			rig.Must(t, lose(path))
			if name == "deleted" {
				rig.Contains(t, n.fetch(t, s.URL), "the file with its entries is gone")
			}
			for _, list := range [][]byte{n.ca.DeltaCRL(t, 3, 2), older} {
				s.publish(list)
				rig.Contains(t, n.fetch(t, s.URL), "do not reach this node", "only its newest full CRL")
			}
			s.publish(newest)
			rig.Equal(t, n.fetch(t, s.URL), "")
			rig.Equal(t, n.refuses(t, stolen), "[true]")
		})
	}
}

func TestForgetWaitsUntilNoSourceListsTheSerial(t *testing.T) {
	t.Parallel()
	n, s := newNode(t), newSource(t)
	held, stolen := n.ca.Delegate(t, "lb-1"), n.ca.Delegate(t, "lb-2")
	serials := []revocation.Serial{revocation.SerialOf(held.Leaf())}
	listing := n.ca.CRL(t, 1, held, stolen)
	s.publish(listing)
	m := n.mirror(t, s.URL)
	m.FetchAll(t.Context())
	_, err := m.Forget(t.Context(), serials)
	rig.Fails(t, err, "still lists")
	rig.Equal(t, n.refuses(t, held, stolen), "[true true]")

	s.answer(http.NotFound)
	found, err := n.mirror(t, s.URL).Forget(t.Context(), serials)
	rig.Must(t, err)
	rig.Equal(t, fmt.Sprint(found), fmt.Sprint(serials))
	rig.Equal(t, n.refuses(t, held, stolen), "[false true]")

	// The running renewer has obeyed these very bytes before, and must do so again.
	s.publish(listing)
	m.FetchAll(t.Context())
	rig.Equal(t, n.refuses(t, held, stolen), "[true true]")
}

func TestASilentSourceDelaysNoOther(t *testing.T) {
	t.Parallel()
	n, silent, live := newNode(t), newSource(t), newSource(t)
	var asked atomic.Int64
	silent.answer(func(_ http.ResponseWriter, r *http.Request) { asked.Add(1); <-r.Context().Done() })
	var changes atomic.Int64
	m, stopped := n.mirror(t, silent.URL, live.URL), make(chan struct{})
	go func() { m.Run(t.Context(), func() { changes.Add(1) }); close(stopped) }()
	t.Cleanup(func() { <-stopped })

	stolen := n.ca.Delegate(t, "lb-1")
	for i, list := range [][]byte{n.ca.CRL(t, 1, n.delegate), n.ca.CRL(t, 2, n.delegate, stolen)} {
		live.publish(list)
		rig.Eventually(t, "the new CRL is stored", func() error {
			if changes.Load() <= int64(i) {
				return os.ErrNotExist
			}
			return nil
		})
	}
	rig.Equal(t, n.refuses(t, stolen), "[true]")
	rig.Equal(t, asked.Load(), 1)

	path := m.Store().Signers()[0].Path
	whole := rig.Read(t, path)
	rig.Write(t, path, whole[:100])
	rig.Eventually(t, "a damaged file is repaired", func() error {
		if rig.Read(t, path) != whole {
			return os.ErrInvalid
		}
		return nil
	})
}
