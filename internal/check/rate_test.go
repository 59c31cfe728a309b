package check

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	pass    = node.Pass
	fail    = node.Fail
	leak    = node.Leak
	unknown = node.Unknown
	skipped = node.Skipped
)

// errAlert has the form in which crypto/tls reports the peer's alert.
var errAlert = &net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}

func expect(t *testing.T, got node.Finding, want node.Result, words string) {
	t.Helper()
	if got.Result != want || !strings.Contains(got.String(), words) {
		t.Errorf("got %s %q, want %s with %q", got.Result, got, want, words)
	}
}

func reply(status int, body string) httpclient.Reply {
	return httpclient.Reply{Status: status, Header: http.Header{}, Body: []byte(body)}
}

func TestAReportIsOKUnlessARowIsAProblem(t *testing.T) {
	for result, printed := range map[node.Result]string{
		pass: "pass verify", skipped: "skipped verify", node.Note: "skipped verify note:",
		leak: "LEAK verify", fail: "FAIL verify", unknown: "UNKNOWN verify",
	} {
		finding := row{}.finding(result, "fix", "two\n\tlines")
		report := NewReport([]node.Finding{{Result: pass}, finding, {Result: pass}})
		rig.Equal(t, report.OK, !result.IsProblem())
		var out strings.Builder
		rig.Must(t, report.Print(&out))
		line := strings.Split(out.String(), "\n")[2]
		rig.Equal(t, strings.Join(strings.Fields(line), " "), printed+" two lines; fix")
	}
}

func TestEveryCauseIsAnEarlierCheck(t *testing.T) {
	earlier := map[string]bool{}
	for _, check := range All() {
		for _, cause := range check.Causes {
			if !earlier[cause] {
				t.Errorf("%q does not come before %q", cause, check.Name)
			}
		}
		earlier[check.Name] = true
	}
}

func TestTheAgentsRefusalCountsOnlyWithBothControls(t *testing.T) {
	for name, c := range map[string]struct {
		err                   error
		control, atGate, want node.Result
	}{
		"a TLS alert":                          {errAlert, pass, pass, pass},
		"the agent hangs up":                   {io.EOF, pass, pass, pass},
		"the agent answers":                    {nil, pass, pass, leak},
		"an answer is a leak without controls": {nil, unknown, fail, leak},
		"the port refuses the control too":     {errAlert, unknown, pass, unknown},
		"the gate refuses the identity too":    {errAlert, pass, fail, unknown},
		"nothing listens":                      {syscall.ECONNREFUSED, pass, pass, unknown},
		"the agent stays silent":               {os.ErrDeadlineExceeded, pass, pass, unknown},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Equal(t, agentPort{}.rate(caller{}, c.err, c.control, c.atGate).Result, c.want)
		})
	}
}

func TestTheGatesAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		label  protocol.Result
		err    error
		// The result if this is the answer to each kind of request.
		ownRoute, forbiddenRoute, forbiddenCaller node.Result
	}{
		"a healthy agent":     {200, protocol.FromAgent, nil, pass, leak, leak},
		"an unhealthy agent":  {500, protocol.FromAgent, nil, node.Note, leak, leak},
		"the agent's own 403": {403, protocol.FromAgent, nil, fail, leak, leak},
		"the gate's 403":      {403, protocol.Refused, nil, fail, pass, leak},
		"the agent is down":   {502, protocol.AgentDown, nil, fail, leak, leak},
		"not a gate":          {200, "", nil, fail, leak, leak},
		"a TLS alert":         {0, "", errAlert, fail, unknown, pass},
		"nothing listens":     {0, "", syscall.ECONNREFUSED, unknown, unknown, unknown},
	} {
		t.Run(name, func(t *testing.T) {
			answer := reply(c.status, `{"client": {}}`)
			answer.Header.Set(protocol.ResultHeader, string(c.label))
			rig.Equal(t, rateOwnRoute(row{}, policy.Health, answer, c.err).Result, c.ownRoute)
			rig.Equal(t, rateForbiddenRoute(row{}, answer, c.err).Result, c.forbiddenRoute)
			rig.Equal(t, rateForbiddenCaller(row{}, answer, c.err).Result, c.forbiddenCaller)
		})
	}
}

func TestWhatNomadAnswersOnTheOtherRoutes(t *testing.T) {
	rig.Equal(t, isFromNomad(policy.Metrics, reply(200, `{"Gauges": []}`)), true)
	rig.Equal(t, isFromNomad(policy.JWKS, reply(500, "No cluster leader")), true)
	rig.Equal(t, isFromNomad(policy.Metrics, reply(200, "<html>")), false)
	rig.Equal(t, isFromNomad(policy.JWKS, reply(404, "{}")), false)
}

func TestRateRelay(t *testing.T) {
	expect(t, rateRelay("there", reply(503, "unhealthy\n"), nil), skipped, "unhealthy")
	expect(t, rateRelay("there", reply(200, "cannot tell\n"), nil), fail, "cannot tell")
	expect(t, rateRelay("there", reply(200, "<html>"), nil), fail, "another program")
}

func TestRatePublisher(t *testing.T) {
	keys, errDown := []byte("keys"), errors.New("down")
	expect(t, ratePublisher("there", reply(200, "keys"), nil, keys, nil), pass, "Nomad's keys")
	expect(t, ratePublisher("there", reply(200, "others"), nil, keys, nil), fail, "another program")
	expect(t, ratePublisher("there", reply(200, ""), nil, nil, errDown), fail, "another program")
	expect(t, ratePublisher("there", reply(502, ""), nil, keys, nil), fail, "old settings")
	expect(t, ratePublisher("there", reply(502, ""), nil, nil, errDown), node.Note, "no server")
	expect(t, ratePublisher("there", reply(0, ""), errDown, keys, nil), fail, "no answer")
}

func TestRateRenewer(t *testing.T) {
	now := time.Now()
	onSystemd := func(state renewer.State, active node.Unit) node.Finding {
		var p node.Plan
		p.Systemd.Running, p.Spec.IsUnitConfig = true, true
		p.Facts.Have.Units = map[node.Unit]node.UnitState{active: {Active: true}}
		return rateRenewer(p, state, "current", now)
	}
	expect(t, rateRenewer(node.Plan{}, renewer.State{}, "", now), node.Note, "no sign")
	expect(t, onSystemd(renewer.State{}, node.GateUnit), fail, "neither")
	expect(t, onSystemd(renewer.State{}, node.RenewerUnit), fail, "does not say on which config")
	expect(t, onSystemd(renewer.State{Found: true}, node.RenewTimer), pass, "timer is on")
	fromCron := renewer.State{Found: true, Once: true, NextPassBy: now.Add(time.Hour)}
	expect(t, onSystemd(fromCron, ""), pass, "cron")
	expect(t, onSystemd(renewer.State{Found: true, Once: true}, ""), fail, "has stopped")
	expect(t, rateRenewer(node.Plan{}, fromCron, "", now.Add(2*time.Hour)), fail, "has stopped")
	var enabled node.Plan
	enabled.Facts.Have.Units = map[node.Unit]node.UnitState{node.RenewerUnit: {Enabled: true}}
	expect(t, rateRenewer(enabled, fromCron, "", now), fail, "has stopped")
	expect(t, onSystemd(renewer.State{LastActive: now}, ""), unknown, "make room")
	expect(t, onSystemd(renewer.State{Found: true, Config: "old", LastActive: now}, ""), fail, "another config")
	expect(t, onSystemd(renewer.State{Found: true, Config: "current", LastActive: now}, ""), pass, "current config")
}

func TestRateRenewal(t *testing.T) {
	now := time.Now()
	late := func(by time.Duration, isFromCron bool) node.Finding {
		const halfALife = 84 * time.Hour
		due := now.Add(-by)
		id := renew.Status{State: renew.Valid, Issued: due.Add(-halfALife), NextRenewal: due, Expires: due.Add(halfALife)}
		return rateRenewal(id, isFromCron, "", now)
	}
	expect(t, late(20*time.Minute, false), pass, "not overdue")
	expect(t, late(time.Hour, false), fail, "has been due")
	expect(t, late(24*time.Hour, true), pass, "not overdue")
	expect(t, late(29*time.Hour, true), fail, "less than a third")
	expect(t, rateRenewal(renew.Status{State: renew.Valid, LastError: "sealed"}, false, "", now), fail, "sealed")
}

func TestListenersOverlap(t *testing.T) {
	for other, want := range map[string]bool{
		"127.0.0.1:1000": true, "0.0.0.0:1000": true, "[::]:1000": true, ":1000": true,
		"127.0.0.2:1000": false, "127.0.0.1:1001": false,
	} {
		l := listener{address: network.TCP("127.0.0.1:1000")}
		if got := l.overlaps(listener{address: network.TCP(other)}); got != want {
			t.Errorf("%s: got %t", other, got)
		}
	}
}

func TestRerunReplacesAFlagInEverySpelling(t *testing.T) {
	for _, given := range []string{"", "--group a", "--group=a", "-group a", "--group a -group=b"} {
		var p node.Plan
		p.Spec.CommandLine = strings.Fields("healthcert up " + given + " --json")
		rig.Equal(t, rerun(p, groupFlag, "x y"), "healthcert up --json --group 'x y'")
	}
}
