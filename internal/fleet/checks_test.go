package fleet

import (
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/test/rig"
)

// instance makes a service whose checks are given as ID=STATUS or ID=STATUS=OUTPUT.
func instance(id string, checks ...string) consul.Instance {
	i := consul.Instance{Node: "a", Service: consul.Service{ID: id}}
	for _, check := range checks {
		parts := append(strings.Split(check, "="), "")
		i.Checks = append(i.Checks, consul.Check{CheckID: parts[0], Status: parts[1], Output: parts[2]})
	}
	return i
}

func TestStates(t *testing.T) {
	const (
		own, beatID, file = "_nomad-client-x", "healthcert-heartbeat-a", "healthcert-client-http-4646"
		tcp, verdict, ttl = "healthcert-tcp-client-x=", "healthcert-verdict-client-x=", "healthcert-ttl-client-x="
		consulDown        = "serfHealth=critical"
	)
	beat := func(status string, more ...string) consul.Instance {
		return instance(beatID, append(more, beatID+"="+status)...)
	}
	well := instance(own, tcp+"passing", verdict+"passing")
	type all = []consul.Instance
	for name, c := range map[string]struct {
		has  all
		want State
		why  string
	}{
		"attached":                         {all{well, beat("passing")}, OK, ""},
		"behind NAT, with no TCP check":    {all{instance(own, verdict+"passing"), beat("warning")}, Unwatched, "cannot tell"},
		"killed":                           {all{instance(own, tcp+"critical", verdict+"passing"), beat("critical")}, Unhealthy, "port"},
		"frozen":                           {all{instance(own, tcp+"passing", verdict+"critical"), beat("passing")}, Unhealthy, "health check"},
		"stopped, or dropped by Consul":    {all{beat("warning")}, Unhealthy, "not registered"},
		"not yet in the catalog":           {all{beat("passing")}, Unwatched, "does not show"},
		"a dead heartbeat":                 {all{well, beat("critical")}, Unwatched, "silent"},
		"restarted under a dead one":       {all{instance(own), beat("critical")}, Unwatched, "silent"},
		"a verdict and no heartbeat":       {all{well}, Unwatched, "missing"},
		"a dead Consul agent":              {all{instance(own, verdict+"passing", consulDown), beat("passing", consulDown)}, Unwatched, "Consul agent"},
		"a dead Consul agent, unchecked":   {all{instance(own, consulDown)}, Unchecked, "no check here"},
		"a second agent with no checks":    {all{well, instance("_nomad-client-y"), beat("passing")}, Unchecked, "one of"},
		"a leftover of an earlier address": {all{well, instance("_nomad-client-y", "healthcert-tcp-client-y=critical"), beat("passing")}, OK, ""},
		"a server beside a well client":    {all{well, instance("_nomad-server-y", "healthcert-verdict-server-y=critical"), beat("passing")}, Unhealthy, "health check"},
		"only checks that are not ours":    {all{instance(own, "_nomad-check-1=passing", own+"=passing")}, Unchecked, "no check here"},
		"a failing check that isn't ours":  {all{instance(own, verdict+"passing", "_node_maintenance=critical"), beat("passing")}, OK, ""},
		"a script":                         {all{instance(file, file+"=passing")}, OK, ""},
		"a script that cannot tell":        {all{instance(file, file+"=warning")}, Unwatched, "cannot tell"},
		"a script that fails":              {all{instance(file, file+"=critical")}, Unhealthy, "health check"},
		"a stand-in alone":                 {all{instance(file, file+"-port=passing")}, Unchecked, "no check here"},
		"a stand-in with a heartbeat":      {all{instance(file, "healthcert-verdict-"+file+"=passing"), beat("passing")}, OK, ""},
		"a TTL":                            {all{instance(own, ttl+"passing")}, OK, ""},
		"a TTL that has run out":           {all{instance(own, ttl+"critical=TTL expired (last output before timeout follows): healthy")}, Unwatched, "silent"},
		"a TTL that fails":                 {all{instance(own, ttl+"critical=unhealthy: No cluster leader")}, Unhealthy, "health check: No cluster leader"},
	} {
		t.Run(name, func(t *testing.T) {
			found := catalog{nodes: map[string]registrations{}}
			for _, i := range c.has {
				found.add(i)
			}
			got := found.assess(time.Now(), DefaultSilentAfter).Nodes[0]
			rig.Equal(t, got.State, c.want)
			rig.Contains(t, string(got.Why), c.why)
		})
	}
}
