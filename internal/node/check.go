package node

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
)

// A Phase says when a check runs. A check may run in several.
type Phase int

// The phases.
const (
	// Static checks need nothing to be running. They run before bootstrap and up change anything.
	Static Phase = 1 << iota
	// Before checks run before up changes anything.
	Before
	// After checks run once up has started the programs, and in verify.
	After
)

// A Check is one question about a node. It changes nothing.
type Check struct {
	Name string
	When Phase
	Run  func(context.Context, Plan) []Finding
	// Causes names earlier checks. If one of those fails, this
	// check's failures get that remedy, since their own would mislead.
	Causes []string
}

// A Result is how a check came out.
type Result string

// The results.
const (
	Pass Result = "pass"
	// Leak means that something was let in which should not be.
	Leak Result = "leak"
	// Fail means that something does not work which should.
	Fail Result = "fail"
	// Unknown means that the check proved nothing either way.
	Unknown Result = "unknown"
	Skipped Result = "skipped"
	// Note is something that the operator should know, and that is no fault.
	Note Result = "note"
)

// IsProblem reports whether the result stops a set-up, and makes verify exit 1.
func (r Result) IsProblem() bool { return r == Leak || r == Fail || r == Unknown }

// A Finding is one answer of a check.
type Finding struct {
	Check string
	// Caller asked Target for Request. Caller is an identity, the agent's certificate, or "" for healthcert itself.
	Caller, Target, Request string
	Result                  Result
	// What says what was found, and Fix what to do about it. Neither holds a secret.
	What, Fix string
	// IsVital marks a problem for which up puts the node back: what it started does not work.
	IsVital bool
	// IsEffect marks a problem that an earlier finding explains. Fix is then the remedy for that.
	IsEffect bool
	// IsTransient marks a problem that often goes by itself within seconds, as just after a restart.
	IsTransient bool
}

// String returns what was found, and the remedy.
func (f Finding) String() string {
	if f.Fix == "" {
		return f.What
	}
	return f.What + "; " + f.Fix
}

// runChecks runs the checks of the given phases, in order.
func (h Host) runChecks(ctx context.Context, phases Phase, p Plan) (all []Finding) {
	for _, check := range h.Checks {
		if check.When&phases == 0 {
			continue
		}
		cause := slices.IndexFunc(all, func(f Finding) bool {
			return f.Result == Fail && slices.Contains(check.Causes, f.Check)
		})
		for _, f := range check.Run(ctx, p) {
			f.Check = check.Name
			if cause >= 0 && (f.Result == Fail || f.Result == Unknown) {
				f.IsEffect, f.Fix, f.IsTransient = true, all[cause].Fix, all[cause].IsTransient
			}
			all = append(all, f)
		}
	}
	return all
}

const (
	// settleTime is long enough for Consul to run a check again and to copy a
	// change to its catalog, and for the renewer to notice a new config.
	settleTime    = 6 * time.Second
	retryInterval = 200 * time.Millisecond
)

// awaitChecks runs the After checks on the node as it is stored. It repeats them while mustWait is true of a problem,
// and for settleTime after that while a problem may pass. Once ctx ends, it returns the last whole round.
func (h Host) awaitChecks(ctx context.Context, r Request, mustWait func(Finding) bool) (last []Finding, err error) {
	type round struct {
		findings []Finding
		err      error
	}
	for settled, pause := time.Now().Add(settleTime), time.Duration(0); ; pause = retryInterval {
		done := make(chan round, 1)
		timer := time.AfterFunc(pause, func() {
			p, err := h.Plan(ctx, r)
			if err != nil {
				done <- round{err: err}
				return
			}
			done <- round{findings: h.runChecks(ctx, After, p)}
		})
		select {
		case <-ctx.Done():
			timer.Stop()
			return last, context.Cause(ctx)
		case ended := <-done:
			if ctx.Err() != nil {
				return last, context.Cause(ctx)
			}
			last, err = ended.findings, ended.err
		}
		has := func(is func(Finding) bool) bool {
			return slices.ContainsFunc(last, func(f Finding) bool { return f.Result.IsProblem() && is(f) })
		}
		switch {
		case has(func(f Finding) bool { return f.Result == Leak }):
			return last, err
		case has(mustWait):
			settled = time.Now().Add(settleTime)
		case !has(func(f Finding) bool { return f.IsTransient }) || time.Now().After(settled):
			return last, err
		}
	}
}

// Verify runs the After checks on a node, and changes nothing.
func (h Host) Verify(ctx context.Context, configPath string, nomadConfig []string) ([]Finding, error) {
	r := Request{Goal: Inspect, ConfigPath: configPath, NomadConfig: nomadConfig}
	return h.awaitChecks(ctx, r, func(Finding) bool { return false })
}

// MaxReply is the largest body that a check reads.
const MaxReply = 32 << 20

// Ask makes one request on a new connection, for a check or for the trial of a new delegate.
// With a nil tlsConfig, the request is in plain HTTP.
func Ask(
	ctx context.Context, at network.Address, tlsConfig *tls.Config, method, path string,
) (httpclient.Reply, error) {
	client := httpclient.New(func(context.Context) (net.Conn, error) { return network.Dial(ctx, at, tlsConfig) })
	defer client.Close()
	host := "localhost" // the address of a gate may be a unix socket
	if tlsConfig == nil {
		host = at.Addr
	}
	return client.Do(ctx, method, path, http.Header{"Host": {host}, "User-Agent": {"healthcert-verify"}}, MaxReply)
}
