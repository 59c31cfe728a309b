//go:build chaos

package chaos_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/test/rig"
)

// The IDs of healthcert's checks begin with these.
const (
	ourPrefix       = "healthcert-"
	tcpPrefix       = ourPrefix + "tcp-"
	verdictPrefix   = ourPrefix + "verdict-"
	heartbeatPrefix = ourPrefix + "heartbeat-"
)

// An instance is one service in Consul's catalog, with its checks and its node's.
type instance struct {
	Service struct {
		ID, Address string
		Port        int
		Tags        []string
	}
	Checks []catalogCheck
}

type catalogCheck struct{ CheckID, Name, Status, Output string }

func readCatalog(consul *rig.Consul, name string) (instances []instance, err error) {
	body, err := consul.API().Get("/v1/health/service/" + name + "?stale")
	if err == nil {
		err = json.Unmarshal([]byte(body), &instances)
	}
	return instances, err
}

func (i instance) address() string     { return fmt.Sprintf("%s:%d", i.Service.Address, i.Service.Port) }
func (i instance) isAt(s service) bool { return i.address() == s.address }

func (i instance) hasCheck(prefix string) bool {
	return slices.ContainsFunc(i.Checks, func(c catalogCheck) bool { return strings.HasPrefix(c.CheckID, prefix) })
}

func (c catalogCheck) isOurs() bool { return strings.HasPrefix(c.CheckID, ourPrefix) }
func (c catalogCheck) fails() bool  { return c.Status != "passing" }

// hasRun is false for a TCP check that a restarted Consul agent has loaded, which it always does as critical.
func (c catalogCheck) hasRun() bool {
	return !strings.HasPrefix(c.CheckID, tcpPrefix) || c.Output != ""
}

func (c catalogCheck) String() string {
	return fmt.Sprintf("the check %q is %s: %q", c.Name, c.Status, c.Output)
}

// passAtAgent reports whether a Consul agent says that all the checks pass, whatever the catalog has.
func passAtAgent(agent *rig.Consul, checks []catalogCheck) bool {
	var local map[string]catalogCheck
	body, err := agent.API().Get("/v1/agent/checks")
	if err != nil || json.Unmarshal([]byte(body), &local) != nil {
		return false
	}
	return !slices.ContainsFunc(checks, func(c catalogCheck) bool { return local[c.CheckID].fails() })
}

// registrations returns what the catalog has at the node's current addresses, and the service of its heartbeat.
func (c *cluster) registrations(n *node) (agents, heartbeats []instance, err error) {
	if agents, err = readCatalog(c.consul, n.serviceName()); err != nil {
		return nil, nil, err
	}
	heartbeats, err = readCatalog(c.consul, "healthcert")
	agents = slices.DeleteFunc(agents, func(i instance) bool { return !slices.ContainsFunc(n.services(), i.isAt) })
	heartbeats = slices.DeleteFunc(heartbeats, func(i instance) bool { return i.Service.ID != heartbeatPrefix+n.name })
	return agents, heartbeats, err
}

// isAttached returns a check that each of the node's services has our two checks, that
// its heartbeat has a service, and that all their checks pass.
func (c *cluster) isAttached(n *node) func() error {
	return func() error {
		agents, heartbeats, err := c.registrations(n)
		if err != nil {
			return err
		}
		if len(agents) < len(n.services()) || len(heartbeats) == 0 {
			return fmt.Errorf("the catalog lacks a service of %s or of its heartbeat", n.name)
		}
		for _, i := range agents {
			if !i.hasCheck(tcpPrefix) || !i.hasCheck(verdictPrefix) {
				return fmt.Errorf("%s lacks a check of ours: %v", i.address(), i.Checks)
			}
		}
		for _, i := range slices.Concat(agents, heartbeats) {
			if failing := slices.IndexFunc(i.Checks, catalogCheck.fails); failing >= 0 {
				return fmt.Errorf("on %s, %s", n.name, i.Checks[failing])
			}
		}
		return nil
	}
}

// isDetached returns a check that the catalog has nothing of healthcert's for the node.
func (c *cluster) isDetached(n *node) func() error {
	return func() error {
		agents, heartbeats, err := c.registrations(n)
		for _, i := range slices.Concat(agents, heartbeats) {
			if i.hasCheck(ourPrefix) {
				return fmt.Errorf("%s still has a check of ours: %v", i.Service.ID, i.Checks)
			}
		}
		return err
	}
}
