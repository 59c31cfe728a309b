package rig

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

// Property checks a property on cases that are the same in every run, unless
// -rapid.seed chooses others. It sets a flag, so its test must not be parallel.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		Must(t, flag.Set("rapid.seed", "1"))
	}
	Must(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}
