// Command healthprobe checks a Nomad agent through its gate, with a certificate that Nomad
// itself refuses. It also checks any HTTP or gRPC server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/probe"
)

const usage = `Usage: healthprobe check|relay|heartbeat [flags] TARGET
       healthprobe jwks [flags] GATE...

  check      asks once, prints one line, and exits 0 (healthy), 1 (cannot tell)
             or 2 (unhealthy)
  relay      answers plain HTTP and plain gRPC health checks with TARGET's status
  heartbeat  keeps Consul checks on the services that Nomad registered
  jwks       serves Nomad's workload identity keys to Vault or Consul

TARGET is gate://HOST:PORT or gate+unix:///PATH, with ?type=client or
?type=server if wanted; https://... or http://...; grpcs://HOST:PORT or
grpc://HOST:PORT.

  --identity DIR          an identity directory, or a mounted Kubernetes TLS Secret
  --ca-file FILE          or: the CA that signed the target's certificate,
  --cert-file FILE            the certificate to present,
  --key-file FILE             and its key
  --server-name NAME      the name that the target's certificate must have
  --insecure-skip-verify  accept any certificate from an https or grpcs target
  --header 'NAME: VALUE'  send a header; repeatable
  --header-file FILE      send the headers in FILE, one a line; for secrets
  --service NAME          the gRPC service; default, the whole server
  --timeout DURATION      default 7s
  --liveness              any answer from the agent or server is healthy
  --fallback HOST:PORT    the agent itself: if we cannot tell and it is dead, unhealthy
  --on-unknown STATE      report "cannot tell" as passing, warning or critical;
                          default warning, and for liveness passing
  --version               print the version
  --help                  print this text

check and relay, for an https or http target:
  --expect-status LIST    the healthy statuses, such as 200,429; default, any 2xx
  --expect-body REGEXP    the body must also match this, in its first 64 KiB

relay:
  --listen ADDR           HOST:PORT or :PORT; required
  --liveness-path PATH    answer this one path as --liveness does

heartbeat, which finds Consul by the usual CONSUL_* variables:
  --interval DURATION     between checks; default 1s
  --ttl DURATION          the service "healthcert" turns critical after this silence;
                          default 10s. The checks on Nomad's services never run out.
  --report-every DURATION the least time between two reports that only tell
                          "healthcert fleet" the date; default 10m
  --metrics-listen ADDR   serve Prometheus metrics at HOST:PORT
  --node NAME             this node's name; default, that in the identity
  --rpc-address ADDR      where this machine reaches a server's RPC port,
  --serf-address ADDR     and its Serf port
  --advertise ADDR,...    the addresses of the agent's services in Consul; one
                          with no host, as in :4646, is any of this machine's
  --server-grace DURATION how long a failing server stays in DNS,
  --client-grace DURATION and a failing client; default 0s
  --clear                 set the verdicts to passing, and exit

jwks, which asks the gates of Nomad servers in turn. Of the shared flags it takes
the first five, and --timeout, for each gate, with a default of 3s:
  --listen ADDR           HOST:PORT; required, unless systemd passes a socket
  --tls-cert-file FILE    serve HTTPS, with this certificate
  --tls-key-file FILE         and key; plain HTTP needs a privileged port on loopback
  --metrics-listen ADDR   serve Prometheus metrics at HOST:PORT

relay, heartbeat and jwks exit 0 when stopped, 1 on a failure and 2 for wrong usage.
Through a link named grpc_health_probe, this program takes that tool's flags.
`

const seeHelp = `; see "healthprobe --help"`

var errVersion = errors.New("the version was asked for")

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
		printHelpOrVersion(errVersion)
	case "--help", "-help", "-h", "help":
		printHelpOrVersion(flag.ErrHelp)
	case "":
		return refuseUsage(errors.New("a command is required"), probe.OnUnknown{})
	default:
		return refuseUsage(fmt.Errorf("unknown command %q", command), probe.OnUnknown{})
	}
	return 0
}

// printHelpOrVersion prints the help or the version, if err asks for one of them.
func printHelpOrVersion(err error) (printed bool) {
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage)
	case errors.Is(err, errVersion):
		fmt.Println("healthprobe", daemon.Version())
	default:
		return false
	}
	return true
}
