package servers_test

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const vaultHealth = "/v1/sys/health"

func vaultServer(v *rig.Vault) server {
	return server{heading: "Vault", address: strings.TrimPrefix(v.MutualURL, "https://"), serverCAFile: v.CAFile, clientCA: v.ClientCA}
}

// startHAProxy runs the page's backend before two hosts.
func startHAProxy(t *testing.T, one, two *host) rig.StatsSocket {
	t.Helper()
	backend := one.page.Block(t, "Point the load balancer at it", "haproxy")
	for ip, h := range map[string]*host{"10.0.0.1": one, "10.0.0.2": two} {
		_, port, err := net.SplitHostPort(h.listen)
		rig.Must(t, err)
		backend = strings.Replace(backend, ip+":8200 check port 28200", h.address+" check port "+port, 1)
	}
	rig.Lacks(t, backend, "10.0.0.")
	dir := rig.Dir(t)
	stats := filepath.Join(dir, "stats")
	main := fmt.Sprintf("global\n  stats socket %s\n  maxconn 100\ndefaults\n  timeout connect 9s\n  timeout server 1m\n  default-server inter 200ms\n"+
		"frontend in\n  mode tcp\n  timeout client 1m\n  bind %s\n  default_backend vault\n", stats, rig.Addr(t))
	rig.Command(rig.Peer(t, "haproxy"), "-db", "-f", rig.Write(t, filepath.Join(dir, "haproxy.cfg"), main+backend)).Start(t)
	return rig.StatsSocket(stats)
}

func TestVault(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	cluster := rig.StartVaultCluster(t, 2)
	active, standby := followPage(t, vaultServer(cluster[0])), followPage(t, vaultServer(cluster[1]))
	haproxy := startHAProxy(t, active, standby)
	bothPass := rig.All(active.passes(), standby.passes(),
		haproxy.Shows("vault-1", "status=UP", "check_code=200"), haproxy.Shows("vault-2", "status=UP", "check_code=200"))
	rig.Eventually(t, "the active server and the standby pass", bothPass)
	active.assertNeedsCertificate(t, vaultHealth)
	standby.check(t, vaultHealth).Exits(t, 2, "answered 429") // without the flags

	t.Run("the key opens only what needs no token", func(t *testing.T) {
		direct := active.direct(t)
		rig.Must(t, direct.Answers("/v1/sys/seal-status")())
		rig.Must(t, hasStatus(direct, http.MethodGet, "/v1/sys/mounts", http.StatusForbidden)())

		cluster[0].EnableAuth(t, "cert", "cert")
		role := rig.Fields{"certificate": rig.Read(t, active.clientCA.CertFile)}
		cluster[0].Write(t, "auth/cert/certs/apps", role)
		rig.Must(t, hasStatus(direct, http.MethodPost, "/v1/auth/cert/login", http.StatusOK)())
		role["allowed_common_names"] = "app"
		cluster[0].Write(t, "auth/cert/certs/apps", role)
		_, err := direct.OK(http.MethodPost, "/v1/auth/cert/login", "")
		rig.Fails(t, err, "constraints")
	})

	t.Run("a server that is not initialised fails", func(t *testing.T) {
		fresh := followPage(t, vaultServer(cluster[0].StartSealedPeer(t)))
		rig.Must(t, fresh.fails()())
		fresh.relay.Await(t, "the log says why", fresh.relay.Logged("answered 501"))
	})

	// A restart seals the standby, which costs the other server its quorum.
	cluster[1].Kill()
	cluster[1].Start(t)
	rig.Must(t, standby.fails()())
	standby.check(t, vaultHealth, "--expect-status", "200,429").Exits(t, 2, "answered 503 (expected 200 or 429)", `"sealed":true`)
	rig.Equal(t, standby.page.Command(t, "Ask the relay").Must(t), "unhealthy\n")
	rig.Eventually(t, "HAProxy drops the sealed server", haproxy.Shows("vault-2", "status=DOWN", "check_code=503"))
	rig.Eventually(t, "the server with no quorum fails", rig.All(hasStatus(active.direct(t), http.MethodGet, vaultHealth, 429), active.fails()))
	active.check(t, vaultHealth, "--expect-status", "200,429").Exits(t, 0, "answered 429") // without --expect-body

	cluster[1].Unseal(t)
	rig.Eventually(t, "both pass again", bothPass)

	// Either server may have won the election.
	leader, follower := cluster[0], standby
	if active.check(t, vaultHealth).Run(t).Code != 0 {
		leader, follower = cluster[1], active
	}
	leader.Kill()
	rig.Eventually(t, "a standby with no leader fails", rig.All(hasStatus(follower.direct(t), http.MethodGet, vaultHealth, 474), follower.fails()))
}
