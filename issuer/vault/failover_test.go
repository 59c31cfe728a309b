package vault_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

func hostOf(url string) string { return strings.TrimPrefix(url, "https://") }

func TestSeveralServersBehindOneName(t *testing.T) {
	s := startServer(t)
	auth, _ := s.appRole(t, "node", conformance.Node, "pki")
	active, sealed := hostOf(s.URL), hostOf(s.StartSealedPeer(t).URL)
	untrusted, _ := conformance.ServeTLS(t, http.NotFoundHandler())
	behindOneName := func(t *testing.T, auth vault.Auth, servers ...string) vault.Issuer {
		i := s.issuer(auth)
		i.Address = fmt.Sprintf("https://vault.test:%d", rig.BehindOneName(t, servers...))
		return i
	}

	for name, servers := range map[string][]string{
		"the first is sealed":                {sealed, active, active},
		"more are sealed than it has rounds": {sealed, sealed, sealed, sealed, sealed, active},
		"one hangs up, one is not trusted":   {rig.Addr(t), hostOf(untrusted), active},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Must(t, s.try(t, behindOneName(t, auth, servers...), conformance.Node))
			s.leavesNoToken(t, "node")
		})
	}
	t.Run("a login of the caller's own", func(t *testing.T) {
		rig.Must(t, s.try(t, behindOneName(t, s.userpass(t, "own"), sealed, active), conformance.Node))
	})
	t.Run("a refusal is not taken to the next server", func(t *testing.T) {
		rig.Fails(t, s.try(t, behindOneName(t, auth, active, hostOf(untrusted)), "node-2"), "not valid for this role")
	})
	t.Run("the last server's error is reported", func(t *testing.T) {
		rig.Fails(t, s.try(t, behindOneName(t, auth, sealed, hostOf(untrusted)), conformance.Node), "the server is not trusted")
	})
	t.Run("a load balancer that chooses the sealed one first", func(t *testing.T) {
		var connections atomic.Int32
		address := rig.Addr(t)
		rig.Forward(t, address, func() (net.Conn, error) {
			if connections.Add(1) == 1 {
				return net.Dial("tcp", sealed)
			}
			return net.Dial("tcp", active)
		})
		i := s.issuer(auth)
		i.Address = "https://" + address
		rig.Must(t, s.try(t, i, conformance.Node))
	})
}
