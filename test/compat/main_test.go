package compat_test

import (
	"flag"
	"os"
	"testing"
)

// TestMain lets more tests run at once than there are cores, since they mostly wait for Nomad and Consul.
// A -parallel on the command line is parsed later, and wins.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
