package renewer

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/term"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
)

// This file tells a timer or cron, which keeps running "renew --once", from a person or a script that runs it once.

const (
	// keptPasses is enough to remember cron's period across a few runs in between.
	keptPasses = 8
	// leastPassPatience allows for three runs of the packaged timer.
	leastPassPatience = 10 * time.Minute
	// fewestPassesInALife is below the 15 that the manual asks for, so that a pass may be late.
	fewestPassesInALife = 10
)

// NoteOnce records a run of "renew --once", from which verify and the heartbeat know until when to expect the next.
// It does nothing if the command was typed at a terminal, or if the service is running.
// If there is no state file, it makes one only if create is true.
func NoteOnce(c *config.Config, create bool) error {
	isTyped := term.IsTerminal(int(os.Stdin.Fd()))
	if _, err := os.Stat(filepath.Join(c.StateDir, StateFile)); isTyped || (err != nil && !create) {
		return nil
	}
	state, err := ReadState(c.StateDir)
	if isServiceRunning := !state.LastActive.IsZero(); err != nil || isServiceRunning {
		return err
	}
	state = state.afterPass(time.Now().UTC().Truncate(time.Second), shortestTTL(c))
	var w stateWriter
	defer w.close()
	errs := []error{w.write(c.StateDir, state)}
	for _, id := range c.Identities {
		errs = append(errs, identitydir.Dir{Path: id.Dir, Group: id.Group}.ExpectPassBy(state.NextPassBy))
	}
	return errors.Join(errs...)
}

// afterPass returns the state after a pass. The next is expected within twice the longest recent gap.
func (s State) afterPass(now time.Time, ttl time.Duration) State {
	next := State{Once: true, Passes: append(s.Passes[max(0, len(s.Passes)+1-keptPasses):], now)}
	if serviceRanLast := s.Found && !s.Once; serviceRanLast {
		return next // one pass does not show that anything has taken the service's place
	}
	longestAllowed := ttl / fewestPassesInALife
	var period time.Duration
	for i, pass := range next.Passes[1:] {
		// A longer gap is no schedule that keeps the identity valid. The node may have been off.
		if gap := pass.Sub(next.Passes[i]); gap <= longestAllowed {
			period = max(period, gap)
		}
	}
	next.NextPassBy = now.Add(max(leastPassPatience, min(2*period, longestAllowed)))
	return next
}

// IsScheduled reports whether a timer or cron keeps running "renew --once".
func (s State) IsScheduled(now time.Time) bool { return now.Before(s.NextPassBy) }

// shortestTTL returns the life of the identity that needs the most frequent passes.
func shortestTTL(c *config.Config) time.Duration {
	shortest := config.DefaultTTL
	for i, id := range c.Identities {
		if i == 0 || id.Profile.TTL < shortest {
			shortest = id.Profile.TTL
		}
	}
	return shortest
}
