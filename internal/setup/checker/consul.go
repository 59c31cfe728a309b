package checker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
)

// consulCheckInterval is how often Consul runs a check. With the default timeouts, a
// frozen agent leaves DNS within 13 s, even if its gate is frozen too.
const consulCheckInterval = 5 * time.Second

// NomadDropIn is the Nomad config that stops Nomad from registering itself. Consul
// does not start if a file attaches a check to a service that no file defines, so
// our file must define the services as well as the checks.
const NomadDropIn = `# Written by healthcert. Consul's own config defines this agent's services,
# with the health checks that Nomad cannot give them.
consul {
  auto_advertise = false
}
`

// servicesFile is our file in Consul's config directory.
type servicesFile struct {
	Services []serviceDefinition `json:"services"`
}

type serviceDefinition struct {
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Tags    []string          `json:"tags"`
	Address string            `json:"address,omitempty"`
	Port    int               `json:"port"`
	Meta    map[string]string `json:"meta,omitempty"`
	Token   string            `json:"token,omitempty"`
	Checks  []checkDefinition `json:"checks"`
}

type checkDefinition struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	Notes    string   `json:"notes,omitempty"`
	Args     []string `json:"args,omitempty"`
	HTTP     string   `json:"http,omitempty"`
	TCP      string   `json:"tcp,omitempty"`
	Interval string   `json:"interval"`
	Timeout  string   `json:"timeout"`
	// Status holds until the check first runs. Consul's default, critical, would leave a gap in DNS.
	Status string `json:"status,omitempty"`
}

func consulScript(n Node) ([]byte, error) {
	return consulServices(n, func(s nomadconf.Service) checkDefinition {
		args := append([]string{n.Probe, "check"}, n.probeFlags()...)
		if needsOnlyLiveness(s) {
			args = append(args, "--liveness")
		}
		return checkDefinition{Args: append(args, n.gateTarget(s.Mode.Query()))}
	})
}

func consulScriptSteps(Node) []string {
	return []string{`Allow local script checks: set enable_local_script_checks = true in Consul's config, and restart Consul if that is new`}
}

// consulHTTP checks the HTTP service through the relay. The rpc and serf services get
// plain TCP checks, because the relay reports health and they need only liveness.
func consulHTTP(n Node) ([]byte, error) {
	relay := network.TCP(n.RelayAddress(ConsulHTTP)).Local()
	return consulServices(n, func(s nomadconf.Service) checkDefinition {
		switch s.Listener {
		case nomad.RPC:
			return checkDefinition{TCP: n.Agent.Local.RPC.String()}
		case nomad.Serf:
			return checkDefinition{TCP: n.Agent.Local.Serf.String()}
		}
		return checkDefinition{HTTP: "http://" + relay.Addr + "/"}
	})
}

func relayArgs(n Node) []string {
	return slices.Concat([]string{"--listen", n.RelayAddress(ConsulHTTP)}, n.probeFlags(), []string{n.agentTarget()})
}

// needsOnlyLiveness reports whether a service must stay in DNS while its agent runs, healthy
// or not. Servers find each other through rpc and serf, and are unhealthy until they have
// elected a leader.
func needsOnlyLiveness(s nomadconf.Service) bool { return s.Listener != nomad.HTTP }

// consulServices defines the services that Nomad would register, each with one check.
func consulServices(n Node, checkFor func(nomadconf.Service) checkDefinition) ([]byte, error) {
	var file servicesFile
	for _, s := range n.Agent.Services() {
		// The ID has the port because two agents may share a Consul agent, and the mode
		// because the server and client services may share a name.
		id := fmt.Sprintf("%s%s-%s-%d", consul.CheckPrefix, s.Mode, s.Listener, s.Endpoint.Port)
		check := checkFor(s)
		check.ID, check.Status, check.Notes = id, consul.Passing, consul.TokenNote(n.ConsulToken)
		check.Interval, check.Timeout = consulCheckInterval.String(), n.checkerTimeout().String()
		if check.Name = "Nomad " + string(s.Mode) + " health"; needsOnlyLiveness(s) {
			check.Name = "Nomad " + string(s.Mode) + " liveness"
		}
		file.Services = append(file.Services, serviceDefinition{
			ID: id, Name: s.Name, Tags: s.Tags, Address: s.Endpoint.Host, Port: s.Endpoint.Port,
			Meta:  map[string]string{"external-source": "nomad"}, // as Nomad registers them
			Token: n.ConsulToken, Checks: []checkDefinition{check},
		})
	}
	return file.encode()
}

// AsFirstReleased returns a rendered Consul file without the fields that the first release did not
// write. A node that has exactly that file works, so bootstrap has no reason to rewrite it.
func AsFirstReleased(text []byte) ([]byte, error) {
	var file servicesFile
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	for i := range file.Services {
		file.Services[i].Meta, file.Services[i].Checks[0].Status, file.Services[i].Checks[0].Notes = nil, "", ""
	}
	return file.encode()
}

func (file servicesFile) encode() ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(file)
	return out.Bytes(), err
}

// RenderForLoading is Render for a file that Consul may load now. Its checks start as passing only if the agent
// is running: that one must stay in DNS, and any other must not enter DNS before its first check.
func (s Spec) RenderForLoading(n Node) ([]byte, error) {
	text, err := s.Render(n)
	if err == nil && s.DefinesServices && probe.LookAtAgent(n.Agent.Local.HTTP.String(), time.Second) == probe.AgentRefuses {
		return StartingCritical(text)
	}
	return text, err
}

// StartingCritical returns a rendered Consul file whose checks are critical until they first run.
func StartingCritical(text []byte) ([]byte, error) { return withFirstStatus(text, "") }

// StartingPassing returns a rendered Consul file whose checks pass until they first run.
func StartingPassing(text []byte) ([]byte, error) { return withFirstStatus(text, consul.Passing) }

func withFirstStatus(text []byte, status string) ([]byte, error) {
	var file servicesFile
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	for i := range file.Services {
		for j := range file.Services[i].Checks {
			file.Services[i].Checks[j].Status = status
		}
	}
	return file.encode()
}
