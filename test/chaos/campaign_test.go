//go:build chaos

// Package chaos_test injects faults, one at a time, into a real cluster, and checks the two promises
// of the checker "consul" against Consul's DNS throughout. docs/testing.md says what counts as a violation.
package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

var (
	seedFlag   = flag.Uint64("seed", 0, "the seed of the campaign, or 0 for a new one")
	faultsFlag = flag.Int("faults", 300, "how many faults to inject in all")
	shardsFlag = flag.Int("shards", 2, "how many clusters share the faults, side by side")
	kindsFlag  = flag.String("kinds", "", "the kinds of fault, with commas between them, or nothing for all")
)

// A card is one fault of a campaign. Its seed chooses the node and the details.
type card struct {
	number int
	kind   kind
	seed   uint64
}

// deal goes through one shuffled deck after another, so that every kind comes up equally often.
func deal(seed uint64, deck []kind, count int) (cards []card) {
	random := rand.New(rand.NewPCG(seed, 0))
	for len(cards) < count {
		for _, i := range random.Perm(len(deck)) {
			cards = append(cards, card{len(cards) + 1, deck[i], random.Uint64()})
		}
	}
	return cards[:count]
}

func kindNamed(t *testing.T, name string) kind {
	t.Helper()
	var names []string
	for _, k := range allKinds() {
		if names = append(names, k.name); k.name == name {
			return k
		}
	}
	t.Fatalf("%q is no kind of fault; choose from %s", name, strings.Join(names, ", "))
	return kind{}
}

func TestCampaign(t *testing.T) {
	t.Parallel()
	if *faultsFlag < 1 || *shardsFlag < 1 {
		t.Fatal("-faults and -shards must be at least 1")
	}
	seed, deck := *seedFlag, allKinds()
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	if *kindsFlag != "" {
		deck = nil
		for name := range strings.SplitSeq(*kindsFlag, ",") {
			deck = append(deck, kindNamed(t, name))
		}
	}
	again := fmt.Sprintf("make chaos SEED=%d FAULTS=%d SHARDS=%d KINDS=%s", seed, *faultsFlag, *shardsFlag, *kindsFlag)
	t.Log(again)
	cards, totals := deal(seed, deck, *faultsFlag), newTally()
	t.Cleanup(func() {
		t.Logf("%s\n%s", again, totals)
		if totals.rulings[noAnswer] > totals.rulings[present]/100 {
			t.Error("Consul left over 1% of the polls unanswered, so this run proves too little; try fewer SHARDS or a quieter machine")
		}
	})

	for shard := range min(*shardsFlag, len(cards)) {
		t.Run(fmt.Sprint("shard-", shard), func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, totals, nil)
			defer c.stop()
			for i := shard; i < len(cards); i += *shardsFlag {
				if found := c.play(cards[i]); len(found) > 0 {
					t.Errorf("fault %d, %s, broke a promise. To repeat: %s\n%s", cards[i].number, cards[i].kind.name, again, c.explain(found))
				}
			}
		})
	}
}

// The controls show that the campaign can fail: the same faults and the same watcher find each
// promise broken by a broken heartbeat.
func TestControlsBreakEachPromise(t *testing.T) {
	t.Parallel()
	c := startCluster(t, newTally(), breakBothPromises)
	defer c.stop()
	for i, control := range []struct {
		kind   string
		breaks promise
	}{
		{"revoke-identity", doNoHarm},
		{"stop-heartbeat-kill-agent", catchTheDead},
	} {
		found := c.play(card{i + 1, kindNamed(t, control.kind), 1})
		broken := slices.IndexFunc(found, func(v violation) bool { return v.promise == control.breaks })
		if broken < 0 {
			t.Fatalf("%s did not break %q:\n%s", control.kind, control.breaks, c.explain(found))
		}
		t.Logf("as it should, %s broke %s", control.kind, found[broken])
	}
}

func TestASeedDealsTheSameCardsAndEveryKind(t *testing.T) {
	names := func(seed uint64) (dealt []string) {
		for _, c := range deal(seed, allKinds(), len(allKinds())) {
			dealt = append(dealt, c.kind.name)
		}
		return dealt
	}
	rig.Equal(t, slices.Equal(names(1), names(1)), true)
	rig.Equal(t, slices.Equal(names(1), names(2)), false)
	rig.Equal(t, len(slices.Compact(slices.Sorted(slices.Values(names(1))))), len(allKinds()))
}
