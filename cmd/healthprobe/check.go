package main

import (
	"context"
	"fmt"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/probe"
)

const checkUsage = `Usage: healthprobe check [flags] TARGET

Asks once, prints one line, and exits 0 (healthy), 1 (cannot tell) or 2 (unhealthy).
With --liveness, "cannot tell" exits 0 unless --on-unknown says otherwise.
` + targetHelp

// runCheck asks once, prints the result, and returns the exit code that Consul expects for it.
func runCheck(args []string) (code int) {
	f := newFlags("check", checkUsage)
	f.addExpectFlags()
	report := func(result probe.Result) int {
		fmt.Println(result)
		return int(result.Outcome.Or(f.onUnknown.For(f.checker)))
	}
	// Go exits 2 on a panic, which Consul would take for a dead agent.
	defer func() {
		if p := recover(); p != nil {
			code = report(probe.Resultf(probe.Unknown, "healthprobe panicked: %v", p))
		}
	}()
	err := f.parse(args)
	if f.printHelpOrVersion(err) {
		return 0
	}
	if err != nil {
		return refuseUsage(err, f.onUnknown)
	}
	readfile.ExpectPipes(context.Background(), f.checker.Files()...) // the check has its own timeout
	return report(f.checker.Check())
}

// refuseUsage reports wrong arguments as "cannot tell".
// It ignores "--on-unknown passing", since a check with a mistyped flag would then pass for ever.
func refuseUsage(err error, onUnknown probe.OnUnknown) int {
	fmt.Println(probe.Resultf(probe.Unknown, "%v"+seeHelp, err))
	if onUnknown.Chosen == probe.Unhealthy {
		return int(probe.Unhealthy)
	}
	return int(probe.Unknown)
}
