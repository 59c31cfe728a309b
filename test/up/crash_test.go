package up_test

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

var everyFollower = flag.Bool("every-follower", false,
	"follow each kill with each of the three commands, and not with one in turn")

// killAfter sends SIGKILL to a command as soon as it has printed some lines, one for each change.
// It reports whether that was in time.
func killAfter(t *testing.T, c rig.Cmd, lines int) bool {
	t.Helper()
	p := c.Start(t)
	for strings.Count(p.Stdout.String(), "\n") < lines && !p.Exited() {
		time.Sleep(100 * time.Microsecond)
	}
	_ = syscall.Kill(p.Pid(), syscall.SIGKILL) // it may have ended; the units that it started must live on
	return p.Wait(t) == -1
}

// TestAKillAtEachStep is the black-box side of a test in package node, which cuts each command short at exact points.
func TestAKillAtEachStep(t *testing.T) {
	t.Parallel()
	commands := []string{"up", "down", "purge"}
	for _, killed := range commands {
		t.Run(killed, func(t *testing.T) {
			t.Parallel()
			m := newMachine(t, startAgent(t, rig.ConsulOptions{ACL: true}, false))
			rig.Throughout(t, "the agent is in DNS", inDNS(m.Nomad))
			command := map[string]rig.Cmd{
				"up": m.healthcert(t, "up", m.firstFlags()...), "down": m.healthcert(t, "down"), "purge": m.healthcert(t, "down", "--purge"),
			}
			denied := rig.Write(t, filepath.Join(m.StateDir, "denied"), "0badc0de\n")
			kills := 0
			for lines, inTime := 1, true; inTime; lines++ {
				inTime = false
				for i, next := range commands {
					if !*everyFollower && i != lines%len(commands) {
						continue
					}
					if killed == "up" {
						command["purge"].Must(t)
					} else {
						command["up"].Must(t)
					}
					if killAfter(t, command[killed], lines) {
						inTime, kills = true, kills+1
					}
					command[next].Must(t)
					rig.Eventually(t, fmt.Sprintf("%s ends right after %d lines of %s", next, lines, killed), m.endedAs(t, next))
					rig.Contains(t, rig.Read(t, denied), "0badc0de")
				}
			}
			if kills < 3 {
				t.Errorf("only %d kills were in time", kills)
			}
		})
	}
}

// endedAs returns a check that the node is as a command should leave it.
func (m *machine) endedAs(t *testing.T, command string) func() error {
	if command == "up" {
		return rig.All(m.attached, m.healthcert(t, "verify").ExitsWith(t, 0))
	}
	return rig.All(m.detached, func() error {
		left, _ := filepath.Glob(m.path("etc/healthcert/*.env")) // the pattern is sound
		if command == "purge" {
			beside, _ := filepath.Glob(m.path("etc/healthcert/*"))
			state, _ := filepath.Glob(filepath.Join(m.StateDir, "*"))
			left = slices.DeleteFunc(append(beside, state...), func(path string) bool { return filepath.Base(path) == "denied" })
		}
		if units := m.units(); units != "" || len(left) > 0 {
			return fmt.Errorf("these are left: %s %s", units, left)
		}
		return nil
	})
}
