package workload_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// The publisher listens on port 653, which is free and privileged in a new network namespace.
func TestMain(m *testing.M) { rig.RunIsolated(m) }
