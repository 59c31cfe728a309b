package revocation

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
)

// SpreadTime is how long a CRL may take to reach every node, once one node has it.
const SpreadTime = 5 * time.Minute

// An Arrival says when a node got a full CRL.
type Arrival struct {
	// Number is the CRL's number. If it has none, its date in seconds serves to put it in order.
	Number *big.Int
	At     time.Time
}

// Arrivals are a node's latest full CRLs from one signer, oldest first. The newest alone would not
// do to show that another node is behind: if the signer publishes every minute, it is never SpreadTime old.
type Arrivals []Arrival

// With returns the arrivals after the node has been seen to have a CRL. They are at most three:
// one that has had time to spread, the next that will have, and the newest.
func (all Arrivals) With(e Edition, now time.Time) Arrivals {
	number := e.Number
	if number == nil {
		number = big.NewInt(e.ThisUpdate.Unix())
	}
	if newest := all.Newest(); newest != nil && newest.Cmp(number) == 0 {
		return all
	}
	for len(all) > 1 && all[1].hasSpread(now) {
		all = all[1:]
	}
	const kept = 2
	return append(slices.Clip(all[:min(len(all), kept)]), Arrival{number, now})
}

func (a Arrival) hasSpread(now time.Time) bool { return now.Sub(a.At) >= SpreadTime }

// Newest returns the number of the CRL that the node has now, or nil.
func (all Arrivals) Newest() *big.Int {
	if len(all) == 0 {
		return nil
	}
	return all[len(all)-1].Number
}

// Spread returns the number of the last CRL that has had time to reach every node, or nil.
func (all Arrivals) Spread(now time.Time) *big.Int {
	for _, a := range slices.Backward(all) {
		if a.hasSpread(now) {
			return a.Number
		}
	}
	return nil
}

// String returns NUMBER@UNIXTIME for each, with commas between.
func (all Arrivals) String() string {
	var parts []string
	for _, a := range all {
		parts = append(parts, fmt.Sprintf("%s@%d", a.Number, a.At.Unix()))
	}
	return strings.Join(parts, ",")
}

// ParseArrivals is the inverse of Arrivals.String. It leaves out what it cannot read.
func ParseArrivals(text string) (all Arrivals) {
	for part := range strings.SplitSeq(text, ",") {
		digits, at, _ := strings.Cut(part, "@")
		number, isNumber := new(big.Int).SetString(digits, 10)
		seconds, err := strconv.ParseInt(at, 10, 64)
		if isNumber && err == nil {
			all = append(all, Arrival{number, time.Unix(seconds, 0)})
		}
	}
	return all
}
