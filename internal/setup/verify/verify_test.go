package verify

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/test/rig"
)

// errAlert has the form in which crypto/tls reports the peer's alert.
var errAlert = &net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}

func TestAReportIsOKUnlessARowIsAProblem(t *testing.T) {
	for result, c := range map[Result]struct {
		ok      bool
		printed string
	}{
		Pass: {true, "pass"}, Skipped: {true, "skipped"},
		Leak: {false, "LEAK"}, Fail: {false, "FAIL"}, Unknown: {false, "UNKNOWN"},
	} {
		report := NewReport([]Check{{Result: Pass}, Check{}.withResult(result, "two\n\tlines"), {Result: Pass}})
		rig.Equal(t, report.OK, c.ok)
		var out strings.Builder
		rig.Must(t, report.Print(&out))
		row := strings.Split(out.String(), "\n")[2]
		rig.Equal(t, strings.Join(strings.Fields(row), " "), c.printed+" two lines")
	}
}

func TestTheAgentsRefusalCountsOnlyWithBothControls(t *testing.T) {
	for name, c := range map[string]struct {
		err                   error
		control, atGate, want Result
	}{
		"a TLS alert":                          {errAlert, Pass, Pass, Pass},
		"the agent hangs up":                   {io.EOF, Pass, Pass, Pass},
		"the agent answers":                    {nil, Pass, Pass, Leak},
		"an answer is a leak without controls": {nil, Unknown, Fail, Leak},
		"the port refuses the control too":     {errAlert, Unknown, Pass, Unknown},
		"the gate refuses the identity too":    {errAlert, Pass, Fail, Unknown},
		"nothing listens":                      {syscall.ECONNREFUSED, Pass, Pass, Unknown},
		"the agent stays silent":               {os.ErrDeadlineExceeded, Pass, Pass, Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Equal(t, judgeAgentRefusal(Check{}, c.err, c.control, c.atGate).Result, c.want)
		})
	}
}

func TestTheGatesAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		label  protocol.Result
		err    error
		// The result if this is the answer to each kind of request.
		ownRoute, forbiddenRoute, forbiddenCaller Result
	}{
		"a healthy agent":     {200, protocol.FromAgent, nil, Pass, Leak, Leak},
		"an unhealthy agent":  {500, protocol.FromAgent, nil, Pass, Leak, Leak},
		"the agent's own 403": {403, protocol.FromAgent, nil, Pass, Leak, Leak},
		"the gate's 403":      {403, protocol.Refused, nil, Fail, Pass, Leak},
		"the agent is down":   {502, protocol.AgentDown, nil, Fail, Leak, Leak},
		"not a gate":          {200, "", nil, Fail, Leak, Leak},
		"a TLS alert":         {0, "", errAlert, Fail, Unknown, Pass},
		"nothing listens":     {0, "", syscall.ECONNREFUSED, Unknown, Unknown, Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			reply := httpclient.Reply{Status: c.status, Header: http.Header{}}
			reply.Header.Set(protocol.ResultHeader, string(c.label))
			rig.Equal(t, judgeOwnRoute(Check{}, reply, c.err).Result, c.ownRoute)
			rig.Equal(t, judgeForbiddenRoute(Check{}, reply, c.err).Result, c.forbiddenRoute)
			rig.Equal(t, judgeForbiddenCaller(Check{}, reply, c.err).Result, c.forbiddenCaller)
		})
	}
}
