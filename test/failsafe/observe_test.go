package failsafe_test

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// The DNS names of the agents' HTTP ports.
const (
	servers = "http.nomad"
	clients = "nomad-client"
)

// What the IDs of our checks on Nomad's services start with.
const (
	anyCheck     = "healthcert-"
	tcpCheck     = "healthcert-tcp-"
	verdictCheck = "healthcert-verdict-"
)

func getJSON(client rig.Client, path string, into any) error {
	body, err := client.Get(path)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(body), into)
}

// holds fails the test unless check passes for the whole time.
func holds(t *testing.T, period time.Duration, what string, check func() error) {
	t.Helper()
	stop := rig.Throughout(t, what, check)
	time.Sleep(period)
	stop()
}

// dnsHas returns a check that the addresses are among those of a name in DNS.
func dnsHas(consul *rig.Consul, name string, want ...string) func() error {
	return func() error {
		got, err := consul.Addresses(name)
		for _, address := range want {
			if err == nil && !slices.Contains(got, address) {
				err = fmt.Errorf("%s has %v in DNS, without %s", name, got, address)
			}
		}
		return err
	}
}

// dnsIs returns a check that a name has exactly these addresses in DNS.
func dnsIs(consul *rig.Consul, name string, want ...string) func() error {
	return func() error {
		got, err := consul.Addresses(name)
		if slices.Sort(got); err == nil && !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			err = fmt.Errorf("%s has %v in DNS, want %v", name, got, want)
		}
		return err
	}
}

type check struct{ CheckID, ServiceID, Status, Notes, Output string }

// checksOn returns the checks of one kind that the Consul agent has on Nomad's services at an address.
// That is the agent's own view, which the catalog and DNS may not share.
func checksOn(consul *rig.Consul, address, kind string) (found []check, err error) {
	var services map[string]struct {
		Address string
		Port    int
	}
	if err := getJSON(consul.API(), "/v1/agent/services", &services); err != nil {
		return nil, err
	}
	var checks map[string]check
	err = getJSON(consul.API(), "/v1/agent/checks", &checks)
	for id, c := range checks {
		service := services[c.ServiceID]
		if strings.HasPrefix(id, kind) && net.JoinHostPort(service.Address, fmt.Sprint(service.Port)) == address {
			found = append(found, c)
		}
	}
	return found, err
}

// hasCheck returns a check that the one service at an address has a check of this kind, with the status and the
// parts in its notes or output.
func hasCheck(consul *rig.Consul, address, kind, status string, parts ...string) func() error {
	return func() error {
		found, err := checksOn(consul, address, kind)
		if err != nil {
			return err
		}
		lacksPart := func(part string) bool { return !strings.Contains(found[0].Notes+found[0].Output, part) }
		if len(found) != 1 || found[0].Status != status || slices.ContainsFunc(parts, lacksPart) {
			return fmt.Errorf("%s has %+v, want one %s check with %q", address, found, status, parts)
		}
		return nil
	}
}

// lacksCheck returns a check that no service at an address has a check of this kind.
func lacksCheck(consul *rig.Consul, address, kind string) func() error {
	return func() error {
		found, err := checksOn(consul, address, kind)
		if err == nil && len(found) > 0 {
			err = fmt.Errorf("%s has %+v", address, found)
		}
		return err
	}
}
