// Package verify says whether a live node is well. Its identities must be confined: each
// can get its own route through the gate, and nothing else from the gate or the agent.
// Its checker and its renewer must work, and its files must still fit Nomad's config.
// Verify changes nothing. Functions named check gather evidence, and those named judge decide.
package verify

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/setup/record"
)

// A Result is how one check came out.
type Result string

// The results. A report is OK if it has only Pass and Skipped.
const (
	Pass Result = "pass"
	// Leak means that something was let in which should not be.
	Leak Result = "leak"
	// Fail means that something does not work which should.
	Fail Result = "fail"
	// Unknown means that the request proved nothing either way.
	Unknown Result = "unknown"
	Skipped Result = "skipped"
)

// IsProblem reports whether the result makes verify exit 1.
func (r Result) IsProblem() bool { return r != Pass && r != Skipped }

// A Check is one request and what came of it.
type Check struct {
	// Caller is who asked: an identity, the agent's certificate, or a client with no certificate.
	Caller  string `json:"caller"`
	Target  string `json:"target"`
	Request string `json:"request"`
	Result  Result `json:"result"`
	Detail  string `json:"detail"`
	// Remote is true for a request to a gate that --gate named, which may be any node's.
	Remote bool `json:"-"`
}

// withResult returns c with its result, and a detail that is formatted on one line.
func (c Check) withResult(result Result, format string, args ...any) Check {
	c.Result, c.Detail = result, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	return c
}

// A Report holds all the checks. Its JSON is what "healthcert verify --json" prints.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// NewReport returns the report of the given checks.
func NewReport(checks []Check) Report {
	return Report{!slices.ContainsFunc(checks, func(c Check) bool { return c.Result.IsProblem() }), checks}
}

// Print writes the report as a table.
func (r Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "RESULT\tCALLER\tTO\tREQUEST\tANSWER")
	for _, c := range r.Checks {
		result := string(c.Result)
		if c.Result.IsProblem() {
			result = strings.ToUpper(result)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", result, c.Caller, c.Target, c.Request, c.Detail)
	}
	return w.Flush()
}

// A caller is a client certificate to make requests with. With the zero pair, none is sent.
type caller struct {
	name string
	pair pemfile.Pair
}

type verifier struct {
	config *config.Config
	setup  record.Setup
	roots  *x509.CertPool
	// agentNames are the names of which a gate's or an agent's certificate must have one.
	agentNames []string
}

// Confinement checks the gate and the agent with each identity of the config. A host that was set up with no agent has neither.
func Confinement(c *config.Config, setup record.Setup) ([]Check, error) {
	identities, err := c.Select()
	if err != nil {
		return nil, err
	}
	if !c.HasAgent() && setup.Checker != "" {
		return nil, nil
	} else if !c.HasAgent() {
		return nil, c.Errorf(`verify runs on a node with an agent and a gate; set cert_file and key_file in the agent block, or set this host up with "healthcert up --agent-ca"`)
	}
	roots, err := pemfile.ReadRoots(c.Agent.CAFile)
	if err != nil {
		return nil, err
	}
	pair, err := pemfile.ReadPair(c.Agent.CertFile, c.Agent.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("verify needs the agent's certificate as its control: %w", err)
	}
	v := verifier{c, setup, roots.Pool(), c.Agent.Names()}
	agent := caller{"agent's certificate", pair}

	var checks []Check
	controls := v.agentControls(agent)
	for _, id := range identities {
		who, unreadable := readIdentity(id)
		if checks = append(checks, unreadable...); unreadable == nil {
			routes := v.gateRoutes(v.ownGate(), who, id.Profile.Name.Role())
			checks = slices.Concat(checks, routes, v.agentRefusals(who, routes[0].Result, controls))
		}
	}
	return slices.Concat(checks, []Check{v.gateRefusal(agent), v.gateRefusal(caller{name: "no certificate"})}, controls), nil
}

// readIdentity returns an identity as a caller, or else the check that says why it cannot.
func readIdentity(id config.Identity) (caller, []Check) {
	who := caller{name: "identity " + id.Label}
	stored, err := identitydir.Dir{Path: id.Dir, Group: id.Group}.Read()
	if who.pair = stored.Pair; err != nil {
		return who, []Check{Check{Caller: who.name, Target: "disk", Request: "read " + id.Dir}.withResult(Unknown, `%v; run "healthcert renew --once"`, err)}
	}
	return who, nil
}

// Run checks the whole node: confinement, the checker, set-up's files, the renewer and its CRLs.
func Run(ctx context.Context, c *config.Config, setup record.Setup) (Report, error) {
	n := node{c, setup}
	var files []Check
	for _, d := range n.drifts() {
		files = append(files, d.judge())
	}
	configRow := firstFailure(files[:min(len(files), 1)])
	confinement, err := Confinement(c, setup)
	if err != nil && configRow.Result != Fail {
		return Report{}, err
	} else if err != nil { // the agent's files may have moved
		confinement = []Check{row("disk", "read the agent's TLS files").withResult(Unknown, "%v", err)}
	}
	return NewReport(slices.Concat(
		blame(configRow, confinement...),
		n.checkCheckersGates(),
		n.checkPublisher(ctx),
		n.checkConsul(ctx, firstFailure(files)),
		blame(firstFailure(files), n.checkRelay(ctx)...),
		files,
		n.checkRenewer(ctx, configRow),
	)), nil
}
