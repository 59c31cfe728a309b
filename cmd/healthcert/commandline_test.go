package main

import (
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestEachFlagMovesToItsCommand(t *testing.T) {
	for typed, want := range map[string]string{
		"issue a --config f b":                   "--config f issue -- a b",
		"issue a -- --config f":                  "issue -- a --config f",
		"issue status --help":                    "issue --help",
		"issue --help --help=false a":            "issue --help --help=false -- a",
		"help config haproxy":                    "config haproxy --help",
		"issue help":                             "issue -- help",
		"up --node --dry-run":                    "up --node --dry-run --",
		"up --node -- --json":                    "up --node -- --json --",
		"--node up --dry-run":                    "--node up --dry-run --",
		"revoke a --serial":                      "revoke --serial",
		"status --json --config":                 "--config",
		"isue --json":                            "-- isue --json",
		"config --identity consul haproxy":       "config haproxy --identity consul --",
		"config --gate=a:1 -- haproxy":           "config haproxy --gate=a:1 --",
		"config haproxy --mount pki -gate a:1":   "config --mount pki haproxy -gate a:1 --",
		"config nonsense haproxy":                "config -- nonsense haproxy",
		"package first-boot --patience 1":        "package first-boot --patience 1 --",
		"config vault-role --vault-role haproxy": "config vault-role --vault-role haproxy --",
	} {
		words := sortWords(newApp(), strings.Fields(typed)).words()
		rig.Equal(t, strings.Join(words, " "), "healthcert "+want)
	}
}
