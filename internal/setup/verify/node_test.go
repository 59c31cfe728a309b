package verify

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/rig"
)

// clientNode returns a node whose agent is a client at agentService's address.
func clientNode() node {
	n := node{config: new(config.Config)}
	n.config.Path, n.config.Node = config.DefaultPath, "node-1"
	n.Agent.Client, n.Agent.Advertised.HTTP, n.Agent.Consul.ClientService = true, agentService.Endpoint, agentService.Name
	return n
}

func expect(t *testing.T, got Check, want Result, detail string) {
	t.Helper()
	if got.Result != want || !strings.Contains(got.Detail, detail) {
		t.Errorf("got %s %q, want %s with %q", got.Result, got.Detail, want, detail)
	}
}

func TestJudgeFailSafeChecks(t *testing.T) {
	const id = "_nomad-client-x"
	judge := func(tcp, verdict, output string, others ...string) Check {
		checks := map[string]consul.Check{
			heartbeat.TCPCheck.ID(id): {Status: tcp}, heartbeat.VerdictCheck.ID(id): {Status: verdict, Output: output},
		}
		for key, check := range checks {
			if check.Status == "" {
				delete(checks, key)
			}
		}
		for _, other := range others {
			checks[other] = consul.Check{}
		}
		return judgeService(Check{}, "consul", agentService, []consul.Instance{unchecked(id)}, checks)
	}
	expect(t, judge("passing", "passing", "healthy"), Pass, "verdict is passing")
	expect(t, judge("passing", "critical", "unhealthy: no leader"), Pass, "verdict is critical")
	expect(t, judge("passing", "passing", "cannot tell: no gate"), Fail, "no gate")
	expect(t, judge("", "passing", "healthy"), Fail, "without our TCP check")
	expect(t, judge("passing", "", ""), Fail, "without our verdict")
	expect(t, judge("critical", "passing", "healthy"), Fail, "TCP check fails")
	expect(t, judge("passing", "passing", "healthy", heartbeat.TTLCheck.ID(id)), Fail, "consul-ttl")
}

func TestJudgeHeartbeatAndRelay(t *testing.T) {
	expect(t, judgeHeartbeat(consul.Check{Status: "passing"}), Pass, "watching")
	expect(t, judgeHeartbeat(consul.Check{Status: "warning", Output: "cannot tell: why"}), Fail, "why")
	expect(t, judgeHeartbeat(consul.Check{Status: "critical"}), Fail, "silent")
	expect(t, judgeHeartbeat(consul.Check{}), Fail, "does not have it")
	relay := func(status int, body string) Check {
		return judgeRelay("there", httpclient.Reply{Status: status, Body: []byte(body)}, nil)
	}
	expect(t, relay(503, "unhealthy\n"), Pass, "unhealthy")
	expect(t, relay(200, "cannot tell\n"), Fail, "cannot tell")
	expect(t, relay(200, "<html>"), Fail, "another program")
}

func TestJudgeAgreement(t *testing.T) {
	registry := func(status, notes, tag string) consul.Registry {
		return consul.Registry{
			Services: map[string]consul.Service{"s": {ID: "s", Tags: []string{tag}}},
			Checks:   map[string]consul.Check{ourCheckID: {ServiceID: "s", Status: status, Notes: notes}},
		}
	}
	local := registry("critical", "new", "a")
	judge := func(local, catalog consul.Registry) Check {
		return clientNode().judgeAgreement(consulView{local: local, catalog: catalog})
	}
	expect(t, judge(local, registry("critical", "new", "a")), Pass, "agrees")
	expect(t, judge(local, registry("passing", "new", "a")), Fail, "passing in the catalog")
	expect(t, judge(local, registry("critical", "old", "a")), Fail, "earlier registration")
	expect(t, judge(local, registry("critical", "new", "b")), Fail, "tags")
	expect(t, judge(local, consul.Registry{}), Fail, "lacks the check")
	expect(t, judge(consul.Registry{}, local), Fail, "still has")
}

func TestWhatConsulDoesNotSayIsNoPass(t *testing.T) {
	n, denied := clientNode(), errors.New("denied")
	expect(t, n.judgeToken("", nil), Pass, "may write")
	expect(t, n.judgeToken("nomad", api.StatusError{Code: 401}), Skipped, "ACLs off")
	expect(t, n.judgeToken("nomad", api.StatusError{Code: 404}), Unknown, "does not say")
	expect(t, n.judgeScripts(false, true, denied), Pass, "runs them")
	expect(t, n.judgeScripts(false, false, denied), Unknown, "before you reload")
	expect(t, judgeSilentConsul(Check{}, "consul-ttl", "there"), Fail, "there")
	expect(t, judgeSilentConsul(Check{}, "", "there"), Skipped, "no checker")
}

func TestJudgeRegistrationIgnoresAnotherAgent(t *testing.T) {
	judge := func(ports ...int) Check {
		local := consul.Registry{Services: map[string]consul.Service{
			"server": {ID: "_nomad-server-x", Service: "nomad", Port: 7000, Tags: []string{"http"}},
		}}
		for i, port := range ports {
			id := "_nomad-client-" + string(rune('a'+i))
			local.Services[id] = consul.Service{ID: id, Service: "nomad-client", Address: "192.0.2.1", Port: port, Tags: []string{"http"}}
		}
		return clientNode().judgeRegistration(local)
	}
	expect(t, judge(5656, 4646), Pass, "fits")
	expect(t, judge(5656), Fail, "port is 5656, and Nomad's config has 4646")
	expect(t, judge(), Unknown, "none of Nomad's")
}

func TestCompareEnvFiles(t *testing.T) {
	const want = "HEALTHPROBE_ARGS=\"--fail-safe --fallback 127.0.0.1:4646 gate://g\"\nCONSUL_HTTP_ADDR=\"a:1\"\n"
	compare := func(old, edited string) string {
		return strings.Join(compareEnvFiles(strings.Replace(want, old, edited, 1), want), "; ")
	}
	rig.Equal(t, compare("", ""), "")
	rig.Equal(t, compare("4646", "1"), "it has --fallback 127.0.0.1:1; it should have --fallback 127.0.0.1:4646")
	rig.Equal(t, compare("--fail-safe ", ""), "it should have --fail-safe")
	rig.Contains(t, compare("a:1", "b:2"), `it has CONSUL_HTTP_ADDR="b:2"`)
	rig.Contains(t, compare("gate://g", "'gate://g?type=client'"), "a client alone")
	rig.Contains(t, compare("\n", "\nOTHER=1\n"), "its text")
}

func TestDriftIsBlamedForFailuresButNeverForALeak(t *testing.T) {
	checks := func() []Check {
		return []Check{{Result: Unknown, Detail: "the gate"}, {Result: Leak, Detail: "let in"}}
	}
	blamed := blame(Check{Result: Fail, Request: "compare x"}, checks()...)
	expect(t, blamed[0], Unknown, "compare x")
	expect(t, blamed[1], Leak, "let in")
	expect(t, blame(Check{Result: Pass}, checks()...)[0], Unknown, "the gate")
}

func TestJudgeRenewer(t *testing.T) {
	n, now := clientNode(), time.Now()
	stopped := renewer.State{Found: true}
	expect(t, n.judgeRenewer(renewal{}), Skipped, "no sign")
	expect(t, n.judgeRenewer(renewal{packaged: true}), Fail, "neither")
	expect(t, n.judgeRenewer(renewal{packaged: true, serviceActive: true}), Fail, "earlier release")
	expect(t, n.judgeRenewer(renewal{packaged: true, timerActive: true, state: stopped}), Pass, "timer is on")
	expect(t, n.judgeRenewer(renewal{packaged: true, state: renewer.State{Found: true, Once: true}}), Pass, "cron")
	expect(t, n.judgeRenewer(renewal{now: now, state: renewer.State{LastTurn: now}}), Unknown, "make room")
	expect(t, n.judgeRenewer(renewal{now: now, configDigest: "b", state: renewer.State{Found: true, Config: "a", LastTurn: now}}), Fail, "another config")

	late := func(by time.Duration, once bool) Check {
		due := now.Add(-by)
		return n.judgeRenewals(renewal{now: now, state: renewer.State{Once: once}}, renew.Status{State: renew.Valid, NextRenewal: due, Expires: due.Add(80 * time.Hour)})
	}
	expect(t, late(20*time.Minute, false), Pass, "not overdue")
	expect(t, late(time.Hour, false), Fail, "has been due")
	expect(t, late(24*time.Hour, true), Pass, "not overdue")
	expect(t, late(41*time.Hour, true), Fail, "has been due")
	expect(t, n.judgeRenewals(renewal{}, renew.Status{State: renew.Valid, LastError: "sealed"}), Fail, "sealed")
}
