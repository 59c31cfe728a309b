package checkers_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const ownRules = `service "nomad" { policy = "write" } service "nomad-client" { policy = "write" } node_prefix "" { policy = "read" }`

func TestConsulTTL(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: true, NoScripts: true})
	nomad := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), AlsoClient: true})
	token := consul.Token(t, ownRules)
	tokenFile := rig.Write(t, filepath.Join(rig.Dir(t), "it's a $token"), token+"\n")
	operators := rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir)
	s := newCheckedNode(t, nomad, "", "--checker", "consul-ttl", "--consul-token-file", tokenFile)
	rig.Equal(t, rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir), operators)
	rig.Lacks(t, s.steps+rig.Read(t, s.file("heartbeat.env")), "Restart Nomad", token, nomad.ConsulToken)

	inDNS := rig.All(consul.Resolves("nomad", nomad.HTTP, nomad.RPC, nomad.Serf), consul.Resolves("nomad-client", nomad.HTTP))
	healthy, gone := rig.All(consul.Passing(4), inDNS), rig.All(consul.Resolves("nomad"), consul.Resolves("nomad-client"))
	rig.Eventually(t, "Nomad registers itself", inDNS)
	s.Healthcert(t, "verify").Exits(t, 1, "without our check", "Start healthprobe-heartbeat")

	// This token may read the services but not write them. Replacing its file is enough.
	rig.Write(t, tokenFile, consul.Token(t, `service_prefix "" { policy = "read" }`))
	heartbeat := s.startDaemon(t, "heartbeat")
	heartbeat.Await(t, "the heartbeat names the fault", heartbeat.Logged("Consul refuses the token"))
	rig.Write(t, tokenFile, token)
	rig.Eventually(t, "each service has a passing check", healthy)
	s.Healthcert(t, "verify").Exits(t, 0, "in the catalog with its check")

	s.rotate(t, "consul", 6, healthy)
	rig.Lacks(t, heartbeat.Log(), "cannot tell", "unhealthy", token)
	s.killAndRestart(t, healthy, gone)

	nomad.Stop(t)
	rig.Eventually(t, "a graceful stop takes the checks along", consul.Passing(0))
	nomad.Start(t)
	rig.Eventually(t, "the checks are attached again", healthy)

	consul.Kill()
	heartbeat.Await(t, "the heartbeat misses Consul", heartbeat.Logged("cannot reach Consul"))
	s.Gate.Kill()
	consul.Start(t)
	rig.Eventually(t, "a restarted Consul hears of the dead gate, and keeps the agent",
		rig.All(consul.API().Answers("/v1/health/state/warning", "healthcert-ttl-server", "healthcert-ttl-client"), inDNS))
	s.StartGate(t)
	rig.Eventually(t, "the checks pass again", healthy)

	// A new run replaces the checks with those of its own TTL.
	rig.Equal(t, heartbeat.Stop(t), 0)
	rig.Must(t, healthy())
	heartbeat = s.startDaemon(t, "heartbeat", "--ttl", "6s", "--timeout", "2s")
	heartbeat.Await(t, "the heartbeat takes over", heartbeat.Logged("attached a check"))
	s.staysHealthy(t, 2*8, healthy) // the server and the client, for longer than the TTL
	rig.Lacks(t, consul.Log(), "missed TTL")
	heartbeat.Kill()
	rig.Eventually(t, "without a heartbeat the checks lapse", rig.All(gone, consul.Logged("missed TTL")))
	s.Healthcert(t, "verify").Exits(t, 1, "its check has lapsed")
	s.Healthcert(t, "bootstrap", "--undo").Exits(t, 0, "heartbeat.env", "Stop the heartbeat", "Restart Nomad at once")
}

// The second server is never started, so the first has no leader.
func TestConsulTTLLeavesALeaderlessServerFindable(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{NoScripts: true})
	_, err := consul.API().OK(http.MethodPut, "/v1/agent/service/register",
		`{"ID": "_nomad-task-1", "Name": "web", "Port": 1234, "Tags": ["http"], "Meta": {"external-source": "nomad"}}`)
	rig.Must(t, err)
	nomad := rig.NewNomad(t, rig.NomadOptions{Consul: consul, Expect: 2})
	nomad.Start(t)
	newCheckedNode(t, nomad, "", "--checker", "consul-ttl").startDaemon(t, "heartbeat")

	rig.Eventually(t, "http is out of DNS, and rpc and serf are in", rig.All(
		consul.API().Answers("/v1/health/state/critical", "Nomad server health"),
		consul.API().Answers("/v1/agent/checks", "No cluster leader"),
		consul.API().Answers("/v1/health/state/passing", "Nomad server liveness"),
		consul.Resolves("nomad", nomad.RPC, nomad.Serf)))
	checks, err := consul.API().Get("/v1/agent/checks")
	rig.Must(t, err)
	rig.Lacks(t, checks, "_nomad-task-1")
	rig.Must(t, consul.Resolves("web", 1234)())
}

func TestConsulHTTP(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{NoScripts: true})
	nomad := rig.NewNomad(t, rig.NomadOptions{Consul: consul})
	listen := rig.Addr(t)
	s := newCheckedNode(t, nomad, "", "--checker", "consul-http", "--relay-listen", listen)
	rig.Equal(t, s.Healthcert(t, "config", "consul-http").Must(t), rig.Read(t, filepath.Join(consul.ConfigDir, "healthcert-node-1.json")))
	nomad.Start(t)
	nomad.AwaitHealthy(t)
	consul.Reload(t)
	rig.Eventually(t, "Consul misses the relay", consul.API().Answers("/v1/agent/checks", "connection refused"))
	s.Healthcert(t, "verify").Exits(t, 1, "start healthprobe-relay")

	relay := s.startDaemon(t, "relay")
	healthy := rig.All(consul.Passing(3), consul.Resolves("nomad", nomad.HTTP, nomad.RPC, nomad.Serf))
	rig.Eventually(t, "the agent is in DNS", healthy)
	s.Healthcert(t, "verify").Exits(t, 0, "in the catalog with its check")
	s.rotate(t, "consul", 1, healthy)
	rig.Lacks(t, relay.Log(), "cannot tell", "unhealthy")
	s.killAndRestart(t, healthy, consul.Resolves("nomad"))

	s.Gate.Kill()
	rig.Eventually(t, "a dead gate is a warning", rig.All(consul.API().Answers("/v1/health/state/warning", "429"), consul.Resolves("http.nomad", nomad.HTTP)))
	rig.Equal(t, relay.Stop(t), 0)

	s.Bootstrap(t, "--checker", "consul-ttl").Exits(t, 0, "Restart Nomad, so that it registers itself again", "Stop the relay", "Start the heartbeat")
	for _, stale := range []string{s.file("relay.env"), filepath.Join(nomad.ConfigDir, "zz-healthcert.hcl")} {
		_, err := os.Stat(stale)
		rig.Fails(t, err, "no such file")
	}
}

func TestConsulTTLNeedsNomadToAdvertise(t *testing.T) {
	t.Parallel()
	nomad := rig.NewNomad(t, rig.NomadOptions{Extra: "consul { auto_advertise = false }"})
	bootstrap := rig.NewNode(t, nomad).Bootstrap(t, "--checker", "consul-ttl", "--ca-key", nomad.CA.KeyFile)
	bootstrap.Exits(t, 1, "extra.hcl turns consul.auto_advertise off", "Nothing was written")
	rig.Write(t, filepath.Join(nomad.ConfigDir, "extra.hcl"), "\n")
	bootstrap.Exits(t, 0, "heartbeat.env")
}
