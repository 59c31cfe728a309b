package sealed_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A gatedNode is a node that the earlier release has set up, and whose gate admits lb-1.
type gatedNode struct{ *rig.Node }

// startOldNode runs the earlier release's gate. With no address, that listens on a port of its own.
func startOldNode(t *testing.T, agent *rig.Nomad, address string) gatedNode {
	t.Helper()
	n := gatedNode{rig.NewNode(t, agent)}
	if address != "" {
		n.GateAddress = address
	}
	bootstrap := n.Bootstrap(t, "--ca-key", agent.CA.KeyFile, "--checker", "http", "--relay-listen", rig.Addr(t),
		"--allow", "health=lb-1", "--allow", "metrics=lb-1", "--allow", "jwks=lb-1")
	bootstrap.Args[slices.Index(bootstrap.Args, today(t))] = released(t)
	bootstrap.Must(t)
	n.Gate = rig.SecondRelease.Program(t, "healthgate", "--config", n.Config).Start(t)
	n.Gate.Await(t, "the gate serves", n.Gate.Logged("msg=serving"))
	return n
}

func (n gatedNode) upgradeGate(t *testing.T) {
	t.Helper()
	n.Gate.Stop(t)
	n.StartGate(t)
}

// A balancer is the host lb-1, which has no agent.
type balancer struct {
	dir string
	ca  rig.Cert
	env []string
}

// newBalancer sets the host up. Its systemctl signals the process in haproxy.pid, as a reload of haproxy.service does.
func newBalancer(t *testing.T, ca rig.Cert, flags ...string) balancer {
	t.Helper()
	bin := rig.Dir(t)
	lb := balancer{rig.Dir(t), ca, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "CONSUL_HTTP_ADDR=" + rig.Addr(t)}}
	script := fmt.Sprintf("#!/bin/sh\ncase $* in *reload*haproxy*) test ! -e %[1]s || kill -USR2 $(cat %[1]s);; esac\n",
		filepath.Join(bin, "haproxy.pid"))
	rig.Must(t, os.Chmod(rig.Write(t, filepath.Join(bin, "systemctl"), script), 0o755))
	rig.Must(t, os.Symlink(bin, lb.path("bin")))
	first := []string{"--agent-ca", ca.CertFile, "--node", "lb-1", "--state-dir", lb.path("state")}
	if slices.Contains(flags, "blackbox") || slices.Contains(flags, "prometheus") {
		first = append(first, "--group", strconv.Itoa(os.Getgid()))
	}
	lb.up(t, slices.Concat(first, flags)...).Must(t)
	return lb
}

func (lb balancer) path(name string) string { return filepath.Join(lb.dir, name) }

func (lb balancer) healthcert(t *testing.T, args ...string) rig.Cmd {
	line := slices.Concat([]string{"--config", lb.path("healthcert.hcl")}, args)
	return rig.Program(t, "healthcert", line...).With(lb.env...)
}

func (lb balancer) up(t *testing.T, flags ...string) rig.Cmd {
	return lb.healthcert(t, slices.Concat([]string{"up", "--no-start"}, flags)...)
}

func (lb balancer) isSealed(t *testing.T) bool { return isSealed(t, lb.path("state/delegate")) }

// keeps runs an "up" that must leave the host's keys as they are.
func (lb balancer) keeps(t *testing.T, command rig.Cmd, code int, parts ...string) string {
	t.Helper()
	keys := func() string {
		return rig.Command("sh", "-c", "cat state/*/*.pem").In(lb.dir).Must(t)
	}
	before := keys()
	output := command.Exits(t, code, parts...).Output()
	rig.Equal(t, keys() == before, true)
	return output
}

// startHAProxy runs the generated backend, and returns a check that the last health check of each server got a 200.
func (lb balancer) startHAProxy(t *testing.T, servers int) (*rig.Process, func() error) {
	t.Helper()
	stats := rig.Addr(t)
	main := rig.Write(t, lb.path("main.cfg"), fmt.Sprintf(
		"global\n  maxconn 100\nfrontend stats\n  mode http\n  timeout client 1m\n  bind %s\n  stats uri /\n", stats))
	haproxy := rig.Command(rig.Peer(t, "haproxy"), "-W", "-db", "-p", lb.path("bin/haproxy.pid"),
		"-f", main, "-f", lb.path("haproxy.cfg")).Start(t)
	return haproxy, func() error {
		table, err := rig.Client{Base: "http://" + stats}.Get("/;csv")
		if err == nil && strings.Count(table, ",L7OK,200,") != servers {
			err = fmt.Errorf("not every server has passed its check:\n%s", table)
		}
		return err
	}
}

func TestALoadBalancerLosesNoBackendToANewDelegate(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	ca := agent.CA
	upgraded, old := startOldNode(t, agent, ""), startOldNode(t, agent, "")
	upgraded.upgradeGate(t)
	lb := newBalancer(t, ca, "--delegate", makeDelegate(t, released(t), ca, "--node", "lb-1"),
		"--checker", "haproxy", "--gate", upgraded.GateAddress, "--gate", old.GateAddress)
	haproxy, allPass := lb.startHAProxy(t, 2)
	haproxy.Await(t, "both backends are up", allPass)

	sealed := makeDelegate(t, today(t), ca, "--node", "lb-1")
	why := []string{"the gate at " + old.GateAddress, "the old delegate is kept", "upgrade and restart healthgate"}
	rig.Lacks(t, lb.keeps(t, lb.up(t, "--delegate", sealed), 1, why...), upgraded.GateAddress)
	lb.keeps(t, lb.up(t, "--delegate", sealed, "--dry-run"), 1, why...)
	lb.keeps(t, lb.healthcert(t, "bootstrap", "--delegate", sealed), 1, why...)
	lb.keeps(t, lb.up(t, "--ca-key", ca.KeyFile), 0, why...)
	rig.Eventually(t, "both backends are up", allPass)
	rig.Lacks(t, haproxy.Log(), "is DOWN", "Reloading")

	old.upgradeGate(t)
	rig.Eventually(t, "the upgraded gate's backend is up", allPass)
	lb.up(t, "--delegate", sealed).Exits(t, 0, "wrote         the delegate")
	rig.Equal(t, lb.isSealed(t), true)
	haproxy.Await(t, "the hook reloads HAProxy", haproxy.Logged("Former worker"))
	rig.Eventually(t, "both gates admit the sealed delegate", allPass)
	_, sinceReload, _ := strings.Cut(haproxy.Log(), "Reloading")
	rig.Contains(t, sinceReload, "Former worker")
	rig.Lacks(t, sinceReload, "is DOWN")
}

func TestWhichGatesHoldBackANewDelegate(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	ca := agent.CA
	old, upgraded := startOldNode(t, agent, ""), startOldNode(t, agent, "")
	upgraded.upgradeGate(t)
	sealed := makeDelegate(t, today(t), ca, "--node", "lb-1")
	asking := func(t *testing.T, checker string, gates ...string) balancer {
		flags := []string{"--delegate", filepath.Dir(ca.UnsealedDelegate(t, "lb-1").CertFile), "--checker", checker}
		for _, gate := range gates {
			flags = append(flags, "--gate", gate)
		}
		return newBalancer(t, ca, flags...)
	}

	for _, checker := range []string{"blackbox", "prometheus", "jwks"} {
		t.Run("an old gate of "+checker, func(t *testing.T) {
			lb := asking(t, checker, old.GateAddress)
			lb.keeps(t, lb.up(t, "--delegate", sealed), 1, old.GateAddress)
			lb.up(t, "--delegate", sealed, "--gate", upgraded.GateAddress).Must(t)
		})
	}
	t.Run("not one that is down", func(t *testing.T) {
		lb := asking(t, "haproxy", rig.Addr(t), upgraded.GateAddress)
		lb.up(t, "--ca-key", ca.KeyFile).Must(t)
		rig.Equal(t, lb.isSealed(t), true)
	})
	t.Run("not one that refuses the old delegate too", func(t *testing.T) {
		lb := newBalancer(t, ca, "--ca-key", ca.KeyFile, "--gate", old.GateAddress)
		lb.up(t, "--delegate", sealed).Exits(t, 0, "wrote         the delegate")
		lb.healthcert(t, "verify").Exits(t, 1, "an older gate refuses a sealed delegate")
	})
	t.Run("none, if the old delegate is revoked", func(t *testing.T) {
		lb := asking(t, "haproxy", old.GateAddress)
		serial := loadDelegate(t, lb.path("state/delegate")).Leaf().SerialNumber.Text(16)
		rig.Write(t, lb.path("state/denied"), serial+"\n")
		lb.up(t, "--delegate", sealed).Exits(t, 0, old.GateAddress, "the old one is revoked")
		rig.Equal(t, lb.isSealed(t), true)
	})
	t.Run("one that does not allow the new name", func(t *testing.T) {
		lb := newBalancer(t, ca, "--delegate", sealed, "--gate", upgraded.GateAddress)
		lb.keeps(t, lb.up(t, "--node", "lb-2", "--ca-key", ca.KeyFile), 1, "add lb-2 to --allow")
	})
	t.Run("one that does not trust the new CA", func(t *testing.T) {
		lb, other := newBalancer(t, ca, "--delegate", sealed, "--gate", upgraded.GateAddress), rig.NewCA(t)
		up := lb.up(t, "--identity-ca", other.CertFile, "--ca-key", other.KeyFile)
		lb.keeps(t, up, 1, "trusts the new delegate's CA")
	})
	t.Run("one that admits another kind of issuer", func(t *testing.T) {
		block := fmt.Sprintf("issuer \"local\" {\n  cert_file = %q\n  key_file = %q\n}\n", ca.CertFile, ca.KeyFile)
		issuer := rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), block)
		lb := newBalancer(t, ca, "--issuer-config", issuer, "--gate", old.GateAddress)
		lb.keeps(t, lb.up(t, "--delegate", sealed), 1, old.GateAddress, "the old issuer is kept")
	})
}

func TestANodesOwnOldGateHoldsBackANewDelegate(t *testing.T) {
	t.Parallel()
	n := startOldNode(t, rig.StartNomad(t, rig.NomadOptions{}), "")
	ca, installed := n.Nomad.CA, filepath.Join(n.StateDir, "delegate")
	withCAKey := n.Healthcert(t, "bootstrap", "--ca-key", ca.KeyFile)
	withCAKey.Exits(t, 0, n.GateAddress, "the old delegate is kept")
	sealed := makeDelegate(t, today(t), ca, "--node", "node-1")
	n.Healthcert(t, "bootstrap", "--delegate", sealed).Exits(t, 1, n.GateAddress, "the old delegate is kept")
	rig.Equal(t, isSealed(t, installed), false)
	n.Probe(t).Must(t)

	n.upgradeGate(t)
	withCAKey.Must(t)
	rig.Equal(t, isSealed(t, installed), true)
	n.Probe(t).Must(t)
}

func TestAGateThatIsFoundInConsulHoldsBackANewDelegate(t *testing.T) {
	t.Parallel()
	agent, consul, port := rig.StartNomad(t, rig.NomadOptions{}), rig.StartConsul(t, rig.ConsulOptions{}), rig.Port(t)
	old := startOldNode(t, agent, "127.0.0.2:"+strconv.Itoa(port))
	service := rig.Fields{"ID": "_nomad-server-a", "Name": "nomad", "Tags": []string{"http"}, "Address": "127.0.0.2"}
	_, err := consul.API().OK(http.MethodPut, "/v1/agent/service/register", service.JSON(t))
	rig.Must(t, err)
	rig.Eventually(t, "the catalog has the agent", consul.API().Answers("/v1/catalog/service/nomad", "127.0.0.2"))

	// The checker blackbox gives the gates' port, which is 4649 otherwise. HAProxy knows of no gate.
	unsealed := filepath.Dir(agent.CA.UnsealedDelegate(t, "lb-1").CertFile)
	lb := newBalancer(t, agent.CA, "--delegate", unsealed, "--checker", "blackbox", "--gate", rig.Loopback(port))
	lb.up(t, "--checker", "haproxy").Must(t)
	up := lb.up(t, "--delegate", makeDelegate(t, today(t), agent.CA, "--node", "lb-1"))
	lb.up(t, "--ca-key", agent.CA.KeyFile, "--dry-run").Exits(t, 0, "found no gate on which to try the new delegate")
	up = up.With("CONSUL_HTTP_ADDR=" + consul.Address)
	lb.keeps(t, up, 1, old.GateAddress, "the old delegate is kept")

	old.upgradeGate(t)
	rig.Lacks(t, up.Exits(t, 0).Output(), "found no gate")
	rig.Equal(t, lb.isSealed(t), true)
}
