package bootstrap

import (
	"testing"

	"github.com/healthcert/healthcert/internal/setup/checker"
)

func TestStepsForLeavingAChecker(t *testing.T) {
	const (
		restart       = "Restart Nomad, so that it registers itself again"
		restartAtOnce = "Restart Nomad at once, which removes the heartbeat's checks before they turn critical"
		reload        = "Reload Consul: consul reload"
		stopRelay     = "Stop the relay: systemctl disable --now healthprobe-relay"
		stopHeartbeat = "Stop the heartbeat: systemctl disable --now healthprobe-heartbeat"
	)
	equalLists(t, leavingSteps(checker.ConsulScript, false), restart, reload)
	equalLists(t, leavingSteps(checker.ConsulHTTP, false), restart, reload, stopRelay)
	equalLists(t, leavingSteps(checker.ConsulTTL, false), stopHeartbeat, restartAtOnce)
	equalLists(t, leavingSteps(checker.HTTP, false), stopRelay)
	equalLists(t, leavingSteps(checker.Consul, false), stopHeartbeat,
		"Take the heartbeat's checks and service out of Consul: healthcert down, or healthcert up to go on with another checker")
	equalLists(t, leavingSteps(checker.HAProxy, false), "Take what came from haproxy.cfg out of the checker's own config")
	equalLists(t, leavingSteps("from-a-later-release", false), "Stop using the checker from-a-later-release")

	// A next checker that defines the services has its own steps for Nomad and Consul.
	equalLists(t, leavingSteps(checker.ConsulScript, true))
	equalLists(t, leavingSteps(checker.ConsulHTTP, true), stopRelay)
	equalLists(t, leavingSteps(checker.ConsulTTL, true), stopHeartbeat)
}
