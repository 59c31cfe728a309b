package renew

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestASealedDelegateInTheIdentityCAFileIsPresented(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.ca.signer = rig.NewCA(t).Delegate(t, "node-1")
	rig.Fails(t, f.Issue(t.Context()), "does not chain")
	f.IdentityCAFile = f.ca.signer.CertFile
	f.once(true)
	f.once(false)
	rig.Equal(t, len(rig.LoadIdentity(t, f.Dir).Chain), 2)
}
