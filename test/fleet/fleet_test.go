// Package fleet_test runs "healthcert fleet" against real Consul.
package fleet_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

type row struct {
	Node, State, Why, Version, Expires string
	AgentExpires                       string `json:"agent_expires"`
	CAExpires                          string `json:"ca_expires"`
	VerifyHTTPSClient                  string `json:"verify_https_client"`
	DelegateSerial                     string `json:"delegate_serial"`
	CRLNumber                          string `json:"crl_number"`
}

type report struct {
	OK    bool
	Nodes []row
}

// fleet returns the command, on a machine with no config.
func fleet(t testing.TB, address, token string, flags ...string) rig.Cmd {
	t.Helper()
	return rig.Program(t, "healthcert", append([]string{"fleet"}, flags...)...).With("CONSUL_HTTP_ADDR="+address, "CONSUL_HTTP_TOKEN="+token)
}

// survey also checks that the exit code and "ok" agree.
func survey(t testing.TB, address string, flags ...string) (r report) {
	t.Helper()
	result := fleet(t, address, "", append(flags, "--json")...).Run(t)
	decoder := json.NewDecoder(strings.NewReader(result.Stdout))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		t.Fatalf("%v in:\n%s", err, result.Output())
	}
	rig.Equal(t, result.Code, map[bool]int{true: 0, false: 1}[r.OK])
	return r
}

func (r report) states() string {
	var states []string
	for _, n := range r.Nodes {
		states = append(states, n.Node+"="+n.State)
	}
	return strings.Join(states, " ")
}

// A member is a Nomad agent with a Consul agent of its own.
type member struct {
	*rig.Node
	heartbeat *rig.Process
}

// check puts the checker "consul" on an agent.
func check(t *testing.T, agent *rig.Nomad, flags ...string) member {
	t.Helper()
	m := member{Node: rig.NewNode(t, agent)}
	token := rig.Write(t, filepath.Join(m.Dir, "token"), agent.Consul.RootToken)
	steps := m.Bootstrap(t, append(flags, "--checker", "consul", "--ca-key", agent.CA.KeyFile, "--consul-token-file", token)...).Must(t)
	m.StartGate(t)
	m.heartbeat = rig.StartPrinted(t, steps, "heartbeat", "--ttl", "3s")
	return m
}

func TestTheStatesOfARealCluster(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	token := consul.NomadToken(t)
	shows := func(states string) func() error {
		return func() error {
			if got := survey(t, consul.Address).states(); got != states {
				return fmt.Errorf("got %q, want %q", got, states)
			}
			return nil
		}
	}
	server := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: token, AlsoClient: true})
	rig.Eventually(t, "a server that is a client too has one row", shows("consul-1=unchecked"))

	list := filepath.Join(rig.Dir(t), "fleet.crl")
	revoke := func(flags ...string) {
		rig.Program(t, "healthcert", append([]string{"revoke", "--ca-cert", server.CA.CertFile, "--ca-key", server.CA.KeyFile, "--crl", list}, flags...)...).Must(t)
	}
	revoke("--new", "--serial", "01")
	first := check(t, server, "--crl", list)
	rig.Eventually(t, "it is checked", shows("consul-1=ok"))
	fleet(t, consul.Address, "").Exits(t, 0, "NODE", "consul-1  ok")

	identity := rig.LoadIdentity(t, first.Identity)
	for _, number := range []string{"1", "2"} {
		first.Healthcert(t, "renew", "--once").Must(t)
		rig.Eventually(t, "the heartbeat reports the CRL", consul.API().Answers("/v1/catalog/service/healthcert", `"crl_number":"`+number+`"`))
		got := survey(t, consul.Address).Nodes[0]
		rig.Equal(t, got.CRLNumber, number)
		rig.Equal(t, got.Expires, identity.Leaf().NotAfter.UTC().Format(time.RFC3339))
		rig.Contains(t, strings.ReplaceAll(got.DelegateSerial, ":", ""), identity.Chain[1].SerialNumber.Text(16))
		rig.Equal(t, first.Healthcert(t, "--version").Must(t), "healthcert "+got.Version+"\n")
		revoke("--serial", "0"+number+"0f")
	}
	// The notes hold the time of the registration.
	registration := func() string {
		body, err := consul.API().Get("/v1/health/checks/healthcert?filter=Node==%22consul-1%22")
		rig.Must(t, err)
		var checks []struct{ Notes string }
		rig.Must(t, json.Unmarshal([]byte(body), &checks))
		return checks[0].Notes
	}
	registered := registration()

	join := func(name, service string) *rig.Nomad {
		agent := rig.NewNomad(t, rig.NomadOptions{Name: name, Join: server, Consul: consul.StartClient(t, rig.ClientOptions{Name: name}), ConsulToken: token})
		rig.Edit(t, filepath.Join(agent.ConfigDir, "consul.hcl"), "{", fmt.Sprintf("{\nclient_service_name = %q", service))
		agent.Start(t)
		return agent
	}
	killed, silent := check(t, join("killed", "batch"), "--crl", list), check(t, join("silent", "nomad-client"), "--crl", list)
	join("untouched", "gpu")
	rig.Eventually(t, "the clients join, whatever their services are called", shows("consul-1=ok killed=ok silent=ok untouched=unchecked"))

	killed.Nomad.Kill()
	silent.heartbeat.Kill()
	rig.Eventually(t, "each node is in another state", shows("consul-1=ok killed=unhealthy silent=unwatched untouched=unchecked"))
	fleet(t, consul.Address, "").Exits(t, 1, "the heartbeat is silent", "1 of 4 nodes are ok, with 1 unhealthy, 1 unwatched, 1 unchecked")

	killed.Nomad.Consul.Kill()
	rig.Eventually(t, "a dead Consul agent's checks count for nothing", shows("consul-1=ok killed=unwatched silent=unwatched untouched=unchecked"))
	rig.Equal(t, registration(), registered)

	server.Stop(t)
	rig.Eventually(t, "a stopped agent keeps its row", shows("consul-1=unhealthy killed=unwatched silent=unwatched untouched=unchecked"))
}

func TestANodeAtRestWritesToTheCatalogOnlyToDateItsReport(t *testing.T) {
	t.Parallel()
	// Consul would otherwise put off the write of a check's changed output for minutes.
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, Extra: `check_update_interval = "100ms"`})
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t)}))
	token := rig.Write(t, filepath.Join(n.Dir, "token"), consul.RootToken)
	steps := n.Bootstrap(t, "--checker", "consul", "--consul-token-file", token).Must(t)
	n.StartGate(t)
	const every = 4 * time.Second
	rig.StartPrinted(t, steps, "heartbeat", "--report-every", every.String())
	rig.Eventually(t, "it is ok", fleet(t, consul.Address, "").ExitsWith(t, 0))

	date := func() time.Time {
		body, err := consul.API().Get("/v1/catalog/service/healthcert")
		rig.Must(t, err)
		var services []struct{ ServiceMeta struct{ Reported time.Time } }
		rig.Must(t, json.Unmarshal([]byte(body), &services))
		return services[0].ServiceMeta.Reported
	}
	nextDate := func(last time.Time) (next time.Time) {
		rig.Eventually(t, "the report gets a new date", func() error {
			if next = date(); next.Equal(last) {
				return errors.New("it has the same")
			}
			return nil
		})
		return next
	}
	// Consul's agent logs each write to the catalog, even one that changes nothing there.
	ourWrite := regexp.MustCompile(`Synced \w+: \w+=healthcert-`)
	writes := func() int { return len(ourWrite.FindAllString(consul.Log(), -1)) }
	first := nextDate(date())
	time.Sleep(every / 4) // for the log line
	before := writes()
	last := nextDate(nextDate(nextDate(first)))
	time.Sleep(every / 4)
	rig.Equal(t, writes()-before, 3)
	rig.Equal(t, last.Sub(first) >= 3*every, true)

	// The node CA ends later than the agent's CA.
	got := survey(t, consul.Address).Nodes[0]
	rig.Equal(t, got.AgentExpires, n.Nomad.Cert.Leaf().NotAfter.UTC().Format(time.RFC3339))
	rig.Equal(t, got.CAExpires, n.Nomad.CA.Leaf().NotAfter.UTC().Format(time.RFC3339))
	rig.Equal(t, got.VerifyHTTPSClient, "on")
	nodeCA := rig.Load(t, filepath.Join(n.StateDir, "delegate/cert.pem"), filepath.Join(n.StateDir, "delegate/key.pem")).Leaf()
	fleet(t, consul.Address, "", "node-1").Exits(t, 0, nodeCA.NotAfter.UTC().Format(time.RFC3339))
	rig.Must(t, consul.API().Answers("/v1/catalog/service/healthcert", string(revocation.KeyIDOf(nodeCA)))())
}
