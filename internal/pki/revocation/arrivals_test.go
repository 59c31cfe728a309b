package revocation_test

import (
	"math/big"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func TestArrivalsShowWhatHasSpreadHoweverOftenACAPublishes(t *testing.T) {
	rig.Property(t, func(t *rapid.T) {
		now := time.Unix(1e9, 0)
		var arrivals revocation.Arrivals
		var times []time.Time // by number
		// had returns the number of the CRL that the node had some time ago, or -1.
		had := func(ago time.Duration) int64 {
			number := int64(-1)
			for i, at := range times {
				if now.Sub(at) >= ago {
					number = int64(i)
				}
			}
			return number
		}
		for range rapid.IntRange(1, 60).Draw(t, "fetches") {
			if len(times) == 0 || rapid.Bool().Draw(t, "is new") {
				times = append(times, now)
			}
			edition := revocation.Edition{Number: big.NewInt(int64(len(times) - 1))}
			arrivals = revocation.ParseArrivals(arrivals.With(edition, now).String())
			now = now.Add(time.Duration(rapid.IntRange(1, 400).Draw(t, "seconds")) * time.Second)

			spread := int64(-1)
			if number := arrivals.Spread(now); number != nil {
				spread = number.Int64()
			}
			isTooNew, isTooOld := spread > had(revocation.SpreadTime), spread < had(2*revocation.SpreadTime)
			if isTooNew || isTooOld || len(arrivals) > 3 || arrivals.Newest().Cmp(edition.Number) != 0 {
				t.Fatalf("at %d, %s says that %d has spread, of %v", now.Unix(), arrivals, spread, times)
			}
		}
	})
}

func TestACRLWithNoNumberIsOrderedByItsDate(t *testing.T) {
	now := time.Now()
	first := revocation.Arrivals{}.With(revocation.Edition{ThisUpdate: now.Add(-time.Hour)}, now)
	second := first.With(revocation.Edition{ThisUpdate: now}, now)
	rig.Equal(t, second.Newest().Cmp(first.Newest()), 1)
}
