// Package check_test breaks a node in one way at a time, beside real Nomad and
// Consul, and shows that up, bootstrap, verify or status names the fault.
package check_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestMain(m *testing.M) { rig.RunIsolated(m) }
