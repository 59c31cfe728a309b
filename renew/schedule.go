package renew

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/healthcert/healthcert/issuer"
)

const (
	// minInterval keeps a chain that is about to expire from being renewed in a busy loop.
	minInterval = time.Second

	// The wait after a failure starts at firstRetry and doubles, up to a limit between the next two values.
	firstRetry      = time.Second
	minBackoffLimit = 200 * time.Millisecond
	maxBackoffLimit = 5 * time.Minute
	// triesPerLifetime sets that limit, as a fraction of the certificate's lifetime.
	triesPerLifetime = 20
	// maxDoublings keeps the wait from overflowing.
	maxDoublings = 20
	// maxRetryAfter limits the wait that a CA may ask for.
	maxRetryAfter = time.Hour
)

// dueAt returns a point 40 to 60% of the way from receipt to expiry. The point
// comes from the certificate's bytes, so every process finds the same one and
// no two nodes share it.
func dueAt(received, expires time.Time, certificate []byte) time.Time {
	const windowStart, windowWidth = 0.4, 0.2
	digest := sha256.Sum256(certificate)
	fraction := windowStart + windowWidth*float64(binary.BigEndian.Uint32(digest[:]))/math.MaxUint32
	wait := time.Duration(fraction * float64(expires.Sub(received)))
	return received.Add(max(wait, minInterval))
}

// A backoff spaces out the retries of one job. The zero value allows an attempt at once.
type backoff struct {
	failures     int
	since, until time.Time
}

// fail records a failure and doubles the wait, up to a twentieth of the
// certificate's lifetime or five minutes, so that many tries fit before the expiry.
// jitter, in [0, 1), cuts the wait by up to half, so that nodes do not retry
// together. A CA's Retry-After is added to the wait, but is limited to half of the
// time left if the certificate would otherwise expire first.
func (b *backoff) fail(now time.Time, err error, lifetime time.Duration, expires time.Time, jitter float64) {
	limit := min(max(lifetime/triesPerLifetime, minBackoffLimit), maxBackoffLimit)
	wait := min(firstRetry<<min(b.failures, maxDoublings), limit)
	wait -= time.Duration(jitter * float64(wait) / 2)
	if asked, ok := errors.AsType[*issuer.RetryAfterError](err); ok {
		pause := min(max(asked.After, 0), maxRetryAfter)
		if left := expires.Sub(now); left > 0 && wait+pause >= left {
			pause = min(pause, left/2)
		}
		wait += pause
	}
	b.failures++
	b.since, b.until = now, now.Add(wait)
}

// next returns when work that is due at the given time may start. If the clock
// was set back, the wait ends, because it would otherwise grow by the same amount.
func (b *backoff) next(now, due time.Time) time.Time {
	clockWasSetBack := now.Before(b.since)
	if b.until.After(due) && !clockWasSetBack {
		return b.until
	}
	return due
}

func (b *backoff) ready(now time.Time) bool { return !b.next(now, now).After(now) }
