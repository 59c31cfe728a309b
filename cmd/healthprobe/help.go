package main

import (
	"errors"
	"flag"
	"fmt"

	"github.com/healthcert/healthcert/internal/daemon"
)

const usage = `Usage: healthprobe check|relay|heartbeat [flags] TARGET
       healthprobe jwks [flags] GATE...

Commands:
  check      ask once whether TARGET is healthy
  relay      answer plain HTTP and gRPC health checks with TARGET's status
  heartbeat  keep Consul checks on the services that Nomad registered
  jwks       serve Nomad's workload identity keys to Vault or Consul
` + targetHelp + `
"healthprobe help COMMAND" lists a command's flags, and --version prints the version.
Through a link named grpc_health_probe, this program takes that tool's flags.
`

const targetHelp = `
TARGET is gate://HOST:PORT or gate+unix:///PATH, optionally with ?type=client or
?type=server; an https:// or http:// URL; or grpcs://HOST:PORT or grpc://HOST:PORT.
`

const daemonExitHelp = "Exits 0 when stopped, 1 on a failure, 2 for wrong usage.\n"

const seeHelp = `; see "healthprobe --help"`

var errVersion = errors.New("the version was asked for")

// sharedGroups returns the headings for the less common flags that several commands take.
func sharedGroups() []daemon.FlagGroup {
	return []daemon.FlagGroup{
		{Heading: "TLS:", Names: []string{"ca-file", "cert-file", "key-file", "server-name", "insecure-skip-verify"}},
		{
			Heading: "HTTP and gRPC targets:",
			Names:   []string{"header", "header-file", "service", "expect-status", "expect-body"},
		},
	}
}

// printHelpOrVersion prints the command's help or the version, if err asks for one of them.
func (f *flags) printHelpOrVersion(err error) (printed bool) {
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(f.usage, daemon.FlagHelp(f.FlagSet, append(f.groups, sharedGroups()...)...))
	case errors.Is(err, errVersion):
		printVersion()
	default:
		return false
	}
	return true
}

func printVersion() { fmt.Println("healthprobe", daemon.Version()) }
