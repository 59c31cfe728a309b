package keycopy_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestGateWithoutRootFollowsTheAgentsKey(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	const gateUser, gateGroup = 61001, 61002
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	nomad, copies := n.Nomad, filepath.Join(rig.Dir(t), "copies")
	n.Bootstrap(t, "--ca-key", nomad.CA.KeyFile).Must(t)
	rig.Must(t, os.Chmod(filepath.Dir(nomad.KeyFile), 0o700))
	gate := func(flags ...string) rig.Cmd {
		return rig.Program(t, "healthgate", append([]string{"--config", n.Config}, flags...)...)
	}
	gate().As(gateUser, gateGroup).Exits(t, 1, "permission denied")
	gate("--copy-to", copies, "--copy-from", copies).Exits(t, 2, "cannot be given together")

	copier := gate("--copy-to", copies).As(0, gateGroup).Start(t)
	copier.Await(t, "the copies are made", rig.All(copier.Logged("ca.pem"), copier.Logged("agent.pem")))
	served := gate("--copy-from", copies).As(gateUser, gateGroup).Start(t)
	served.Await(t, "the check passes", n.Probe(t).ExitsWith(t, 0))
	pair := filepath.Join(copies, "agent.pem")
	rig.Command("cat", pair).As(gateUser, gateGroup+1).Exits(t, 1)
	rig.Command("touch", pair).As(gateUser, gateGroup).Exits(t, 1)

	presents := func(want rig.Cert) func() error {
		return rig.Presents(n.GateAddress, rig.TLSConfig(nomad.CA.Pool(), rig.LoadIdentity(t, n.Identity)), want)
	}
	replace := func(certFile, keyFile string) {
		rig.Write(t, nomad.CertFile, rig.Read(t, certFile))
		rig.Write(t, nomad.KeyFile, rig.Read(t, keyFile))
	}

	// A whole pair, but not an agent's: it is withheld, and the gate notices.
	replace(filepath.Join(n.StateDir, "delegate", "cert.pem"), filepath.Join(n.StateDir, "delegate", "key.pem"))
	copier.Await(t, "the delegate is refused", copier.Logged("is not an agent's certificate"))
	served.Await(t, "the gate misses its copy", served.Logged("agent.pem: no such file"))
	rig.Must(t, presents(nomad.Cert)())
	n.Probe(t).Must(t)

	next := nomad.CA.NomadCert(t, "server")
	replace(next.CertFile, next.KeyFile)
	served.Await(t, "the gate has the new key", presents(next))

	moved := nomad.CA.NomadCert(t, "server")
	rig.Edit(t, n.Config, nomad.CertFile, moved.CertFile)
	rig.Edit(t, n.Config, nomad.KeyFile, moved.KeyFile)
	served.Await(t, "the gate follows the config to other files", presents(moved))
	n.Probe(t).Must(t)

	renamed := nomad.CA.Agent(t, "server.global.corp")
	rig.Edit(t, n.Config, moved.CertFile, renamed.CertFile)
	rig.Edit(t, n.Config, moved.KeyFile, renamed.KeyFile)
	copier.Await(t, "another name is refused", copier.Logged("server.global.corp"))
	rig.Edit(t, n.Config, "agent {\n", "agent {\nserver_name = \"server.global.corp\"\n")
	served.Await(t, "it is copied once the config names it", presents(renamed))
	rig.Lacks(t, copier.Log(), "PRIVATE KEY")
	rig.Equal(t, copier.Stop(t), 0)
}
