package revocation_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/big"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

var histories = flag.Uint64("histories", 3, "how many random histories to play")

// An entry is a serial that a CA has listed.
type entry struct {
	signer *x509.Certificate
	serial string
}

// A history is a node with a real gate, and a model of what that must refuse.
type history struct {
	*testing.T
	random *rand.Rand
	node   *rig.Node
	// signers are the agent CA, and then two load balancers' delegates.
	signers     []rig.Cert
	signersFile string
	identities  []rig.Cert

	// published holds the entries in each source's file, and sources are the files that the config names.
	published map[string][]entry
	sources   []string
	// The node has certainly stored the entries in must. It has had the chance to store those in may.
	must, may map[entry]bool

	// mu guards refused, which holds the index of each identity that the gate has been seen to refuse.
	mu      sync.Mutex
	refused map[int]bool
}

func TestRandomHistoriesNeverLiftARevocation(t *testing.T) {
	t.Parallel()
	for seed := range *histories {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			newHistory(t, seed).play()
		})
	}
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), node: rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{})),
		published: map[string][]entry{}, must: map[entry]bool{}, may: map[entry]bool{}, refused: map[int]bool{},
	}
	ca := h.node.Nomad.CA
	h.signers = []rig.Cert{ca, ca.Delegate(t, "lb-1"), ca.Delegate(t, "lb-2")}
	h.signersFile = rig.Write(t, h.file("signers.pem"), pemfile.EncodeCertificates(h.signers[1].Leaf(), h.signers[2].Leaf()))
	for range 4 {
		h.newIdentity()
	}
	h.bootstrap()
	h.node.StartGate(t)
	return h
}

func (h *history) file(name string) string { return filepath.Join(h.node.Dir, name) }

func pick[T any](h *history, items ...T) T { return items[h.random.IntN(len(items))] }

// newIdentity sometimes gives a short serial, which the two delegates and the CA then have in common.
func (h *history) newIdentity() {
	lb := 1 + h.random.IntN(2)
	shortSerial := pick(h, nil, nil, big.NewInt(1+h.random.Int64N(3)))
	name := rig.Name(h, fmt.Sprint("lb-", lb), policy.Health)
	h.identities = append(h.identities,
		h.signers[lb].Identity(h, name, func(c *x509.Certificate) { c.SerialNumber = shortSerial }))
}

// play takes every kind of step twice, in a random order, and publishes something before each.
func (h *history) play() {
	steps := map[string]func(){
		"fetch":             h.fetch,
		"fetch again":       h.fetch,
		"crash":             h.crash,
		"run the service":   h.runService,
		"change the source": h.bootstrap,
		"drop the block":    h.dropBlock,
		"purge":             h.purge,
		"restart the gate":  h.restartGate,
		"forget":            h.forget,
	}
	names := slices.Repeat(slices.Sorted(maps.Keys(steps)), 2)
	h.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	defer h.watch()()
	for _, name := range names {
		h.mu.Lock()
		h.newIdentity()
		h.mu.Unlock()
		h.Log(h.publish("a.crl"), "; ", h.publish("b.crl"), "; ", name)
		steps[name]()
		h.node.Gate.Signal(h, syscall.SIGHUP)
		rig.Eventually(h, "the gate agrees with the model", h.agrees)
	}
	if len(h.must) == 0 {
		h.Error("nothing was revoked, so this history shows nothing")
	}
}

// publish puts a random kind of CRL in a source's file. It lists what the signer has issued, and what it has not.
func (h *history) publish(name string) (kind string) {
	signer, number := pick(h, h.signers...), 1+h.random.Int64N(5) // so numbers repeat, and go back
	listed := []rig.Cert{pick(h, h.identities...), pick(h, h.identities...)}[:h.random.IntN(3)]
	if h.random.IntN(25) == 0 {
		listed = append(listed, pick(h, h.signers...))
	}
	var entries []entry
	for _, cert := range listed {
		entries = append(entries, entry{signer.Leaf(), serialOf(cert.Leaf())})
	}
	var data []byte
	switch kind = pick(h, "full", "full", "delta", "partitioned", "forged", "cut off", "unknown extension"); kind {
	case "full":
		data = signer.CRL(h, number, listed...)
	case "delta":
		data = signer.DeltaCRL(h, number+1, number, listed...)
	case "partitioned":
		half := len(listed) / 2
		for _, der := range [][]byte{signer.CRL(h, number+1, listed[:half]...), signer.CRL(h, number, listed[half:]...)} {
			data = append(data, pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: der})...)
		}
	case "forged":
		forger := rig.NewCA(h, func(c *x509.Certificate) { c.Subject = signer.Leaf().Subject })
		data, entries = forger.CRL(h, 99, listed...), nil
	case "cut off":
		data, entries = signer.CRL(h, 99, listed...)[:100], nil
	case "unknown extension":
		list, err := x509.ParseRevocationList(signer.CRL(h, 99, listed...))
		rig.Must(h, err)
		list.ExtraExtensions = []pkix.Extension{{Id: []int{1, 2, 3}, Critical: true}}
		data, entries = signer.SignCRL(h, list), nil
	}
	h.published[rig.Write(h, h.file(name), data)] = entries
	return kind
}

// offered returns the entries that a fetch would find now.
func (h *history) offered() (entries []entry) {
	for _, source := range h.sources {
		entries = append(entries, h.published[source]...)
	}
	return entries
}

func (h *history) offerTo(sets ...map[entry]bool) {
	for _, e := range h.offered() {
		for _, set := range sets {
			set[e] = true
		}
	}
}

func (h *history) fetch() {
	h.node.Healthcert(h, "renew", "--once").Must(h)
	h.offerTo(h.must, h.may)
}

// crash kills a fetch at about the time when it writes.
func (h *history) crash() {
	renewer := h.node.Healthcert(h, "renew", "--once").Start(h)
	time.Sleep(time.Duration(h.random.IntN(60)) * time.Millisecond)
	renewer.Kill()
	h.offerTo(h.may)
}

func (h *history) runService() {
	renewer := h.node.Healthcert(h, "renew").Start(h)
	h.offerTo(h.must, h.may)
	renewer.Await(h, "the gate obeys what the service has fetched", h.agrees)
	renewer.Kill()
	h.fetch() // for the entries that make no difference to any identity so far
}

func (h *history) bootstrap() {
	a, b := h.file("a.crl"), h.file("b.crl")
	h.sources = pick(h, []string{a}, []string{b}, []string{a, b})
	flags := []string{
		"--node-ca", "--checker", "blackbox", "--allow", "health=lb-1", "--allow", "health=lb-2", "--crl-signer", h.signersFile,
	}
	for _, source := range h.sources {
		flags = append(flags, "--crl", source)
	}
	h.node.Bootstrap(h, flags...).Must(h)
	h.offerTo(h.may)
}

// dropBlock leaves the node with no source through a fetch and a restart.
func (h *history) dropBlock() {
	block := regexp.MustCompile(`(?s)revocation \{.*?\n\}`)
	rig.Write(h, h.node.Config, block.ReplaceAllString(rig.Read(h, h.node.Config), ""))
	h.sources = nil
	h.fetch()
	h.restartGate()
	rig.Must(h, h.agrees())
	h.bootstrap()
}

func (h *history) purge() {
	h.node.Healthcert(h, "down", "--purge").Must(h)
	h.bootstrap()
	h.restartGate()
}

func (h *history) restartGate() {
	h.node.Gate.Kill()
	h.node.StartGate(h)
}

func (h *history) forget() {
	h.fetch()
	h.publish("a.crl")
	h.publish("b.crl")
	var stored []string // in an order that depends on the seed alone
	for _, cert := range slices.Concat(h.signers, h.identities) {
		serial := serialOf(cert.Leaf())
		if slices.ContainsFunc(h.signers, func(s rig.Cert) bool { return h.must[entry{s.Leaf(), serial}] }) {
			stored = append(stored, serial)
		}
	}
	if len(stored) == 0 {
		h.node.Healthcert(h, "revoke", "--forget", "01").Exits(h, 1)
		return
	}
	serial := pick(h, stored...)
	forget := h.node.Healthcert(h, "revoke", "--forget", serial)
	if slices.ContainsFunc(h.offered(), func(e entry) bool { return e.serial == serial }) {
		forget.Exits(h, 1, "still lists")
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	forget.Exits(h, 0, "forgot")
	for _, signer := range h.signers {
		delete(h.must, entry{signer.Leaf(), serial})
		delete(h.may, entry{signer.Leaf(), serial})
	}
	maps.DeleteFunc(h.refused, func(i int, _ bool) bool {
		return slices.ContainsFunc(h.identities[i].Chain, func(c *x509.Certificate) bool { return serialOf(c) == serial })
	})
	h.restartGate() // so that it has certainly seen the change
}

// isRevokedIn is the rule, written without the product's code.
func (h *history) isRevokedIn(set map[entry]bool, identity rig.Cert) bool {
	leaf, ca := identity.Leaf(), h.signers[0].Leaf()
	delegate := h.signers[slices.IndexFunc(h.signers, func(s rig.Cert) bool { return s.Leaf().Equal(identity.Chain[1]) })].Leaf()
	isLong := !leaf.SerialNumber.IsUint64()
	return set[entry{delegate, serialOf(leaf)}] || set[entry{ca, serialOf(delegate)}] || isLong && set[entry{ca, serialOf(leaf)}]
}

// ask makes one handshake, and fails the test if the gate admits what it has refused before.
func (h *history) ask(i int) (isRefused bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	client := rig.Client{Base: "https://" + h.node.GateAddress, TLS: rig.TLSConfig(h.signers[0].Pool(), h.identities[i])}
	reply, err := client.Do(http.MethodGet, policy.Health.Path(), "")
	if network.IsAlert(err) || err == nil && reply.Status == http.StatusForbidden {
		h.refused[i] = true
		return true, nil
	} else if err == nil && h.refused[i] {
		h.Errorf("identity %d is admitted again", i)
	}
	return false, err
}

func (h *history) agrees() (errs error) {
	for i, identity := range h.identities {
		isRefused, err := h.ask(i)
		if isRefused && !h.isRevokedIn(h.may, identity) {
			h.Fatalf("identity %d is refused, and no signer above it has listed it", i)
		} else if !isRefused && h.isRevokedIn(h.must, identity) {
			err = fmt.Errorf("identity %d is admitted", i)
		}
		errs = errors.Join(errs, err)
	}
	return errs
}

// watch keeps presenting the refused identities while the steps run.
func (h *history) watch() (stop func()) {
	return rig.Throughout(h, "the gate is watched", func() error {
		h.mu.Lock()
		refused := slices.Collect(maps.Keys(h.refused))
		h.mu.Unlock()
		for _, i := range refused {
			_, _ = h.ask(i) // the gate may be restarting
		}
		return nil
	})
}
