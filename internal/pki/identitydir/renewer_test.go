package identitydir_test

import (
	"context"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyARenewerThatHasRunCanHaveStopped(t *testing.T) {
	dir, ca := identitydir.Dir{Path: rig.Dir(t)}, rig.NewCA(t)
	mark, err := dir.MarkRenewer()
	rig.Must(t, err)
	rig.Equal(t, mark == nil, true)

	w, err := dir.Lock(context.Background())
	rig.Must(t, err)
	rig.Must(t, w.Write(identitydir.Identity{Pair: ca.Identity(t, rig.Name(t, "a", policy.Health)).Pair, Roots: ca.Chain}))
	w.Unlock()
	rig.Equal(t, dir.RenewerHasStopped(), false)

	rig.Must(t, dir.ExpectPassBy(time.Now().Add(time.Hour))) // a service that starts takes the timer's place
	mark, err = dir.MarkRenewer()
	rig.Must(t, err)
	rig.Equal(t, dir.RenewerHasStopped(), false)
	rig.Must(t, mark.Close())
	rig.Equal(t, dir.RenewerHasStopped(), true)

	rig.Must(t, dir.ExpectPassBy(time.Now().Add(time.Hour)))
	rig.Equal(t, dir.RenewerHasStopped(), false)
	rig.Must(t, dir.ExpectPassBy(time.Now().Add(-time.Second)))
	rig.Equal(t, dir.RenewerHasStopped(), true)
}
