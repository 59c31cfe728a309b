package main

import (
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/probe"
)

const grpcUsage = `Usage: grpc_health_probe -addr ADDR [flags]

This is healthprobe, with the flags and exit codes of grpc_health_probe.

  -addr ADDR                 the server: HOST:PORT, :PORT, dns:///HOST:PORT or unix:///PATH
  -service NAME              the service to ask about (default: the whole server)
  -connect-timeout DURATION  how long connecting may take (default: 1s)
  -rpc-timeout DURATION      how long the call may take (default: 1s)
  -rpc-header 'NAME: VALUE'  send this metadata (repeatable)
  -user-agent TEXT           the user agent to send (default: grpc_health_probe)
  -gzip                      compress the request
  -v                         also print retries and the time taken
  -version                   print the version

TLS:
  -tls                       use TLS; the other -tls-* flags need it
  -tls-ca-cert FILE          the CAs to trust (default: the system's)
  -tls-client-cert FILE      the client certificate
  -tls-client-key FILE       the client key
  -tls-server-name NAME      the name required in the server's certificate
  -tls-no-verify             accept any server certificate

GRPC_ENFORCE_ALPN_ENABLED=false accepts a TLS server that does not announce HTTP/2.

Exits 0 for SERVING, 1 for wrong flags or files, 2 if the connection fails,
3 if the call fails, and 4 for any other status.
`

// The exit codes of grpc_health_probe.
const (
	exitServing = iota
	exitArguments
	exitConnection
	exitCall
	exitNotServing
)

// redialPause is the wait between connection attempts, equal to gRPC's first backoff. The
// original grpc_health_probe also retries until -connect-timeout ends.
const redialPause = time.Second

func runAsGRPCHealthProbe(args []string) int {
	c, verbose, err := parseGRPCHealthProbe(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(os.Stderr, grpcUsage)
		return exitArguments
	case errors.Is(err, errVersion):
		printVersion()
		return exitServing
	case err != nil:
		fmt.Fprintln(os.Stderr, "error:", err)
		return exitArguments
	}
	readfile.ExpectPipes(context.Background(), c.Files()...) // the check has its own timeout
	start := time.Now()
	result := c.Check()
	deadline := start.Add(c.ConnectTimeout)
	for grpcExitCode(result) == exitConnection && time.Until(deadline) > 2*redialPause {
		if verbose {
			fmt.Fprintln(os.Stderr, "dialling again:", result.Cause)
		}
		time.Sleep(redialPause)
		c.ConnectTimeout = time.Until(deadline)
		result = c.Check()
	}
	if verbose {
		fmt.Fprintln(os.Stderr, "time elapsed:", time.Since(start))
	}
	code := grpcExitCode(result)
	if code == exitServing {
		fmt.Fprintln(os.Stderr, "status: SERVING")
	} else {
		fmt.Fprintln(os.Stderr, "error:", withGRPCFlagNames(result.Cause))
	}
	return code
}

// withGRPCFlagNames rewrites the advice in a cause, so that it names grpc_health_probe's flags.
func withGRPCFlagNames(cause string) string {
	return strings.NewReplacer(
		"--identity, or --cert-file and --key-file", "-tls-client-cert and -tls-client-key",
		"--ca-file", "-tls-ca-cert",
		"--server-name", "-tls-server-name",
		"use https:// or grpcs://", "add -tls",
		"use http:// or grpc://, or its", "leave out -tls, or use its",
	).Replace(cause)
}

func grpcExitCode(result probe.Result) int {
	switch {
	case result.Outcome == probe.Healthy:
		return exitServing
	case result.Outcome == probe.Unknown:
		return exitArguments
	case result.Stage == probe.Unconnected:
		return exitConnection
	case result.Stage == probe.Reported:
		return exitNotServing
	}
	return exitCall
}

func parseGRPCHealthProbe(args []string) (c probe.Checker, verbose bool, err error) {
	c.PresentExpired = true
	c.AllowNoALPN = strings.EqualFold(os.Getenv("GRPC_ENFORCE_ALPN_ENABLED"), "false") // as gRPC's Go client reads it
	files := &c.Credentials
	var headers []string
	f := flag.NewFlagSet("grpc_health_probe", flag.ContinueOnError)
	f.SetOutput(io.Discard)
	address := f.String("addr", "", "")
	f.StringVar(&c.Service, "service", "", "")
	f.DurationVar(&c.ConnectTimeout, "connect-timeout", time.Second, "")
	f.DurationVar(&c.Timeout, "rpc-timeout", time.Second, "")
	f.Func("rpc-header", "", appendTo(&headers))
	userAgent := f.String("user-agent", "grpc_health_probe", "")
	f.BoolVar(&c.Gzip, "gzip", false, "")
	secure := f.Bool("tls", false, "")
	f.StringVar(&files.CAFile, "tls-ca-cert", "", "")
	f.StringVar(&files.CertFile, "tls-client-cert", "", "")
	f.StringVar(&files.KeyFile, "tls-client-key", "", "")
	f.StringVar(&c.ServerName, "tls-server-name", "", "")
	f.BoolVar(&c.SkipVerify, "tls-no-verify", false, "")
	f.BoolVar(&verbose, "v", false, "")
	showVersion := f.Bool("version", false, "")
	alts := f.Bool("alts", false, "")
	spiffe := f.Bool("spiffe", false, "")

	conflict := daemon.RefuseRepeatedFlags(f, "rpc-header")
	err = f.Parse(args)
	// The original silently ignores a repeated flag and extra arguments. Only warn, so that such a probe keeps passing.
	if repeated := conflict(); repeated != nil {
		fmt.Fprintf(os.Stderr, "warning: %v; the last is used\n", repeated)
	}
	if err == nil && f.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "warning: the last %d arguments are ignored, since the first of them is no flag; "+
			"write a switch as -tls or -tls=false\n", f.NArg())
	}
	switch {
	case err != nil:
	case *showVersion:
		err = errVersion
	case *alts:
		err = errors.New("-alts is not supported by healthprobe; use -tls, or the original grpc_health_probe")
	case *spiffe:
		err = errors.New("-spiffe is not supported by healthprobe; " +
			"use -tls with the SVID in files, or the original grpc_health_probe")
	case *address == "":
		err = errors.New("-addr is required")
	case c.ConnectTimeout <= 0 || c.Timeout <= 0:
		err = errors.New("-connect-timeout and -rpc-timeout must be above zero")
	case !*secure && (*files != probe.Credentials{} || c.ServerName != "" || c.SkipVerify):
		err = errors.New("the -tls-* flags need -tls")
	case (files.CertFile == "") != (files.KeyFile == ""):
		err = errors.New("-tls-client-cert and -tls-client-key go together")
	case c.SkipVerify && (files.CAFile != "" || c.ServerName != ""):
		err = errors.New("-tls-no-verify would ignore -tls-ca-cert and -tls-server-name; give one or the other")
	default:
		c.Target, err = probe.ParseGRPCAddress(*address, *secure)
	}
	if err == nil {
		c.Header, err = grpcHeader(headers, *userAgent)
	}
	return c, verbose, err
}

// grpcHeader returns the request's headers, from the values of -rpc-header and -user-agent.
func grpcHeader(lines []string, userAgent string) (http.Header, error) {
	header := http.Header{}
	for _, line := range lines {
		// gRPC sends a header's value in base64 if its name ends in "-bin".
		name, value, _ := strings.Cut(line, ":")
		if strings.HasSuffix(strings.ToLower(name), "-bin") {
			line = name + ":" + base64.RawStdEncoding.EncodeToString([]byte(strings.TrimLeft(value, " \t")))
		}
		if err := probe.AddHeader(header, line); err != nil {
			return nil, err
		}
	}
	if header.Get("User-Agent") != "" {
		return header, nil
	}
	err := probe.AddHeader(header, "User-Agent: "+userAgent)
	return header, err
}
