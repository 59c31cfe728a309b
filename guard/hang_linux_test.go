package guard_test

import (
	"testing"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func TestAHungFileStopsNoCallAndNoRevocation(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	open := s.checkOnOneConnection(t, s.serveGuarded(t, s.mutualTLS()), s.identity)
	rig.Write(t, s.config.CAFile, rig.Read(t, s.config.CAFile)) // so that it is read again
	rig.Hang(t, s.config.CAFile)
	answered := 0
	rig.Eventually(t, "the hang is reported", func() error {
		rig.Must(t, open())
		answered++
		return s.log.Has("no answer")()
	})
	// A call that waited for the file would be one of the very first.
	rig.Equal(t, answered > 10, true)
	rig.Write(t, s.config.DenyFile, string(revocation.SerialOf(s.identity.Leaf())))
	rig.Fails(t, waitForRefusal(t, open), "revoked")
}
