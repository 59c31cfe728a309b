//go:build chaos

package chaos_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A kind is one kind of fault. Its inject causes the fault on the chosen node, and then fixes it.
type kind struct {
	name   string
	copies copies
	choose chooser
	inject func(*cluster, *node)
}

// copies is how many cards of a kind the deck has. The slower a kind is, the fewer it gets.
type copies int

const (
	rare   copies = 1
	usual  copies = 2
	common copies = 4
)

func allKinds() []kind {
	kinds := []kind{
		{"kill-gate", common, anyNode, killUnit(gateUnit)},
		{"kill-renewer", common, anyNode, killUnit(renewerUnit)},
		{"kill-heartbeat", common, anyNode, killUnit(heartbeatUnit)},
		{"restart-gate", common, anyNode, restartUnit(gateUnit)},
		{"restart-renewer", common, anyNode, restartUnit(renewerUnit)},
		{"restart-heartbeat", common, anyNode, restartUnit(heartbeatUnit)},
		{"freeze-renewer", usual, anyNode, freezeRenewer},
		{"freeze-heartbeat", usual, anyNode, freezeHeartbeat},
		{"aim-gate-at-frozen-neighbour", usual, anyNode, aimGateAtFrozenNeighbour},

		{"delete-token", rare, anyNode, deleteToken},
		{"freeze-agent-delete-token", rare, anyNode, freezeAgentDeleteToken},
		{"rotate-token-kill-agent", usual, anyNode, rotateTokenKillAgent},
		{"rotate-token-stop-heartbeat-kill-agent", usual, anyNode, rotateTokenStopHeartbeatKillAgent},

		{"up-again", common, anyNode, upAgain},
		{"down-up", common, anyNode, downAndUp},
		{"remove-package", common, anyNode, removePackage},
		{"upgrade", usual, nodeIn(ownConsul, behindForwarder), upgrade},

		{"kill-agent", common, anyNode, killAgent},
		{"stop-heartbeat-kill-agent", usual, anyNode, stopHeartbeatKillAgent},
		{"restart-agent", common, anyNode, restartAgent},
		{"freeze-agent", common, anyNode, freezeAgent},
		{"freeze-leader", usual, theLeader, freezeAgent},
		{"lose-quorum", usual, anyServer, loseQuorum},
		{"kill-agent-for-long", rare, anyNode, killAgentForLong},
		{"freeze-agent-for-long", rare, anyNode, freezeAgentForLong},
		{"new-agent-certificate", common, anyNode, newAgentCertificate},
		{"new-leader-certificate", common, theLeader, newAgentCertificate},
		{"new-address", usual, nodeIn(ownConsul, sharedConsul), newAddress},
		{"new-port", usual, nodeIn(ownConsul, behindNAT), newPort},
		{"new-tags", usual, anyNode, newTags},

		{"cut-off-server", usual, anyServer, cutOffServer},
		{"cut-off-leader", usual, theLeader, cutOffServer},
		{"cut-off-client", usual, anyClient, cutOffClient},
		{"cut-off-consul-agent", usual, anyNode, cutOffConsulAgent},

		{"kill-consul-agent", usual, anyNode, onConsulAgent(syscall.SIGKILL)},
		{"restart-consul-agent", usual, anyNode, onConsulAgent(syscall.SIGTERM)},
		{"freeze-consul-agent", usual, anyNode, onConsulAgent(syscall.SIGSTOP)},
		{"kill-consul-server", rare, anyNode, onConsulServer(syscall.SIGKILL)},
		{"restart-consul-server", rare, anyNode, onConsulServer(syscall.SIGTERM)},
		{"freeze-consul-server", usual, anyNode, onConsulServer(syscall.SIGSTOP)},
	}
	for _, fault := range lastingFaults() {
		kinds = append(kinds, kind{fault.name, usual, anyNode, fault.alone})
		kinds = append(kinds, pairsWith(fault)...)
	}
	return kinds
}

func fullDeck() (deck []kind) {
	for _, k := range allKinds() {
		deck = append(deck, slices.Repeat([]kind{k}, int(k.copies))...)
	}
	return deck
}

func kindNamed(t *testing.T, name string) kind {
	t.Helper()
	var names []string
	for _, k := range allKinds() {
		if k.name == name {
			return k
		}
		names = append(names, k.name)
	}
	t.Fatalf("%q is no kind of fault; choose from %s", name, strings.Join(names, ", "))
	return kind{}
}

// A card is one fault of a campaign. Its seed chooses the node and the details.
type card struct {
	number int
	kind   kind
	seed   uint64
}

// deal shuffles the deck and goes through it, as many times as it takes.
func deal(seed uint64, deck []kind, count int) (cards []card) {
	random := rand.New(rand.NewPCG(seed, 0))
	for len(cards) < count {
		for _, i := range random.Perm(len(deck)) {
			cards = append(cards, card{len(cards) + 1, deck[i], random.Uint64()})
		}
	}
	return cards[:count]
}

func TestASeedDealsTheSameCards(t *testing.T) {
	names := func(seed uint64) (dealt []string) {
		for _, c := range deal(seed, fullDeck(), fullCampaign) {
			dealt = append(dealt, c.kind.name)
		}
		return dealt
	}
	rig.Equal(t, slices.Equal(names(1), names(1)), true)
	rig.Equal(t, slices.Equal(names(1), names(2)), false)
}

func TestAFullCampaignGoesThroughTheDeckTwice(t *testing.T) {
	if size := len(fullDeck()); 2*size > fullCampaign {
		t.Errorf("the deck has %d cards, so a rare kind may come up only once in %d faults", size, fullCampaign)
	}
}
