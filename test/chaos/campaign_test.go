//go:build chaos

package chaos_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// fullCampaign is the number of faults in which every kind comes up at least twice.
const fullCampaign = 300

var (
	seedFlag   = flag.Uint64("seed", 0, "the seed of the campaign, or 0 for a new one")
	faultsFlag = flag.Int("faults", fullCampaign, "how many faults to inject in all")
	shardsFlag = flag.Int("shards", 2, "how many clusters share the faults, side by side")
	kindsFlag  = flag.String("kinds", "", "the kinds of fault, with commas between them, or nothing for all")
)

func TestMain(m *testing.M) { rig.RunIsolated(m, "TestTheEarlierReleaseBuilds") }

func TestTheEarlierReleaseBuilds(t *testing.T) {
	rig.SecondRelease.Program(t, "healthcert", "--version").Exits(t, 0, "healthcert")
}

func TestCampaign(t *testing.T) {
	t.Parallel()
	if *faultsFlag < 1 || *shardsFlag < 1 {
		t.Fatal("-faults and -shards must be at least 1")
	}
	seed, deck := *seedFlag, fullDeck()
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
			t.Error("Consul left over 1% of the polls unanswered, so this run proves too little; " +
				"try fewer SHARDS or a quieter machine")
		}
	})

	for shard := range min(*shardsFlag, len(cards)) {
		t.Run(fmt.Sprint("shard-", shard), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, totals)
			defer c.stop()
			c.start(everyLayout())
			for i := shard; i < len(cards); i += *shardsFlag {
				if found := c.play(cards[i]); len(found) > 0 {
					t.Errorf("fault %d, %s, broke a promise. To repeat: %s\n%s",
						cards[i].number, cards[i].kind.name, again, c.explain(found))
				}
			}
		})
	}
}
