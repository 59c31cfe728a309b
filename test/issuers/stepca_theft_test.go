package issuers_test

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// A stepFleet is a step-ca that is set up as the page says, and one node whose gate obeys its CRL.
type stepFleet struct {
	stepSite
	ca   *rig.StepCA
	gate nodePage
}

func startStepFleet(t *testing.T) *stepFleet {
	t.Helper()
	agent := rig.StartNomad(t, rig.NomadOptions{CA: rig.NewCA(t)})
	f := &stepFleet{stepSite: newStepSite(t)}
	f.gate = f.open(t, rig.NewNode(t, agent)).forNode(t, "gate")
	f.gate.Follow(t, "Give step-ca a delegate", addJWK, addX5C)
	f.ca = f.start(t, f.gate)
	f.startProxy(t)
	f.gate.installPassword(t)
	f.gate.startGate(t, addJWK, "lb-1", "lb-2")
	f.gate.Follow(t, "Revoking")
	return f
}

// host opens the page for another host. The page's commands run in the CA's directory.
func (f *stepFleet) host(t *testing.T, node string, n *rig.Node) nodePage {
	t.Helper()
	r := f.open(t, n).forNode(t, node)
	r.Dir = f.gate.Dir
	return r
}

func (f *stepFleet) newHost(t *testing.T, node string) nodePage {
	t.Helper()
	return f.host(t, node, nodeWithoutAgent(t, f.ca.CA, node+".global.nomad"))
}

// installPassword does the first line of "Set the node up".
func (r nodePage) installPassword(t *testing.T) {
	t.Helper()
	const name = "provisioner-password"
	rig.Write(t, filepath.Join(r.node.Dir, "secrets", name), rig.Read(t, filepath.Join(r.Dir, name)))
}

// addProvisioner adds a JWK provisioner for the host, and waits until step-ca has reloaded.
func (f *stepFleet) addProvisioner(t *testing.T, host nodePage) {
	t.Helper()
	host.Follow(t, addJWK, "Reload the CA")
	f.ca.Await(t, "step-ca has the provisioner", f.ca.As(rig.Cert{}).Answers("/provisioners", f.newestKey(t)))
}

// newestKey returns the encrypted key of the provisioner that was added last, which step-ca shows to anyone.
func (f *stepFleet) newestKey(t *testing.T) string {
	t.Helper()
	var config struct {
		Authority struct {
			Provisioners []struct{ EncryptedKey string }
		}
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Read(t, filepath.Join(f.gate.Dir, "ca.json"))), &config))
	provisioners := config.Authority.Provisioners
	return provisioners[len(provisioners)-1].EncryptedKey
}

func (f *stepFleet) enrol(t *testing.T, host nodePage) {
	t.Helper()
	f.addProvisioner(t, host)
	host.saveIssuer(t, addJWK)
	host.Follow(t, "Set the node up")
}

// respond shows that the theft works, carries out the page's four steps, and shows that it no longer does.
func (f *stepFleet) respond(t *testing.T, holder, thief nodePage, removeTheProvisioner string) {
	t.Helper()
	loot := []rig.Cert{thief.identity(t), thief.issue(t), holder.identity(t)}
	f.gate.assertAdmits(t, loot...)
	thiefRevokes := func(identity rig.Cert) rig.Cmd {
		return thief.healthcert(t, "revoke", "--serial", identity.Leaf().SerialNumber.Text(16))
	}
	victim := f.gate.identity(t)
	thiefRevokes(victim).Exits(t, 0, "at the CA")
	f.gate.assertRefuses(t, victim)
	thiefRevokes(loot[0]).Must(t) // so that the list has a serial that is revoked already

	holder.Follow(t, removeTheProvisioner)
	f.addProvisioner(t, holder)
	holder.Follow(t, "List the certificates")
	holder.saveIssuer(t, addJWK)
	holder.Follow(t, "Set the node up", "Give the host a new identity", "Revoke the list")
	f.gate.Follow(t, "Give the host a new identity")

	thief.healthcert(t, "issue").Exits(t, 1, "step-ca at")
	thiefRevokes(holder.identity(t)).Exits(t, 1, "step-ca at")
	f.gate.assertRefuses(t, loot...)
	f.gate.assertAdmits(t, holder.identity(t), f.gate.identity(t))
}

func TestAStolenStepCACredentialIsShutOut(t *testing.T) {
	t.Parallel()
	f := startStepFleet(t)
	byPassword, byAgentKey := f.newHost(t, "lb-1"), f.newHost(t, "lb-2")

	t.Run("a password", func(t *testing.T) {
		f.enrol(t, byPassword)
		thief := f.newHost(t, "lb-1")
		thief.installPassword(t)
		thief.saveIssuer(t, addJWK).Must(t)
		// healthcert fetches the key anew each time, but a thief can keep it.
		tokenOfKeptKey := f.keepKey(t, thief)
		rig.Must(t, f.signWith(t, tokenOfKeptKey.Must(t)))
		f.respond(t, byPassword, thief, "A stolen password")
		rig.Fails(t, f.signWith(t, tokenOfKeptKey.Must(t)), "401")
	})
	t.Run("an agent's key", func(t *testing.T) {
		byAgentKey.saveIssuer(t, addX5C).Must(t)
		stolen := rig.NewNomad(t, rig.NomadOptions{CA: f.ca.CA, Cert: byAgentKey.node.Nomad.Cert})
		thief := f.host(t, "lb-2", rig.NewNode(t, stolen))
		thief.saveIssuer(t, addX5C).Must(t)
		f.respond(t, byAgentKey, thief, "A stolen agent key")
	})
	t.Run("the delegate", func(t *testing.T) {
		f.gate.obeyTheAgentCA(t, f.gate, f.url()+"/1.0/crl")
		in := func(name string) string { return filepath.Join(f.gate.Dir, name) }
		pair, err := keyfile.ReadPair(in("delegate/cert.pem"), in("delegate-key.pem"), in("ca-password"), "")
		rig.Must(t, err)
		stolen := rig.Save(t, pair)
		forge := func() rig.Cert { return stolen.Identity(t, rig.Name(t, "lb-1", policy.Health)) }
		loot := forge()
		f.gate.assertAdmits(t, loot)

		f.ca.Stop(t)
		f.gate.Follow(t, "A stolen delegate")
		f.ca = f.start(t, f.gate)
		for _, host := range []nodePage{f.gate, byPassword, byAgentKey} {
			host.Follow(t, "Give the host a new identity")
		}
		f.gate.Follow(t, "Revoke the old delegate")

		f.gate.assertRefuses(t, loot, forge())
		f.gate.assertAdmits(t, byPassword.identity(t), byAgentKey.identity(t), f.gate.identity(t))
		revoked := byPassword.identity(t)
		byPassword.healthcert(t, "revoke", "consul").Exits(t, 0, "at the CA")
		f.gate.assertRefuses(t, revoked) // so the new delegate's CRL is obeyed
	})
}

// keepKey decrypts the key of the thief's provisioner, and returns a command that prints a token signed with it.
func (f *stepFleet) keepKey(t *testing.T, thief nodePage) rig.Cmd {
	t.Helper()
	step := func(args ...string) rig.Cmd {
		return rig.Command(append([]string{rig.Peer(t, "step")}, args...)...).With(thief.Env...).In(thief.Dir)
	}
	decrypt := step("crypto", "jwe", "decrypt", "--password-file", "provisioner-password")
	decrypt.Stdin = f.newestKey(t)
	key := rig.Write(t, filepath.Join(rig.Dir(t), "key.json"), decrypt.Must(t))
	return step("ca", "token", policy.CommonName, "--offline", "--key", key, "--provisioner", "healthcert-"+thief.name,
		"--ca-config", "/no/such/file", "--ca-url", f.url(), "--root", "nomad-agent-ca.pem",
		"--san", rig.Name(t, thief.name, policy.Health).String())
}

// signWith asks step-ca for the identity of lb-1 with a one-time token.
func (f *stepFleet) signWith(t *testing.T, token string) error {
	t.Helper()
	csr, _ := conformance.Request(t, policy.Profile{Name: rig.Name(t, "lb-1", policy.Health)})
	request := rig.Fields{
		"csr": string(pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeRequest, Bytes: csr.Raw})),
		"ott": strings.TrimSpace(token),
	}
	_, err := f.ca.As(rig.Cert{}).OK(http.MethodPost, "/1.0/sign", request.JSON(t))
	return err
}
