//go:build chaos

package chaos_test

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/test/rig"
)

// An instance is one service in Consul's catalog, with its checks and its node's.
type instance struct {
	Service struct {
		Address string
		Port    int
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

func (c catalogCheck) isOurs() bool { return strings.HasPrefix(c.CheckID, "healthcert-") }
func (c catalogCheck) fails() bool  { return c.Status != "passing" }

// hasRun is false for a TCP check that a restarted Consul agent has loaded, which it always does as critical.
func (c catalogCheck) hasRun() bool {
	return !strings.HasPrefix(c.CheckID, "healthcert-tcp-") || c.Output != ""
}

func (c catalogCheck) String() string {
	return fmt.Sprintf("the check %q is %s: %q", c.Name, c.Status, c.Output)
}
