package failsafe_test

import (
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestDownKeepsALiveAgentInDNSAndADeadOneOut(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{ACL: true}))
	down := func() {
		rig.Equal(t, n.heartbeat.Stop(t), 0)
		n.Healthcert(t, "down").Must(t)
		rig.Must(t, lacksCheck(n.consul, n.Nomad.Address(), anyCheck)())
	}
	n.startHeartbeat(t)
	down()
	holds(t, time.Second, "the live agent is in DNS", n.inDNS)

	n.Bootstrap(t).Must(t)
	n.startHeartbeat(t)
	n.Nomad.Kill()
	rig.Eventually(t, "the TCP checks fail", rig.All(n.outOfDNS, n.consul.API().Answers(
		`/v1/agent/checks?filter=CheckID+matches+"^healthcert-tcp-"+and+Status=="critical"`, "tcp-client-")))
	time.Sleep(time.Second) // each of the four runs once in that time
	down()
	holds(t, time.Second, "the dead agent is out of DNS", n.outOfDNS)
}
