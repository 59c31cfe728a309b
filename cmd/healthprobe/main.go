// Command healthprobe checks a Nomad agent through its gate, with a certificate that Nomad
// itself refuses. It also checks any HTTP or gRPC server.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/probe"
)

func init() { runtime.LockOSThread() } // see daemon.OffMainThread

func main() {
	readfile.ExpectPipes(context.Background())
	if name := filepath.Base(os.Args[0]); name == "grpc_health_probe" || name == "grpc-health-probe" {
		runtime.UnlockOSThread()
		os.Exit(runAsGRPCHealthProbe(os.Args[1:]))
	}
	os.Exit(run(os.Args[1:]))
}

func run(args []string) int {
	if len(args) == 0 {
		args = []string{""}
	}
	command, args := args[0], args[1:]
	switch command {
	case "check":
		runtime.UnlockOSThread() // one check ends by itself, and is quicker on any thread
		return runCheck(args)
	case "relay":
		return runDaemon(runRelay, args)
	case "heartbeat":
		return runDaemon(runHeartbeat, args)
	case "jwks":
		return runDaemon(runJWKS, args)
	case "--version", "-version", "version":
		if len(args) > 0 {
			fmt.Fprintf(os.Stderr, "healthprobe: %s ignores %q\n", command, args[0])
		}
		printVersion()
	case "--help", "-help", "-h", "help":
		if len(args) > 0 && slices.Contains([]string{"check", "relay", "heartbeat", "jwks"}, args[0]) {
			return run([]string{args[0], "--help"})
		}
		fmt.Print(usage)
	case "":
		return refuseUsage(errors.New("a command is required"), probe.OnUnknown{})
	default:
		return refuseUsage(fmt.Errorf("unknown command %q", command), probe.OnUnknown{})
	}
	return 0
}
