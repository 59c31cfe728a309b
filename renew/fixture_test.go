package renew

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const week = 7 * 24 * time.Hour

// A fakeCA signs like the local issuer, but counts its calls and can be told to misbehave.
type fakeCA struct {
	mu     sync.Mutex
	signer rig.Cert
	id     string
	tweak  rig.Tweak
	err    error
	calls  []time.Time
}

func (f *fakeCA) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeCA) count() (n int) {
	f.set(func() { n = len(f.calls) })
	return n
}

func (f *fakeCA) Sign(_ context.Context, csr *x509.CertificateRequest, p policy.Profile) ([]*x509.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls = append(f.calls, now()); f.err != nil {
		return nil, f.err
	}
	template := p.Template(now())
	if template.PublicKey = csr.PublicKey; f.tweak != nil {
		f.tweak(template)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, f.signer.Leaf(), template.PublicKey, f.signer.Key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return pemfile.ChainOf(leaf, f.signer.Chain), err
}

func (f *fakeCA) Describe(policy.Profile) (d issuer.Description) {
	f.set(func() { d = issuer.Description{Name: "the test CA", Fix: "Mend it", ID: f.id} })
	return d
}

type fixture struct {
	*Renewer
	t    *testing.T
	root rig.Cert
	ca   *fakeCA
	logs rig.Buffer
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, root: rig.NewCA(t)}
	f.ca = &fakeCA{signer: f.root.Delegate(t, "node-1"), id: "first"}
	dir := t.TempDir()
	f.Renewer = &Renewer{
		Name: "consul", Profile: policy.Profile{Name: rig.Name(t, "node-1", policy.Health), TTL: week}, Issuer: f.ca,
		CAFile: f.root.CertFile, DenyFile: filepath.Join(dir, "denied"), Dir: filepath.Join(dir, "consul"),
		Log: slog.New(slog.NewTextHandler(&f.logs, nil)),
	}
	return f
}

// once calls Once, which must succeed, and must issue exactly if wantIssued is true.
func (f *fixture) once(wantIssued bool) {
	f.t.Helper()
	issued, err := f.Once(f.t.Context())
	rig.Must(f.t, err)
	rig.Equal(f.t, issued, wantIssued)
	rig.Equal(f.t, f.Status().State, Valid)
}

func (f *fixture) path(name string) string { return filepath.Join(f.Dir, name) }

// run starts the loop until the test ends.
func (f *fixture) run() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f.Run(ctx, nil) })
	f.t.Cleanup(func() { cancel(); running.Wait() })
}
