package staging_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const staleCheck = "Nomad's own HTTP check is left"

func TestNomadsOwnCheckIsNamedAndCured(t *testing.T) {
	t.Parallel()
	t.Run("after a reload", func(t *testing.T) {
		t.Parallel()
		n := startStagedNode(t)
		n.nomad.SetVerifyHTTPSClient(t, true)
		renewed := n.nomad.CA.NomadCert(t, "server") // a reload applies the setting only with a changed TLS file
		rig.Write(t, n.nomad.CertFile, rig.Read(t, renewed.CertFile))
		rig.Write(t, n.nomad.KeyFile, rig.Read(t, renewed.KeyFile))
		n.Sh(t, "systemctl reload nomad").Must(t)
		n.findAndCureStaleCheck(t)
	})
	t.Run("after kill -9", func(t *testing.T) {
		t.Parallel()
		n := startStagedNode(t)
		n.nomad.SetVerifyHTTPSClient(t, true)
		n.nomad.Kill()
		n.Sh(t, "systemctl start nomad").Must(t)
		n.findAndCureStaleCheck(t)
	})
}

// startStagedNode starts an agent that is a server and a client, and so has two HTTP checks of its own.
func startStagedNode(t *testing.T) *node {
	t.Helper()
	n := &node{Sandbox: rig.NewSandbox(t, rig.NewLAN(t), "consul-1", rig.Dir(t))}
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, Host: n.Host})
	n.nomad = rig.NewNomad(t, rig.NomadOptions{
		Name: n.Name, Host: n.Host, Open: true, AlsoClient: true, Consul: consul, ConsulToken: consul.NomadToken(t),
	})
	n.RunNomad(t, n.nomad)
	n.awaitWell(t)
	n.makeHeartbeatsToken(t)
	n.Sh(t, "healthcert up --stage --consul-token-file /var/lib/healthcert/consul-token").Must(t)
	rig.Lacks(t, n.Sh(t, "healthcert verify").Must(t), staleCheck) // with the setting off, Nomad's check belongs there
	return n
}

func (n *node) findAndCureStaleCheck(t *testing.T) {
	t.Helper()
	consul := n.nomad.Consul
	rig.Eventually(t, "the agent is healthy, and out of DNS through Nomad's own checks alone", rig.All(
		n.nomad.API().Answers("/v1/agent/health"),
		fails(n.answersAnyone),
		consul.Passing(9), consul.Resolves("http.nomad"), consul.Resolves("nomad-client"),
	))

	n.Sh(t, "healthcert up").Exits(t, 0, staleCheck, n.Name+" is up")
	cure := n.curesInVerify(t)
	rig.Equal(t, len(cure), 2)
	rig.Equal(t, cure[0], cure[1])
	rig.Eventually(t, "fleet names it", func() error {
		row, err := n.inFleet(t)
		if err == nil && !strings.Contains(row.Why, staleCheck) {
			err = errors.New("it says " + row.Why)
		}
		return err
	})
	n.Sh(t, "healthcert fleet "+n.Name).With(n.operatorsToken()).Exits(t, 1, staleCheck, cure[0])

	n.Sh(t, cure[0]).Must(t)
	rig.Eventually(t, "the agent is back", rig.All(
		n.inDNS, consul.Resolves("nomad-client", 4646),
		n.Sh(t, "healthcert verify").ExitsWith(t, 0), n.fleetShows(t, "ok", "on"),
	))
}

// curesInVerify returns the remedy of each row in which a failing verify names the check.
func (n *node) curesInVerify(t *testing.T) (cures []string) {
	t.Helper()
	type row struct{ Result, Detail, Fix string }
	var report struct{ Checks []row }
	rig.Must(t, json.Unmarshal([]byte(n.Sh(t, "healthcert verify --json").Exits(t, 1).Stdout), &report))
	for _, found := range slices.DeleteFunc(report.Checks, func(r row) bool { return !strings.Contains(r.Detail, staleCheck) }) {
		rig.Equal(t, found.Result, "fail")
		cures = append(cures, found.Fix)
	}
	return cures
}
