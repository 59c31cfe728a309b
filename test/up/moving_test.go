package up_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func retiredCheckers() []string { return []string{"consul-script", "consul-ttl", "consul-http"} }

// A retiredNode is a machine that an earlier release has set up with a retired checker.
type retiredNode struct {
	*machine
	standIn, dropIn string
}

func newRetiredNode(t *testing.T, acl bool) retiredNode {
	t.Helper()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: acl, OnlyPassing: true})
	m := newMachine(t, rig.NewNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), ACL: true}))
	return retiredNode{m, filepath.Join(consul.ConfigDir, "healthcert-node-1.json"), filepath.Join(m.Nomad.ConfigDir, "zz-healthcert.hcl")}
}

// install puts the programs from a directory at the machine's own path, as a package does.
func (m *machine) install(t *testing.T, from string) {
	t.Helper()
	for _, program := range []string{"healthcert", "healthgate", "healthprobe"} {
		path := filepath.Join(m.bin, program)
		rig.Must(t, os.Link(filepath.Join(from, program), path+".new"))
		rig.Must(t, os.Rename(path+".new", path))
	}
}

// setUp follows the release's manual. Nomad starts only if it is not running, and so with the release's drop-in.
func (n retiredNode) setUp(t *testing.T, release rig.Release, checker string) {
	t.Helper()
	n.install(t, filepath.Dir(release.Binary(t, "healthcert")))
	flags, units := []string{"--group", "healthprobe"}, []string{gate, renewer}
	switch checker {
	case "consul-script":
		flags = []string{"--group", "consul"}
	case "consul-http":
		flags, units = append(flags, "--relay-listen", rig.Addr(t)), append(units, relay)
	case "consul-ttl":
		units = append(units, heartbeat)
	}
	// The second release takes Nomad's token for a Consul file. No checker needed to write the service "healthcert".
	if n.consul.ACL && (release == rig.FirstRelease || checker == "consul-ttl") {
		token := n.consul.Token(t, `service "nomad" { policy = "write" } node_prefix "" { policy = "read" }`)
		flags = append(flags, "--consul-token-file", rig.Write(t, filepath.Join(rig.Dir(t), "token"), token))
	}
	n.healthcert(t, "bootstrap", slices.Concat(n.paths(), flags, []string{"--ca-key", n.Nomad.CA.KeyFile, "--checker", checker})...).Must(t)
	if n.Nomad.Process == nil {
		n.Nomad.Start(t)
		n.Nomad.AwaitHealthy(t)
	}
	n.run(t, append([]string{"systemctl", "enable", "--now"}, units...)...).Must(t)
	rig.Eventually(t, "the gate serves", rig.Listening(n.GateAddress))
	n.consul.Reload(t)
	rig.Eventually(t, "the retired checks pass", rig.All(n.consul.Passing(3), inDNS(n.Nomad)))
}

func (n retiredNode) upgrade(t *testing.T) {
	t.Helper()
	n.install(t, filepath.Dir(rig.Binary(t, "healthcert")))
	n.healthcert(t, "package", "after-install").Must(t)
}

func TestARetiredCheckerStaysInDNSThroughTheUpgradeAndTheMove(t *testing.T) {
	t.Parallel()
	for i, release := range rig.Releases() {
		for j, checker := range retiredCheckers() {
			t.Run(string(release)+" "+checker, func(t *testing.T) {
				t.Parallel()
				n := newRetiredNode(t, (i+j)%2 == 0) // so each checker is tried with ACLs and without
				n.setUp(t, release, checker)
				stop := rig.Throughout(t, "the agent is in DNS", inDNS(n.Nomad))
				n.upgrade(t)
				rig.Eventually(t, "verify passes", n.healthcert(t, "verify").ExitsWith(t, 0))

				agentFiles := n.agentFiles(t)
				n.healthcert(t, "bootstrap", "--gate-listen", rig.Addr(t)).Exits(t, 2, "may change only its issuer", "Nothing was written")
				n.healthcert(t, "bootstrap", "--ca-key", n.Nomad.CA.KeyFile, "--gate-listen", n.GateAddress).Must(t)
				var token []string
				if n.consul.ACL {
					n.healthcert(t, "up").Exits(t, 1, "consul acl token create", "Nothing was written")
					token = []string{"--consul-token-file", n.tokenFile}
				}
				rig.Equal(t, n.agentFiles(t), agentFiles)

				rig.Equal(t, runJSON(t, n.healthcert(t, "up", token...), 0).Checker, "consul")
				rig.Contains(t, rig.Read(t, n.path("etc/healthcert/healthcert.hcl")), `group = "healthprobe"`)
				rig.Lacks(t, n.agentFiles(t)+n.units(), n.dropIn, relay)
				n.healthcert(t, "verify").Must(t)
				rig.Equal(t, runJSON(t, n.healthcert(t, "up"), 0).Changed, false)
				stop()

				n.Nomad.Kill()
				rig.Eventually(t, "a killed agent leaves DNS", n.consul.Resolves("nomad"))
			})
		}
	}
}

// TestTheStandIn starts Nomad with the drop-in, and restarts it only at the very end.
func TestTheStandIn(t *testing.T) {
	t.Parallel()
	n := newRetiredNode(t, true)
	n.setUp(t, rig.SecondRelease, "consul-http")
	stop := rig.Throughout(t, "the agent is in DNS", inDNS(n.Nomad))
	n.install(t, filepath.Dir(rig.Binary(t, "healthcert")))
	toConsul := []string{"--consul-token-file", n.tokenFile}

	// The user consul owns that directory, and points our file at one of root's.
	outside := rig.Dir(t)
	rig.Write(t, filepath.Join(outside, "root.json"), rig.Read(t, n.standIn))
	rig.Must(t, os.Chmod(outside, 0o700))
	rig.Must(t, os.Rename(n.standIn, n.standIn+".real"))
	before := rig.Snapshot(t, outside)
	for _, target := range []string{outside, filepath.Join(outside, "root.json")} {
		rig.Must(t, os.Symlink(target, n.standIn))
		n.healthcert(t, "up", toConsul...).Exits(t, 1, "not a regular file")
		n.healthcert(t, "down", "--purge").Exits(t, 1, "not a regular file")
		rig.Must(t, os.Remove(n.standIn))
	}
	rig.Equal(t, rig.Snapshot(t, outside), before)
	rig.Must(t, os.Rename(n.standIn+".real", n.standIn))

	// Without consul.service, no token at hand may reload Consul. The programs run on until the operator has.
	rig.Must(t, os.Remove(n.path("units/consul.service.pid")))
	for range 2 {
		n.healthcert(t, "down").Exits(t, 1, `run "consul reload"`)
		rig.Contains(t, n.units(), "running "+relay)
	}
	n.consul.Reload(t)

	// The move goes one way, so a failure after it leaves the stand-in.
	fix := n.breakUnit(t, heartbeat)
	n.healthcert(t, "up", append(toConsul, "--wait", "2s")...).Exits(t, 1, "Rolled back, apart from the stand-in")
	fix()
	rig.Lacks(t, rig.Read(t, n.standIn), "healthprobe", `"http":`)
	n.healthcert(t, "verify").Exits(t, 1, "without our check", "healthcert up")

	n.healthcert(t, "down", "--purge").Exits(t, 0, n.standIn+" keeps the agent in DNS")
	rig.Lacks(t, n.files(t)+n.units(), n.dropIn, "key.pem", "running")
	n.healthcert(t, "up", n.firstFlags()...).Exits(t, 0, n.standIn+" keeps the agent in DNS")
	rig.Eventually(t, "the heartbeat has attached to the stand-in", n.consul.Passing(3*3+1))
	stop()

	rig.Equal(t, n.Nomad.Stop(t), 0)
	n.Nomad.Start(t)
	rig.Eventually(t, "Nomad registers itself again", n.consul.Passing(3*3+2*3+1))
	rig.Throughout(t, "the agent is in DNS", func() error {
		ports, err := n.consul.Lookup("nomad")
		if err == nil && len(slices.Compact(ports)) != 3 {
			err = errors.New("a port is missing")
		}
		return err
	})
	// Nomad's own checks start as critical, and the stand-in must outlast that.
	rig.Eventually(t, "up removes the stand-in", func() error {
		if output := n.healthcert(t, "up").Must(t); !strings.Contains(output, "removed       "+n.standIn) {
			return errors.New(output)
		}
		return nil
	})
	rig.Eventually(t, "only Nomad's own services are left", n.attached)
	rig.Lacks(t, n.agentFiles(t), n.standIn)
}

func TestDownLeavesNoStandInWhereNothingRuns(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	bootstrap := n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile)
	bootstrap.Args[0] = rig.FirstRelease.Binary(t, "healthcert")
	bootstrap.Exits(t, 0, "zz-healthcert.hcl", "healthcert-node-1.json")
	n.Healthcert(t, "down").Exits(t, 0, "node-1 is down")
	rig.Lacks(t, rig.Snapshot(t, filepath.Dir(n.Nomad.ConfigDir)), "healthcert")
}

func TestDownNeedsNoNomad(t *testing.T) {
	t.Parallel()
	m := newMachine(t, startAgent(t, rig.ConsulOptions{}, false))
	m.healthcert(t, "up", m.firstFlags()...).Must(t)
	m.Nomad.Kill()
	rig.Must(t, os.RemoveAll(m.Nomad.ConfigDir))
	m.healthcert(t, "down", "--purge").Must(t)
	rig.Eventually(t, "Consul has nothing of ours", m.detached)
	rig.Lacks(t, rig.Snapshot(t, m.path("etc"), m.Dir), "healthcert.hcl", m.StateDir)
}

func TestADropInThatNomadsCommandLineNamesIsEmptied(t *testing.T) {
	t.Parallel()
	n := newRetiredNode(t, false)
	n.setUp(t, rig.SecondRelease, "consul-script")
	n.upgrade(t)
	files, err := filepath.Glob(filepath.Join(n.Nomad.ConfigDir, "*"))
	rig.Must(t, err)
	var flags []string
	for _, file := range files {
		flags = append(flags, "--nomad-config", file)
	}
	n.healthcert(t, "up", flags...).Exits(t, 0, "emptied", "Take "+n.dropIn+" out of Nomad's command line")
	n.healthcert(t, "verify").Must(t)
	rig.Lacks(t, rig.Read(t, n.dropIn), "auto_advertise")
	rig.Command(append([]string{rig.Peer(t, "nomad"), "config", "validate"}, files...)...).Must(t)
}
