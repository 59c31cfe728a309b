package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe"
)

// flags holds the flags that several commands share. A command adds its own before it parses.
type flags struct {
	*flag.FlagSet
	checker   probe.Checker
	onUnknown probe.OnUnknown

	identity    string
	headers     []string
	showVersion bool

	// --help prints usage, and then the flags. groups holds the headings that only this command has.
	usage  string
	groups []daemon.FlagGroup
}

// newConnectionFlags returns the flags that every command takes.
func newConnectionFlags(command, usage string, timeout time.Duration) *flags {
	f := &flags{FlagSet: flag.NewFlagSet(command, flag.ContinueOnError), usage: usage}
	f.SetOutput(io.Discard)
	c := &f.checker
	f.StringVar(&f.identity, "identity", "",
		"read the CA, certificate and key from `DIR`, an identity or a mounted Kubernetes Secret")
	f.StringVar(&c.Credentials.CAFile, "ca-file", "", "trust the CAs in `FILE` (default: the system's)")
	f.StringVar(&c.Credentials.CertFile, "cert-file", "", "the client certificate `FILE`")
	f.StringVar(&c.Credentials.KeyFile, "key-file", "", "the client key `FILE`")
	f.StringVar(&c.ServerName, "server-name", "", "the `NAME` required in the server's certificate")
	f.DurationVar(&c.Timeout, "timeout", timeout, "the `DURATION` allowed for each answer")
	f.BoolVar(&f.showVersion, "version", false, "") // the program's own help lists it
	return f
}

// newFlags returns the flags of a command that checks one target's health.
func newFlags(command, usage string) *flags {
	f := newConnectionFlags(command, usage, probe.DefaultTimeout)
	c := &f.checker
	f.BoolVar(&c.SkipVerify, "insecure-skip-verify", false, "accept any server certificate, except a gate's")
	f.Func("header", "send a `HEADER`, written 'NAME: VALUE' (repeatable)", appendTo(&f.headers))
	f.StringVar(&c.HeaderFile, "header-file", "", "send each line of `FILE` as a header; use it for secrets")
	f.StringVar(&c.Service, "service", "", "the gRPC service's `NAME` (default: the whole server)")
	f.BoolVar(&c.Liveness, "liveness", false, "count any answer as healthy")
	f.StringVar(&c.Fallback, "fallback", "", "if the gate does not answer, check whether Nomad runs at `HOST:PORT`")
	const onUnknownUsage = "report \"cannot tell\" as this `STATE`: passing, warning or critical (default: warning)"
	f.Func("on-unknown", onUnknownUsage, func(s string) error {
		state, err := probe.ParseState(s)
		f.onUnknown = probe.OnUnknown{Chosen: state, IsChosen: true}
		return err
	})
	return f
}

// addExpectFlags adds the flags that say which answers of an HTTP server are healthy.
func (f *flags) addExpectFlags() {
	expect := &f.checker.Expect
	const statusUsage = "the `LIST` of healthy statuses, such as 200,429 (default: 2xx)"
	f.Func("expect-status", statusUsage, func(list string) (err error) {
		expect.Statuses, err = probe.ParseStatuses(list)
		return err
	})
	f.Func("expect-body", "a `REGEXP` that the body's first 64 KiB must match", func(text string) (err error) {
		expect.Body, err = probe.ParseBodyPattern(text)
		return err
	})
}

// appendTo returns a flag function that only stores each value. Headers are validated
// later, because package flag would print a bad one, and it may hold a secret.
func appendTo(lines *[]string) func(string) error {
	return func(line string) error {
		*lines = append(*lines, line)
		return nil
	}
}

// parseConnection parses the arguments, chooses the credentials and returns the targets.
func (f *flags) parseConnection(args []string) (targets []string, err error) {
	c := &f.checker
	conflict := daemon.RefuseRepeatedFlags(f.FlagSet, "header")
	targets, err = f.parseInterspersed(args)
	err = cmp.Or(err, conflict())
	switch {
	case err != nil:
		return nil, err
	case f.showVersion:
		return nil, errVersion
	case c.SkipVerify && c.Credentials.CAFile != "":
		return nil, errors.New("--insecure-skip-verify would ignore --ca-file; give one or the other")
	case f.identity != "" && c.Credentials != probe.Credentials{}:
		return nil, errors.New("--identity replaces --ca-file, --cert-file and --key-file; give one or the other")
	case f.identity != "":
		c.Credentials = probe.IdentityDir(f.identity)
	}
	return targets, nil
}

// parse parses the arguments of a command that checks one target's health.
func (f *flags) parse(args []string) error {
	c := &f.checker
	targets, err := f.parseConnection(args)
	if err != nil {
		return err
	}
	if len(targets) != 1 {
		return fmt.Errorf("%s takes one TARGET, not %d", f.Name(), len(targets))
	}
	c.Header = http.Header{}
	for _, line := range f.headers {
		if err := probe.AddHeader(c.Header, line); err != nil {
			return fmt.Errorf("--header: %w", err)
		}
	}
	c.Target, err = probe.ParseTarget(targets[0])
	if err != nil {
		return err
	}
	return c.Validate()
}

// parseInterspersed parses flags before and after the target. It continues past a bad flag
// and returns the first error, so that --on-unknown applies wherever it is.
func (f *flags) parseInterspersed(args []string) (targets []string, first error) {
	for len(args) > 0 {
		err := f.Parse(args)
		first = cmp.Or(first, err)
		rest := f.Args()
		// Parse stops at a target, or after a bad flag. If it has consumed nothing, skip one word to make progress.
		isStuck := len(rest) == len(args)
		if len(rest) > 0 && (err == nil || isStuck) {
			targets = append(targets, rest[0])
			rest = rest[1:]
		}
		args = rest
	}
	return targets, first
}

// hostPort returns a flag function that reads HOST:PORT.
func hostPort(into *network.HostPort) func(string) error {
	return func(s string) (err error) {
		*into, err = network.ParseHostPort(s)
		return err
	}
}

// hostPorts returns a flag function that reads a list with commas. It stores a wildcard address with no host.
func hostPorts(into *[]network.HostPort) func(string) error {
	return func(list string) error {
		for s := range strings.SplitSeq(list, ",") {
			address, err := network.ParseHostPort(s)
			if err != nil {
				return err
			}
			if net.ParseIP(address.Host).IsUnspecified() {
				address.Host = ""
			}
			*into = append(*into, address)
		}
		return nil
	}
}
