package checkers_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// startOwnService starts a node beside a Consul, and returns the page on other servers with that node's paths.
func startOwnService(t *testing.T, o rig.ConsulOptions, replacements ...string) (checkedNode, *rig.Page) {
	t.Helper()
	s := newCheckedNode(t, rig.StartNomad(t, rig.NomadOptions{Consul: rig.StartConsul(t, o)}), "")
	replacements = append(replacements, "/var/lib/healthcert", s.StateDir, "127.0.0.1:4649", s.GateAddress,
		"4646", fmt.Sprint(s.Nomad.HTTP), "/usr/bin/healthprobe", rig.Binary(t, "healthprobe"))
	return s, pageOn(t, "other-servers.md", s.Node, s.Nomad.CA, replacements...)
}

// followsTheAgent loads a definition of the service nomad-api, and expects DNS to follow the agent.
func (s checkedNode) followsTheAgent(t *testing.T, definition, label string) {
	t.Helper()
	consul := s.Nomad.Consul
	rig.Write(t, filepath.Join(consul.ConfigDir, "nomad-api.json"), definition)
	consul.Reload(t)
	inDNS := consul.Resolves("nomad-api", s.Nomad.HTTP)
	healthy := rig.All(inDNS, consul.API().Answers("/v1/health/checks/nomad-api", `"Status":"passing"`))
	rig.Eventually(t, "the service is in DNS", healthy)
	s.rotate(t, label, 1, healthy)
	s.killAndRestart(t, healthy, consul.Resolves("nomad-api"))

	s.Gate.Kill()
	rig.Eventually(t, "a dead gate is only a warning",
		rig.All(consul.API().Answers("/v1/health/checks/nomad-api", `"Status":"warning"`), inDNS))
}

func TestAScriptCheckOnTheOperatorsOwnService(t *testing.T) {
	t.Parallel()
	const heading = "A script check"
	s, page := startOwnService(t, rig.ConsulOptions{}, `group = "consul"`, fmt.Sprintf(`group = "%d"`, os.Getgid()))
	rig.Write(t, s.Config, rig.Read(t, s.Config)+page.Block(t, heading, "hcl"))
	page.Command(t, heading, "systemctl reload healthcert", "true").Must(t)
	s.followsTheAgent(t, page.Block(t, heading, "json"), "script")
}

func TestAnHTTPCheckOnTheOperatorsOwnService(t *testing.T) {
	t.Parallel()
	const heading = "An HTTP check"
	s, page := startOwnService(t, rig.ConsulOptions{NoScripts: true}, "127.0.0.1:4652", rig.Addr(t))
	rig.Command("sh", "-c", "exec "+page.Block(t, heading, "sh")).With(page.Env...).Start(t)
	s.followsTheAgent(t, page.Block(t, heading, "json"), "consul")
}
