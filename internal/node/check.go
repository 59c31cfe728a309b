package node

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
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
	// Causes names earlier checks whose failure can make this check fail too.
	// This check's failures then get the earlier check's remedy.
	Causes []string
	// MayWait marks a check that can wait seconds for an answer. It runs beside the others, to save that time.
	MayWait bool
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
	// Warning is a fault that someone else can cause at will, so it must not make the node fail.
	Warning Result = "warning"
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
	// IsVital marks a problem with which the node does not work, so that up rolls back.
	IsVital bool
	// Causes adds to the check's Causes, for this finding alone.
	Causes []string
	// IsEffect marks a problem that another finding explains. If that is an earlier check's, Fix is its remedy.
	IsEffect bool
	// IsTransient marks a problem that often goes away by itself within seconds, as just after a restart.
	IsTransient bool
}

// String returns what was found, and the remedy.
func (f Finding) String() string {
	if f.Fix == "" {
		return f.What
	}
	return f.What + "; " + f.Fix
}

// runChecks runs the checks of the given phases, and returns their findings in the checks' order.
func (h Host) runChecks(ctx context.Context, phases Phase, p Plan) (all []Finding) {
	checks := slices.DeleteFunc(slices.Clone(h.Checks), func(c Check) bool { return c.When&phases == 0 })
	found := make([][]Finding, len(checks))
	var waiting sync.WaitGroup
	for i, check := range checks {
		if check.MayWait {
			waiting.Go(func() { found[i] = check.Run(ctx, p) })
		}
	}
	for i, check := range checks {
		if !check.MayWait {
			found[i] = check.Run(ctx, p)
		}
	}
	waiting.Wait()
	for i, check := range checks {
		earlier := all
		for _, f := range found[i] {
			f.Check = check.Name
			all = append(all, f.explainedBy(earlier, slices.Concat(check.Causes, f.Causes)))
		}
	}
	return all
}

// explainedBy returns the finding as an effect of the first earlier failure from one of the named checks, if any.
func (f Finding) explainedBy(earlier []Finding, causes []string) Finding {
	hasFailed := func(f Finding) bool { return f.Result == Fail || f.Result == Unknown }
	i := slices.IndexFunc(earlier, func(e Finding) bool { return hasFailed(e) && slices.Contains(causes, e.Check) })
	if i >= 0 && hasFailed(f) {
		f.IsEffect = true
		f.Fix = earlier[i].Fix
		f.IsTransient = earlier[i].IsTransient
	}
	return f
}

const (
	// settleTime is long enough for Consul to run a check again and to copy a
	// change to its catalog, and for the renewer to notice a new config.
	settleTime    = 6 * time.Second
	retryInterval = 200 * time.Millisecond
)

// awaitChecks runs rounds of the After checks on the node as it is stored, and returns the findings of the last whole
// round. A leak ends it at once. Otherwise it goes on for as long as there is a problem for which mustWait is true,
// and then for up to settleTime while there is a transient problem.
func (h Host) awaitChecks(ctx context.Context, r Request, mustWait func(Finding) bool) ([]Finding, error) {
	isLeak := func(f Finding) bool { return f.Result == Leak }
	isTransient := func(f Finding) bool { return f.IsTransient }
	settleBy := time.Now().Add(settleTime)
	var last []Finding
	for {
		findings, err := h.runRound(ctx, r)
		if ctx.Err() != nil {
			return last, context.Cause(ctx)
		}
		last = findings
		switch {
		case hasProblem(findings, isLeak):
			return findings, err
		case hasProblem(findings, mustWait):
			settleBy = time.Now().Add(settleTime)
		case !hasProblem(findings, isTransient) || time.Now().After(settleBy):
			return findings, err
		}
		select {
		case <-ctx.Done():
			return last, context.Cause(ctx)
		case <-time.After(retryInterval):
		}
	}
}

// runRound observes the node, and runs the After checks once. It returns as soon as ctx ends, even if a check is stuck.
func (h Host) runRound(ctx context.Context, r Request) ([]Finding, error) {
	type round struct {
		findings []Finding
		err      error
	}
	done := make(chan round, 1)
	go func() {
		p, err := h.Plan(ctx, r)
		if err != nil {
			done <- round{err: err}
			return
		}
		done <- round{findings: h.runChecks(ctx, After, p)}
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case ended := <-done:
		return ended.findings, ended.err
	}
}

// hasProblem reports whether any of the findings is a problem that matches.
func hasProblem(findings []Finding, matches func(Finding) bool) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Result.IsProblem() && matches(f) })
}

// Verify runs the After checks on a node, and changes nothing.
func (h Host) Verify(ctx context.Context, configPath string, nomadConfig []string) ([]Finding, error) {
	if err := h.UseIssuerEnv(configPath); err != nil {
		return nil, err
	}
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
