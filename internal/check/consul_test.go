package check

import (
	"errors"
	"net"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

const serviceID = "_nomad-client-x"

func clientService(id, address string, port int) consul.Service {
	return consul.Service{ID: id, Service: "nomad-client", Address: address, Port: port, Tags: []string{"http"}}
}

// clientPlan returns a node whose agent is a client at 192.0.2.1:4646, and whose Consul has the services.
func clientPlan(services ...consul.Service) (p node.Plan) {
	p.Spec.HasAgent = true
	p.Facts.Agent.Client = true
	p.Facts.Agent.Advertised.HTTP = network.HostPort{Host: "192.0.2.1", Port: 4646}
	p.Facts.Agent.MayRegisterAt = []network.HostPort{p.Facts.Agent.Advertised.HTTP}
	p.Facts.Agent.Consul.ClientService = "nomad-client"
	p.Facts.Consul.Local.Services = map[string]consul.Service{}
	for _, s := range services {
		p.Facts.Consul.Local.Services[s.ID] = s
	}
	return p
}

func TestRegistrationIgnoresOtherAgents(t *testing.T) {
	rate := func(services ...consul.Service) node.Finding {
		p := clientPlan(services...)
		p.Spec.Checkers = node.Checkers{{Kind: render.Consul}}
		return nomadIsRegistered(t.Context(), p)[0]
	}
	ours := clientService(serviceID, "192.0.2.1", 4646)
	otherPort := clientService("_nomad-client-a", "192.0.2.1", 5656)
	otherHost := clientService("_nomad-client-b", "192.0.2.2", 4646)
	expect(t, rate(otherPort, otherHost, ours), pass, "fits")
	expect(t, rate(otherPort), fail, "no http.nomad-client at 192.0.2.1:4646 (the address that it has is 192.0.2.1:5656)")
	expect(t, rate(otherHost), fail, "at 192.0.2.1:4646 (the address that it has is 192.0.2.2:4646)")
	expect(t, rate(), fail, restartNomad)
}

func TestRateChecks(t *testing.T) {
	rate := func(tcp, verdict, ttl, output string) node.Finding {
		checks := map[string]consul.Check{}
		for id, status := range map[string]string{
			consul.TCPCheck.ID(serviceID):     tcp,
			consul.VerdictCheck.ID(serviceID): verdict,
			consul.TTLCheck.ID(serviceID):     ttl,
		} {
			if status != "" {
				checks[id] = consul.Check{Status: status, Output: output}
			}
		}
		return rateChecks(row{}, serviceID, checks)
	}
	expect(t, rate("passing", "passing", "", "healthy"), pass, "verdict is passing")
	expect(t, rate("passing", "critical", "", "unhealthy: no leader"), pass, "verdict is critical")
	expect(t, rate("passing", "passing", "", "cannot tell: no gate"), fail, "no gate")
	expect(t, rate("", "passing", "", "healthy"), fail, "without our TCP check")
	expect(t, rate("passing", "", "", ""), fail, "without our verdict")
	expect(t, rate("critical", "passing", "", "healthy"), fail, "TCP check fails")
	expect(t, rate("passing", "passing", "passing", "healthy"), fail, "consul-ttl")
}

func TestUpWaitsForATrialAndOnlyWarnsOnceAllHaveFailed(t *testing.T) {
	rate := func(trial string) node.Finding {
		return rateChecks(row{}, serviceID, map[string]consul.Check{
			consul.VerdictCheck.ID(serviceID):                 {Status: "passing"},
			consul.TrialCheck.ID(serviceID) + "-192.0.2.1:80": {Status: trial},
		})
	}
	rig.Equal(t, rate("warning").IsVital, true)
	rig.Equal(t, rate("critical").IsVital, false)
	expect(t, rate("critical"), fail, "Consul cannot connect to 192.0.2.1:80")
}

func TestRateOwnService(t *testing.T) {
	expect(t, rateOwnService(consul.Check{Status: "passing"}), pass, "watching")
	expect(t, rateOwnService(consul.Check{Status: "warning", Output: "cannot tell: why"}), fail, "why")
	expect(t, rateOwnService(consul.Check{Status: "critical"}), fail, "silent")
	expect(t, rateOwnService(consul.Check{}), fail, "does not have it")
}

func TestDisagreements(t *testing.T) {
	registry := func(status, notes, tag string) consul.Registry {
		return consul.Registry{
			Services: map[string]consul.Service{"s": {ID: "s", Tags: []string{tag}}},
			Checks:   map[string]consul.Check{consul.CheckPrefix + "c": {ServiceID: "s", Status: status, Notes: notes}},
		}
	}
	compare := func(local, catalog consul.Registry) string { return strings.Join(disagreements(local, catalog), "; ") }
	local := registry("critical", "new", "a")
	rig.Equal(t, compare(local, registry("critical", "new", "a")), "")
	rig.Contains(t, compare(local, registry("passing", "new", "a")), "passing in the catalog")
	rig.Contains(t, compare(local, registry("critical", "old", "a")), "earlier registration")
	rig.Contains(t, compare(local, registry("critical", "new", "b")), "tags")
	rig.Contains(t, compare(local, consul.Registry{}), "lacks the check")
	rig.Contains(t, compare(consul.Registry{}, local), "still has")
}

func TestConsulFailure(t *testing.T) {
	explain := func(err error) node.Finding { return consulFailure(node.Plan{}, consul.Options{Namespace: "x"}, err) }
	inTransport := func(err error) error { return &url.Error{Op: "Get", Err: err} }
	expect(t, explain(inTransport(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})), fail, "systemctl start consul")
	expect(t, explain(inTransport(os.ErrDeadlineExceeded)), fail, "does not answer in time")
	expect(t, explain(inTransport(errAlert)), fail, "something listens")
	expect(t, explain(errors.New("no such file")), fail, "cannot be used")
	expect(t, explain(api.StatusError{Code: 403, Body: "ACL not found"}), unknown, "consul acl token create")
	expect(t, explain(api.StatusError{Code: 400}), fail, `refuses Nomad's namespace "x":`)
	expect(t, explain(api.StatusError{Code: 500, Body: "No cluster leader"}), fail, "cannot serve")
}

func TestANodeWithoutTheHeartbeat(t *testing.T) {
	rate := func(p node.Plan) node.Finding { return withoutHeartbeat(t.Context(), p)[0] }
	expect(t, rate(node.Plan{}), skipped, "no agent")

	p := clientPlan(clientService(serviceID, "192.0.2.1", 4646))
	expect(t, rate(p), skipped, "services are unknown")
	p.Facts.Launch.Config = []string{"nomad.d"}
	expect(t, rate(p), fail, "without our check")
	p.Facts.Consul.Local.Checks = map[string]consul.Check{"own": {ServiceID: serviceID, Status: "critical"}}
	expect(t, rate(p), fail, "its check is critical")
	p.Facts.Consul.Local.Checks = map[string]consul.Check{"own": {ServiceID: serviceID, Status: "passing"}}
	expect(t, rate(p), pass, "it has its check")
	p.Facts.Consul.Err = errors.New("down")
	expect(t, rate(p), skipped, "cannot be asked")
}

func TestStandInStatus(t *testing.T) {
	var p node.Plan
	rig.Equal(t, len(standInStatus(t.Context(), p)), 0)
	p.Facts.Have.StandIn.Path = "file"
	expect(t, standInStatus(t.Context(), p)[0], pass, "until Nomad next restarts")
	p.Facts.StandInCanGo = true
	expect(t, standInStatus(t.Context(), p)[0], pass, "can go")
}
