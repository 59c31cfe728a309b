package up_test

import (
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// testRefusals spoils one thing at a time about a command that works.
func testRefusals(t *testing.T, agent *rig.Nomad) {
	m := newMachine(t, agent)
	file := func(text string) string { return rig.Write(t, filepath.Join(rig.Dir(t), "file"), text) }
	delegateFor := func(name string) []string {
		dir := filepath.Join(rig.Dir(t), name)
		rig.Program(t, "healthcert", "delegate", "--ca-cert", agent.CA.CertFile, "--ca-key", agent.CA.KeyFile, "--node", name, "--out", dir).Must(t)
		return []string{"--delegate", dir}
	}
	tokenIn := func(path string) []string { return []string{"--consul-token-file", path} }
	// nomadWith adds a file to the config that healthcert reads. The running agent knows nothing of it.
	nomadWith := func(text string) []string {
		return []string{"--nomad-config", rig.Write(t, filepath.Join(rig.Dir(t), "more.hcl"), text)}
	}
	paths, delegate, token := m.paths(), delegateFor("node-1"), tokenIn(m.tokenFile)
	closed := file(rig.Read(t, m.tokenFile))
	rig.Must(t, os.Chmod(closed, 0o600))
	serverOnly := agent.CA.Agent(t, "server.global.nomad", func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	taken, err := net.Listen("tcp", m.GateAddress)
	rig.Must(t, err)

	before := m.files(t)
	refuses := func(what, fix string, flags ...[]string) {
		t.Helper()
		command := m.healthcert(t, "up", slices.Concat(append([][]string{paths}, flags...)...)...)
		rig.Lacks(t, command.Exits(t, 1, what, fix, "Nothing was written").Output(), rig.Read(t, m.tokenFile), agent.ConsulToken)
		problem := runJSON(t, command, 1).Problems[0]
		rig.Contains(t, problem.What, what)
		rig.Contains(t, problem.Fix, fix)
		rig.Equal(t, m.files(t), before)
		rig.Equal(t, m.takeCalls(), "")
	}
	refuses("is in use", "--gate-listen", delegate, token)
	all := runJSON(t, m.healthcert(t, "up", slices.Concat(paths, delegateFor("node-2"))...), 1)
	rig.Contains(t, fmt.Sprint(all.Problems), "cannot sign for this node", "no token", "is in use")
	rig.Must(t, taken.Close())

	const newToken = "consul acl token create"
	refuses("no token", newToken, delegate)
	refuses("does not know the token", newToken, delegate, tokenIn(file("11111111-2222-3333-4444-555555555555")))
	refuses(`write the service "nomad"`, newToken, delegate, tokenIn(file(m.consul.Token(t, `service "web" { policy = "write" }`))))
	refuses("cannot read "+closed, "chgrp healthprobe", delegate, tokenIn(closed))
	refuses("cannot read "+closed, "chgrp 61002", delegate, tokenIn(closed), []string{"--no-start", "--group", "61002"})
	refuses("Consul does not answer", "systemctl start consul", delegate, token, nomadWith(fmt.Sprintf("consul {\n address = %q\n}", rig.Addr(t))))
	refuses("cannot sign for this node", "healthcert delegate --node node-1", delegateFor("node-2"), token)
	refuses("refuses its own certificate", "nomad tls cert create", delegate, token,
		nomadWith(fmt.Sprintf("tls {\n cert_file = %q\n key_file = %q\n}", serverOnly.CertFile, serverOnly.KeyFile)))
	rig.Must(t, m.detached())

	m.healthcert(t, "up", slices.Concat(paths, delegate, token)...).Exits(t, 0, "is up")
	m.healthcert(t, "down").Must(t)
}
