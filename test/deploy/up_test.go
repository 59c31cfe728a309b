//go:build system && linux

package deploy_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

const tokenFile = "/var/lib/healthcert/consul-token"

// An upTest tries two versions of the package on a live node.
type upTest struct {
	liveNode
	older, newer string
}

// Each step starts from the state that the one before left.
func TestSystemUp(t *testing.T) {
	older, newer := release(t, "1.0.0"), release(t, "1.0.1")
	n := startSecureNode(t, onlyPassing)
	u := upTest{n, upload(t, n.Machine, older+".deb"), upload(t, n.Machine, newer+".deb")}
	nomad, consul := u.history(t, "nomad"), u.history(t, "consul")
	stopPolling := rig.Throughout(t, "the agent is in DNS", u.inDNS)

	u.Sh(t, `dpkg --install "$1"`, u.older)
	rig.Equal(t, strings.Count(u.followRemedies(t), "consul acl "), 1)
	rig.Eventually(t, "the checks pass", u.checked)
	u.Sh(t, `cp -p "$1" /root/consul-token`, tokenFile)

	files := u.agentFiles(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"purging", func(t *testing.T) { u.remove(t, "--purge") }},
		{"a unit that cannot start rolls back", u.rollBack},
		{"installing and one up", u.installAndUp},
		{"a second up", u.secondUp},
		{"the key publisher", u.addPublisher},
		{"an upgrade", u.upgrade},
		{"down, and up again", u.downAndUp},
		{"removing", func(t *testing.T) { u.remove(t, "--remove") }},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
		rig.Equal(t, u.history(t, "nomad"), nomad)
		rig.Equal(t, u.history(t, "consul"), consul)
		rig.Equal(t, u.agentFiles(t), files)
	}
	stopPolling()

	u.Sh(t, `dpkg --install "$1"; healthcert up`, u.newer)
	for _, signal := range []string{"KILL", "STOP"} {
		t.Run("no critical verdict outlives SIG"+signal, func(t *testing.T) { u.loseHeartbeat(t, signal) })
	}
	t.Run("removing while Consul is stopped", u.removeWithoutConsul)

	// The first remedies have made the token with one command. It serves every issuer.
	u.install(t)
	u.healthcertUp(t).Exits(t, 1, "--consul-token-file "+tokenFile)
	u.upWithEachIssuer(t, u.startIssuers(t), "--consul-token-file", tokenFile)
}

// followRemedies runs an "up" that must refuse and write nothing, and then each remedy in its order.
// The last one runs "up" again. It returns the remedies.
func (n liveNode) followRemedies(t *testing.T) (remedies string) {
	t.Helper()
	written := func() string {
		return n.agentFiles(t) + rig.Snapshot(t, n.Path("/etc/healthcert"))
	}
	before := written()
	var refusal struct{ Problems []struct{ What, Fix string } }
	r := n.healthcertUp(t, "--json").Exits(t, 1, "key.pem", "token")
	rig.Must(t, json.Unmarshal([]byte(r.Stdout), &refusal))
	rig.Equal(t, written(), before)
	n.Sh(t, `test ! -e "$1"`, tokenFile)
	for _, problem := range refusal.Problems {
		t.Logf("%s\n  fix: %s", problem.What, problem.Fix)
		n.asAdmin(t, problem.Fix).Must(t)
		remedies += problem.Fix + "\n"
	}
	return remedies
}

func (u upTest) install(t *testing.T) {
	u.Sh(t, `dpkg --install "$1"; cp -p /root/consul-token "$2"`, u.older, tokenFile)
}

func (u upTest) up(t *testing.T) rig.Cmd {
	return u.Command(t, "healthcert", "up", "--ca-key", caKeyFile, "--consul-token-file", tokenFile)
}

// nothingRuns checks that none of our programs is running or enabled.
func (n liveNode) nothingRuns(t *testing.T) {
	t.Helper()
	rig.Equal(t, n.Sh(t, `find /etc/systemd -type l -name '*health*'; ps -eo comm= | grep ^health || true`), "")
}

func (u upTest) remove(t *testing.T, how string) {
	u.Sh(t, `dpkg "$1" healthcert`, how)
	rig.Eventually(t, "our checks are gone", u.unchecked)
	u.nothingRuns(t)
}

func (u upTest) addPublisher(t *testing.T) {
	const getKeys = `python3 -c 'import urllib.request as r; print(r.urlopen("http://127.0.0.1:653/.well-known/jwks.json").read())'`
	rig.Contains(t, u.Sh(t, "healthcert up --checker jwks"), "with the checkers consul and jwks")
	rig.Contains(t, u.Sh(t, getKeys), `"kid"`)
	uid := func(unit string) string {
		return u.Sh(t, `stat -c %u "/proc/$1"`, property(t, u.Machine, unit, "MainPID"))
	}
	rig.Equal(t, uid("healthprobe-jwks") == uid("healthprobe-heartbeat"), false)

	rig.Contains(t, u.Sh(t, "systemctl stop healthprobe-jwks.service 2>&1; "+getKeys), `"kid"`)
	rig.Lacks(t, u.Sh(t, "healthcert up"), "started")
}

// overrideHeartbeat adds settings to the heartbeat's unit until the test ends.
func (u upTest) overrideHeartbeat(t *testing.T, settings string) {
	path := rig.Write(t, u.Path("/etc/systemd/system/healthprobe-heartbeat.service.d/test.conf"), "[Service]\n"+settings+"\n")
	u.Sh(t, "systemctl daemon-reload")
	t.Cleanup(func() {
		rig.Must(t, os.RemoveAll(filepath.Dir(path)))
		u.Sh(t, "systemctl daemon-reload")
	})
}

func (u upTest) rollBack(t *testing.T) {
	u.install(t)
	u.overrideHeartbeat(t, "ExecStartPre=/bin/false")
	list := func() string { return u.Sh(t, "find /etc/healthcert /var/lib/healthcert -not -name '*.lock' | sort") }
	before := list()
	t.Log(u.up(t).Exits(t, 1, "healthprobe-heartbeat").Output())
	rig.Equal(t, list(), before)
	u.nothingRuns(t)
	rig.Must(t, u.unchecked())
	u.remove(t, "--purge")
}

func (u upTest) installAndUp(t *testing.T) {
	const promised = 10 * time.Second
	start := time.Now()
	u.install(t)
	t.Log(u.up(t).Exits(t, 0).Output())
	rig.Eventually(t, "the checks pass", u.checked)
	took := time.Since(start)
	t.Log("checked after", took)
	if took > promised {
		t.Errorf("that is more than %s", promised)
	}
	u.Command(t, "healthcert", "verify").Must(t)
}

const ourProcesses = "systemctl show --property MainPID healthgate healthcert healthprobe-heartbeat"

func (u upTest) secondUp(t *testing.T) {
	before := u.Sh(t, ourProcesses)
	var result struct{ OK, Changed bool }
	rig.Must(t, json.Unmarshal([]byte(u.Command(t, "healthcert", "up", "--json").Must(t)), &result))
	rig.Equal(t, result.OK && !result.Changed, true)
	rig.Equal(t, u.Sh(t, ourProcesses), before)
	rig.Must(t, u.checked())
}

func (u upTest) upgrade(t *testing.T) {
	u.Sh(t, `dpkg --install "$1"`, u.newer)
	for _, unit := range []string{"healthgate", "healthgate-keys", "healthcert", "healthprobe-heartbeat"} {
		u.Command(t, "/proc/"+property(t, u.Machine, unit, "MainPID")+"/exe", "--version").Exits(t, 0, "1.0.1")
	}
	rig.Eventually(t, "the checks pass", u.checked)
	rig.Eventually(t, "verify passes", u.Command(t, "healthcert", "verify").ExitsWith(t, 0))
	rig.Lacks(t, u.Sh(t, "journalctl --output=cat --unit healthprobe-heartbeat"), "timed out")
}

func (u upTest) downAndUp(t *testing.T) {
	u.Sh(t, "healthcert down")
	rig.Eventually(t, "our checks are gone", u.unchecked)
	u.nothingRuns(t)
	u.Sh(t, "healthcert up")
	rig.Eventually(t, "the checks pass", u.checked)
}

// loseHeartbeat signals the heartbeat while its verdict is critical. The unit
// may not restart, so that only its watchdog and ExecStopPost can clear the verdict.
func (u upTest) loseHeartbeat(t *testing.T, signal string) {
	u.overrideHeartbeat(t, "Restart=no")
	u.Sh(t, "systemctl start healthprobe-heartbeat")
	rig.Eventually(t, "the checks pass", u.checked)
	u.Sh(t, "systemctl kill --signal=STOP nomad")
	rig.Eventually(t, "the frozen agent leaves DNS", u.consul.Resolves("nomad"))
	u.Sh(t, `kill -"$1" "$2"; systemctl kill --signal=CONT nomad`, signal, property(t, u.Machine, "healthprobe-heartbeat", "MainPID"))
	start := time.Now()
	rig.Eventually(t, "the agent returns", u.inDNS)
	t.Log("back in DNS after", time.Since(start))
	rig.Must(t, u.consul.API().Answers(`/v1/agent/checks?filter=CheckID+matches+"verdict"`, "the heartbeat has stopped")())
	rig.Eventually(t, "the unit fails", inState(t, u.Machine, "failed", "healthprobe-heartbeat"))
	rig.Equal(t, property(t, u.Machine, "healthprobe-heartbeat", "Result"), map[string]string{"KILL": "signal", "STOP": "watchdog"}[signal])
}

func (u upTest) removeWithoutConsul(t *testing.T) {
	u.Sh(t, "healthcert up; systemctl stop consul")
	t.Log(u.Command(t, "dpkg", "--purge", "healthcert").Exits(t, 0).Output())
	u.nothingRuns(t)
	u.Sh(t, "systemctl start consul")
	rig.Eventually(t, "the agent is in DNS", rig.All(u.nomadsChecksPass, u.inDNS))
}
