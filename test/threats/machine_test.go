package threats_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	stateDir  = "/var/lib/healthcert"
	tokenFile = "/var/lib/healthcert/consul-token"
)

// A machine is one host of a cluster.
type machine struct {
	*rig.Sandbox
	// nomad and consul are nil on a machine with no agent.
	nomad  *rig.Nomad
	consul *rig.Consul
}

func newMachine(t *testing.T, lan *rig.LAN, name, workDir string) *machine {
	t.Helper()
	return &machine{Sandbox: rig.NewSandbox(t, lan, name, workDir)}
}

// identity returns a copy of the certificate and the key that an identity has now.
func (m *machine) identity(t *testing.T, name string) rig.Cert {
	t.Helper()
	return rig.Save(t, rig.LoadIdentity(t, m.Path(stateDir+"/"+name)).Pair)
}

// signer returns a copy of the machine's delegate or node CA.
func (m *machine) signer(t *testing.T) rig.Cert {
	t.Helper()
	dir := m.Path(stateDir + "/delegate")
	return rig.Save(t, rig.Load(t, dir+"/cert.pem", dir+"/key.pem").Pair)
}
