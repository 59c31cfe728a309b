package checkers_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestHAProxy(t *testing.T) {
	t.Parallel()
	const allow = `allow "health" { nodes = ["lb-1"] }`
	haproxy, ca := rig.Peer(t, "haproxy"), rig.NomadCA(t)
	one := newCheckedNode(t, rig.StartNomad(t, rig.NomadOptions{Name: "one", CA: ca}), allow, "--checker", "haproxy")
	two := newCheckedNode(t, rig.StartNomad(t, rig.NomadOptions{Name: "two", CA: ca}), allow, "--checker", "haproxy")
	rig.Contains(t, rig.Read(t, one.file("haproxy.cfg")), one.Nomad.Address())

	// The load balancer's host has no agent, and a path that needs quoting.
	dir := filepath.Join(rig.Dir(t), `it's "$lb" #1`)
	lb := &rig.Node{Config: filepath.Join(dir, "healthcert.hcl"), Identity: filepath.Join(dir, "state", "haproxy")}
	rig.Program(t, "healthcert", "delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--node", "lb-1", "--out", filepath.Join(dir, "delegate")).Must(t)
	run := rig.Dir(t)
	stats, pidFile := rig.StatsSocket(filepath.Join(run, "stats")), filepath.Join(run, "pid")
	rig.Write(t, lb.Config, fmt.Sprintf(`
node      = "lb-1"
state_dir = "state"
agent {
  region  = "global"
  ca_file = %q
}
issuer "local" {
  cert_file = "delegate/cert.pem"
  key_file  = "delegate/key.pem"
}
identity "haproxy" {
  role = "health"
}
`, ca.CertFile))
	lb.Healthcert(t, "renew", "--once").Must(t)
	lb.Healthcert(t, "config", "haproxy").Exits(t, 2, "no gate of its own", "--gate")
	lb.Healthcert(t, "config", "consul").Exits(t, 2, "for a node with a Nomad agent")
	page := pageOn(t, "load-balancers.md", lb, ca, "10.0.0.1:4649", one.GateAddress, "10.0.0.2:4649", two.GateAddress)
	backend := page.Command(t, "Print another backend").Exits(t, 0, "Set on_renew").Stdout
	rig.Edit(t, lb.Config, `role = "health"`, fmt.Sprintf(`on_renew = ["sh", "-c", "kill -USR2 $(cat %s)"]`, pidFile))

	// Both agents share an address here, so the first one's traffic needs its own port.
	front := rig.Addr(t)
	backend = strings.Replace(backend, "127.0.0.1:4646", one.Nomad.Address(), 1)
	backend = strings.Replace(backend, "127.0.0.1:4646", two.Nomad.Address(), 1)
	main := fmt.Sprintf("global\n  stats socket %s\n  maxconn 100\nfrontend in\n  mode tcp\n  timeout client 1m\n  bind %s\n  default_backend nomad-servers\n", stats, front)
	process := rig.Command(haproxy, "-W", "-db", "-p", pidFile,
		"-f", rig.Write(t, filepath.Join(run, "main.cfg"), main), "-f", rig.Write(t, filepath.Join(run, "nomad.cfg"), backend)).Start(t)

	up := func(s checkedNode, cells ...string) func() error {
		return stats.Shows(s.GateAddress, append(cells, "status=UP", "check_code=200")...)
	}
	down := func(s checkedNode, cells ...string) func() error {
		return stats.Shows(s.GateAddress, append(cells, "status=DOWN")...)
	}
	process.Await(t, "both agents are up", rig.All(up(one), up(two)))

	old := serialIn(t, lb.Identity)
	lb.Healthcert(t, "issue").Must(t)
	process.Await(t, "the hook reloads HAProxy", process.Logged("Former worker"))
	rig.Eventually(t, "the new worker has checked", rig.All(up(one), up(two)))
	for _, s := range []checkedNode{one, two} {
		s.deny(t, old, 1)
	}
	for _, s := range []checkedNode{one, two} {
		s.staysHealthy(t, 1, rig.All(stats.Shows(one.GateAddress, "status=UP", "chkfail=0"), stats.Shows(two.GateAddress, "status=UP", "chkfail=0")))
	}
	rig.Lacks(t, process.Log(), "is DOWN")

	through := rig.Client{Base: "https://" + front, TLS: one.Nomad.API().TLS}
	one.killAndRestart(t, up(one), rig.All(down(one, "check_code=502"), up(two),
		through.Answers("/v1/agent/members", "two.global"), through.Answers("/v1/agent/members", "two.global")))

	current := serialIn(t, lb.Identity)
	one.deny(t, current, 2)
	rig.Eventually(t, "one gate refuses", rig.All(down(one), up(two)))
	two.deny(t, current, 2)
	rig.Eventually(t, "both gates refuse", rig.All(down(one), down(two)))
	two.Probe(t).Exits(t, 0)
}
