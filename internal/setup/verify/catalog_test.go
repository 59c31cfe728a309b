package verify

import (
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/test/rig"
)

const ourCheckID = consul.CheckPrefix + "client-http-4646"

var agentService = nomadconf.Service{Name: "nomad-client", Listener: nomad.HTTP, Endpoint: network.HostPort{Host: "192.0.2.1", Port: 4646}}

// unchecked returns agentService as the catalog lists it with only its node's check.
func unchecked(id string) consul.Instance {
	return consul.Instance{
		Service: consul.Service{ID: id, Address: "192.0.2.1", Port: 4646, Tags: []string{"http"}},
		Checks:  []consul.Check{{CheckID: "serfHealth", Status: "passing"}},
	}
}

// checked returns agentService as the catalog lists it with our check.
func checked(status, output string) consul.Instance {
	instance := unchecked("ours")
	instance.Checks = append(instance.Checks, consul.Check{CheckID: ourCheckID, ServiceID: "ours", Status: status, Output: output})
	return instance
}

func TestJudgeService(t *testing.T) {
	otherHost, otherPort, otherTag := unchecked("a"), unchecked("b"), unchecked("c")
	otherHost.Service.Address, otherPort.Service.Port, otherTag.Service.Tags = "192.0.2.2", 5656, []string{"rpc"}
	type catalog = []consul.Instance
	passing := checked("passing", "healthy")
	for name, c := range map[string]struct {
		kind      checker.Kind
		instances catalog
		want      Result
		detail    string
	}{
		"a healthy agent":            {checker.ConsulScript, catalog{passing}, Pass, "which is passing"},
		"an unhealthy agent":         {checker.ConsulScript, catalog{checked("critical", "unhealthy: no leader")}, Pass, "which is critical"},
		"other services are ignored": {checker.ConsulScript, catalog{otherHost, otherPort, otherTag, passing}, Pass, "which is passing"},
		"a second, unchecked entry":  {checker.ConsulScript, catalog{passing, unchecked("_nomad-x")}, Fail, "consul services deregister -id _nomad-x"},
		"our file is not loaded":     {checker.ConsulScript, catalog{otherHost}, Fail, "reload Consul"},
		"the probe only warns":       {checker.ConsulScript, catalog{checked("warning", "no gate")}, Fail, "cannot tell: no gate"},
		"the script has not run":     {checker.ConsulScript, catalog{checked("critical", "")}, Unknown, "has not run yet"},
		"the script is missing":      {checker.ConsulScript, catalog{checked("critical", "no such file")}, Fail, "cannot run its check"},
		"the heartbeat reports":      {checker.ConsulTTL, catalog{checked("critical", "connection refused")}, Pass, "which is critical"},
		"the heartbeat never ran":    {checker.ConsulTTL, catalog{unchecked("_nomad-x")}, Fail, "Start healthprobe-heartbeat"},
		"the heartbeat stopped":      {checker.ConsulTTL, catalog{checked("critical", "TTL expired")}, Fail, "has lapsed"},
		"Nomad has not registered":   {checker.ConsulTTL, nil, Fail, "Nomad must register itself"},
		"the relay reports":          {checker.ConsulHTTP, catalog{checked("critical", "503 Service Unavailable")}, Pass, "which is critical"},
		"the relay is down":          {checker.ConsulHTTP, catalog{checked("critical", "connection refused")}, Fail, "start healthprobe-relay"},
	} {
		t.Run(name, func(t *testing.T) {
			got := judgeService(Check{}, c.kind, agentService, c.instances, nil)
			rig.Equal(t, got.Result, c.want)
			rig.Contains(t, got.Detail, c.detail)
		})
	}
}

func TestTheLocalCopyOfACheckWinsOverTheCatalogs(t *testing.T) {
	old := []consul.Instance{checked("critical", "TTL expired")}
	local := map[string]consul.Check{ourCheckID: {Status: "passing"}}
	rig.Equal(t, judgeService(Check{}, checker.ConsulTTL, agentService, old, nil).Result, Fail)
	rig.Equal(t, judgeService(Check{}, checker.ConsulTTL, agentService, old, local).Result, Pass)
}

func TestTheCatalogIsSkippedWhenThereIsNothingToLookFor(t *testing.T) {
	for detail, setup := range map[string]record.Setup{
		"the checker is haproxy":           {Choices: record.Choices{Checker: checker.HAProxy}},
		"the agent's services are unknown": {AgentGuessed: true},
		"this host has no agent":           {AgentGuessed: true, Choices: record.Choices{Checker: checker.HAProxy}},
	} {
		setup.Agent.Consul.Access.Address = rig.Addr(t)
		checks := node{Setup: setup}.checkConsul(t.Context(), Check{})
		rig.Equal(t, len(checks), 1)
		rig.Equal(t, checks[0].Result, Skipped)
		rig.Contains(t, checks[0].Detail, detail)
	}
}
