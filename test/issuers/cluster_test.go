package issuers_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// startBalancer passes each connection to the first server that takes it, sealed or
// not, as a load balancer with no health check would.
func startBalancer(t testing.TB, cluster []*rig.Vault) string {
	t.Helper()
	address := rig.Addr(t)
	rig.Forward(t, address, func() (server net.Conn, err error) {
		for _, v := range cluster {
			if server, err = net.Dial("tcp", strings.TrimPrefix(v.URL, "https://")); err == nil {
				break
			}
		}
		return server, err
	})
	return "https://" + address
}

func TestRenewalOutlivesVaultFaults(t *testing.T) {
	t.Parallel()
	cluster := rig.StartVaultCluster(t, 3)
	n, leader := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{})), cluster[0]
	leader.MountDelegate(t, "pki", n.Nomad.CA)
	leader.EnableAuth(t, "approle", "approle")
	block := leader.IssuerBlock("pki", leader.AddAppRole(t, "approle", "node-1", "pki").Block())
	bootstrap := func(address string) {
		n.Bootstrap(t, "--issuer-config", rig.Write(t, filepath.Join(n.Dir, "issuer.hcl"), strings.Replace(block, leader.URL, address, 1))).Exits(t, 0, "issued")
	}
	bootstrap(cluster[2].URL) // a standby
	bootstrap(startBalancer(t, cluster))
	n.SetIdentity(t, `ttl = "10m"`)
	n.StartGate(t)

	ctx, stop := context.WithCancel(t.Context())
	var checker sync.WaitGroup
	defer checker.Wait()
	defer stop()
	probe, checks := n.Probe(t), 0
	checker.Go(func() {
		for ; ctx.Err() == nil; checks++ {
			if result := probe.Run(t); result.Code != 0 {
				t.Errorf("check %d failed: %s", checks, result.Output())
			}
			time.Sleep(200 * time.Millisecond)
		}
	})

	serial := func() string { return rig.LoadIdentity(t, n.Identity).Leaf().SerialNumber.String() }
	renewer := n.Healthcert(t, "renew").Start(t)
	renews := func(what, old string) {
		t.Helper()
		renewer.Await(t, what, func() error {
			if serial() == old {
				return errors.New("the serial is the same")
			}
			return nil
		})
	}
	// A certificate short enough to come due during the test could expire on a busy
	// machine. So the test changes the CA file, which makes renewal due at once.
	makeDue := func() (old string) {
		old = serial()
		rig.Write(t, n.Nomad.CAFile, rig.Read(t, n.Nomad.CA.CertFile)+rig.Read(t, rig.NewCA(t).CertFile))
		renewer.Signal(t, syscall.SIGHUP)
		return old
	}
	renewer.Await(t, "the renewer takes up the shorter ttl", renewer.Logged("ttl was shortened"))

	leader.Kill()
	renews("it renews without the first leader", makeDue())

	// Only the active server can be sealed, and the standby that is left has no quorum.
	active := slices.IndexFunc(cluster, func(v *rig.Vault) bool { return v.API().Answers("/v1/sys/health")() == nil })
	cluster[active].Write(t, "sys/seal", nil)
	leader.Start(t) // sealed, and the first that the balancer tries
	old := makeDue()
	renewer.Await(t, "the renewer meets the seal", renewer.Logged("until an operator unseals it"))
	rig.Equal(t, serial(), old)
	n.Healthcert(t, "status").Exits(t, 0, "sealed")
	for _, v := range cluster {
		v.Unseal(t)
	}
	renews("it renews after the unseal", old)

	stop()
	checker.Wait()
	rig.Equal(t, checks > 0, true)
	rig.Lacks(t, renewer.Log(), "hvs.")
}
