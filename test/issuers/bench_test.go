//go:build bench

package issuers_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/rig"
)

// BenchmarkVaultFleet renews 1,000 nodes, each with its own AppRole, entity and
// directory, against a three-server Raft cluster. A renewal is all that a node
// does: a key, a new TLS connection, login, sign, logout, the check and the write.
func BenchmarkVaultFleet(b *testing.B) {
	const nodes, atOnce = 1000, 16
	cluster, ca, dir := rig.StartVaultCluster(b, 3), rig.NewCA(b), rig.Dir(b)
	leader := cluster[0]
	leader.MountDelegate(b, "pki", ca)
	leader.EnableAuth(b, "approle", "approle")
	fleet := make([]*renew.Renewer, nodes)
	for i := range fleet {
		node, server := fmt.Sprint("node-", i), cluster[i%len(cluster)]
		role := leader.AddAppRole(b, "approle", node, "pki")
		fleet[i] = &renew.Renewer{
			Name: node, Profile: policy.Profile{Name: rig.Name(b, node, policy.Health), TTL: time.Hour},
			CAFile: ca.CertFile, Dir: filepath.Join(dir, node),
			Issuer: vault.Issuer{Address: server.URL, CAFile: server.CAFile, Auth: vault.AppRole{RoleIDFile: role.RoleIDFile, SecretIDFile: role.SecretIDFile}},
		}
	}
	for b.Loop() {
		errs := make([]error, nodes)
		var group sync.WaitGroup
		for worker := range atOnce {
			group.Go(func() {
				for i := worker; i < nodes; i += atOnce {
					errs[i] = fleet[i].Issue(b.Context())
				}
			})
		}
		group.Wait()
		rig.Must(b, errors.Join(errs...))
	}
	b.ReportMetric(float64(nodes*b.N)/b.Elapsed().Seconds(), "renewals/s")
	_, err := leader.API().Get("/v1/sys/leases/lookup/auth/approle/login?list=true")
	rig.Fails(b, err, "404") // no token is left
}
