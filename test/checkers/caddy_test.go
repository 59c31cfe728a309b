package checkers_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestNomadChecksCaddyThroughARelay(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	caddy := rig.Peer(t, "caddy")
	nomad := rig.StartNomad(t, rig.NomadOptions{AlsoClient: true})
	rig.Eventually(t, "the client is ready", nomad.API().Answers("/v1/nodes", `"Status":"ready"`))
	rig.OpenPage(t, "other-servers.md", nomad.CA).Command(t, "Nomad's own service checks", "job run", "job run -detach").In(rig.Root()).
		With(nomad.CLI(t).Env...).With("NOMAD_VAR_caddy="+caddy, "NOMAD_VAR_healthprobe="+rig.Binary(t, "healthprobe")).Must(t)
	var services []struct {
		AllocID, Address string
		Port             int
	}
	// Tasks outlive a killed agent.
	t.Cleanup(func() {
		nomad.CLI(t, "job", "stop", "-detach", "caddy").Must(t)
		rig.Eventually(t, "the tasks end", nomad.API().Answers("/v1/job/caddy/allocations", `"ClientStatus":"complete"`))
	})
	rig.Eventually(t, "the service is registered", func() error {
		body, err := nomad.API().Get("/v1/service/caddy")
		if err == nil && (json.Unmarshal([]byte(body), &services) != nil || len(services) != 1) {
			err = fmt.Errorf("want one service in %s", body)
		}
		return err
	})
	alloc := services[0].AllocID
	checks := "/v1/client/allocation/" + alloc + "/checks"
	rig.Eventually(t, "the check passes", nomad.API().Answers(checks, `"Status":"success"`))

	// Each of the relay's flags is needed: the check fails without it.
	site := fmt.Sprintf("https://%s:%d/healthz", services[0].Address, services[0].Port)
	rig.Program(t, "healthprobe", "check", "--insecure-skip-verify", site).Exits(t, 2, "server needs SNI")
	rig.Program(t, "healthprobe", "check", "--server-name", "localhost", site).Exits(t, 2, "unknown CA", "Caddy Local Authority")
	rig.Program(t, "healthprobe", "check", "--server-name", "localhost", "--insecure-skip-verify", site).Exits(t, 0)
	rig.Program(t, "healthprobe", "check", "--server-name", "localhost", "--insecure-skip-verify", site+"/other").Exits(t, 2, "answered 404")

	nomad.CLI(t, "alloc", "signal", "-s", "SIGTERM", "-task", "caddy", alloc).Must(t)
	rig.Eventually(t, "the relay fails the check", nomad.API().Answers(checks, `"Status":"failure"`, `"StatusCode":503`, "unhealthy"))
}
