package gate

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const admitted, refused = "200 agent", "handshake refused"

func (f *fixture) balancer() rig.Cert {
	return f.ca.Delegate(f.t, "lb-1").Identity(f.t, rig.Name(f.t, "lb-1", policy.Health))
}

func (f *fixture) editStore(change func(*revocation.Editor) error) {
	editor, err := revocation.Edit(f.t.Context(), f.path(revocation.StoreDir))
	rig.Must(f.t, err)
	defer editor.Close()
	rig.Must(f.t, change(editor))
}

func (f *fixture) storeCRL(revoked ...rig.Cert) {
	list, err := revocation.VerifyCRL(f.ca.CRL(f.t, 1, revoked...), f.ca.Chain)
	rig.Must(f.t, err)
	f.editStore(func(e *revocation.Editor) error {
		_, err := e.Add(list)
		return err
	})
}

func TestTheStoreIsObeyedWithNoRevocationBlock(t *testing.T) {
	f := started(t)
	stolen := f.balancer()
	rig.Equal(t, f.health(stolen), admitted)
	f.storeCRL(stolen)
	f.eventually(stolen, refused)
	rig.Equal(t, f.health(f.balancer()), admitted)
	f.metric("crl_serials 1")
}

func TestMovingTheStateDirectoryLiftsNothing(t *testing.T) {
	f := newFixture(t)
	listed, denied, innocent := f.balancer(), f.balancer(), f.balancer()
	f.storeCRL(listed)
	rig.Write(t, f.path("state/denied"), string(revocation.SerialOf(denied.Leaf())))
	rig.Must(t, os.Rename(f.path(revocation.StoreDir), f.path("state/"+revocation.StoreDir)))
	rig.Edit(t, f.configFile, `state_dir = "."`, `state_dir = "state"`)
	f.start()
	rig.Must(t, os.Rename(f.path("state"), f.path("moved")))
	f.metric(`reload_failing{part="crl"} 1`, `reload_failing{part="deny_list"} 1`)
	rig.Equal(t, [3]string{f.health(listed), f.health(denied), f.health(innocent)}, [3]string{refused, refused, admitted})

	rig.Edit(t, f.configFile, `state_dir = "state"`, `state_dir = "moved"`)
	f.metric(`reload_failing{part="crl"} 0`, `reload_failing{part="deny_list"} 0`)
	rig.Must(t, os.Remove(f.path("moved/denied")))
	f.eventually(denied, admitted)
}

func TestBeforeTheMigrationOnlyTheOwnNodeGetsIn(t *testing.T) {
	f := newFixture(t)
	stolen, innocent, stolenOwn := f.balancer(), f.balancer(), f.delegate.Identity(t, rig.Name(t, "node-1", policy.Health))
	list := pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: f.ca.CRL(t, 1, stolen, stolenOwn)})
	rig.Write(t, f.path(".crl/a.pem"), slices.Concat(list, pemfile.EncodeCertificates(f.ca.Leaf())))
	f.start()
	verdicts := func() [4]string {
		return [4]string{f.health(f.identity), f.health(stolenOwn), f.health(innocent), f.health(stolen)}
	}
	rig.Equal(t, verdicts(), [4]string{admitted, refused, refused, refused})
	rig.Contains(t, f.log.String(), "healthcert --config "+f.configFile+" renew --once")

	f.editStore(func(e *revocation.Editor) error {
		return e.Migrate(func(string, *revocation.CRL) error { return nil })
	})
	f.eventually(innocent, admitted)
	rig.Equal(t, verdicts(), [4]string{admitted, refused, admitted, refused})
	f.metric(`reload_failing{part="crl"} 0`)
}

func TestAGateThatStartsOnADamagedStoreRefusesOtherHosts(t *testing.T) {
	f := newFixture(t)
	stolen, innocent := f.balancer(), f.balancer()
	f.storeCRL(stolen)
	files, err := filepath.Glob(f.path(".crl/*.revoked"))
	rig.Must(t, err)
	rig.Write(t, files[0], "")
	f.start()
	rig.Equal(t, f.health(stolen), refused)
	rig.Equal(t, f.health(innocent), refused)
	rig.Equal(t, f.health(f.identity), admitted)

	f.storeCRL(stolen)
	f.eventually(innocent, admitted)
	rig.Equal(t, f.health(stolen), refused)
}

func TestAStoreThatCannotBeListedClosesOnlyAGateThatUsesCRLs(t *testing.T) {
	f := newFixture(t)
	rig.Write(t, f.path(revocation.StoreDir), "no directory")
	f.start()
	other := f.balancer()
	rig.Equal(t, f.health(other), admitted)

	rig.Edit(t, f.configFile, "gate {", "revocation { crl = [\"fleet.crl\"] }\ngate {")
	f.eventually(other, refused)
	rig.Equal(t, f.health(f.identity), admitted)
	rig.Must(t, os.Remove(f.path(revocation.StoreDir)))
	f.eventually(other, admitted)
}
