package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/validity"
)

// DefaultSilentAfter allows for the longest gap between two reports twice.
const DefaultSilentAfter = 30 * time.Minute

// Options say which catalog to read, and how to judge it.
type Options struct {
	Consul consul.Options
	// SilentAfter is the age at which a heartbeat's report no longer counts.
	SilentAfter time.Duration
}

// A Report is every node with a Nomad agent, by name. Its JSON is what "healthcert fleet --json" prints.
type Report struct {
	OK    bool   `json:"ok"`
	Nodes []Node `json:"nodes"`
	// Doubt says why nodes may be missing, where Consul gives no certainty. It is "" otherwise.
	Doubt string `json:"-"`
	// partial is true if ACLs have hidden nodes or their checks.
	partial bool
	date    time.Time
}

// A Node is one of Consul's nodes. The fields after Why are what its heartbeat says, or empty.
type Node struct {
	Name              Text         `json:"node"`
	State             State        `json:"state"`
	Why               Text         `json:"why"`
	Version           Text         `json:"version"`
	Expires           Text         `json:"expires"`
	DelegateSerial    Text         `json:"delegate_serial"`
	CRLNumber         Text         `json:"crl_number"`
	AgentExpires      End          `json:"agent_expires"`
	CAExpires         End          `json:"ca_expires"`
	VerifyHTTPSClient nomad.Switch `json:"verify_https_client"`

	identityExpires End
	findings        []finding
	heartbeats      []heartbeatService
}

// An End is when a certificate expires. It is zero if that is unknown.
type End struct{ validity.Period }

// MarshalText returns RFC 3339, or nothing if the end is unknown.
func (e End) MarshalText() ([]byte, error) {
	if e.IsZero() {
		return nil, nil
	}
	return []byte(e.Until.UTC().Format(time.RFC3339)), nil
}

// firstEnd returns the earliest of the ends that are known.
func firstEnd(periods ...validity.Period) (first End) {
	for _, p := range periods {
		if !p.IsZero() && (first.IsZero() || p.Until.Before(first.Until)) {
			first = End{p}
		}
	}
	return first
}

// Survey reads the catalog. The number of its requests does not depend on the number of nodes.
func Survey(ctx context.Context, o Options) (Report, error) {
	found, err := read(ctx, o.Consul)
	if err != nil {
		advice := "check that it runs, and CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN and the other CONSUL_* variables"
		if o.Consul.Datacenter != "" {
			advice += `, and that "consul catalog datacenters" lists ` + o.Consul.Datacenter
		}
		const format = "cannot read the catalog of Consul at %s: %w; %s"
		return Report{Nodes: []Node{}}, fmt.Errorf(format, cmp.Or(o.Consul.Address, consul.DefaultAddress), err, advice)
	}
	return found.assess(time.Now(), o.SilentAfter), nil
}

func (c catalog) assess(now time.Time, silentAfter time.Duration) Report {
	names := slices.Sorted(maps.Keys(c.nodes))
	// A node whose Consul agent is down may be the former name of one that runs, so it is compared with no other.
	var current []heartbeatService
	for _, name := range names {
		if !c.nodes[name].consulIsDown() {
			current = append(current, c.nodes[name].heartbeats...)
		}
	}
	all := compare(current, now, silentAfter)
	r := Report{Nodes: []Node{}, Doubt: c.doubt, partial: c.partial, date: now}
	for _, name := range names {
		r.Nodes = append(r.Nodes, describe(name, c.nodes[name], all))
	}
	r.OK = r.Problem() == nil
	return r
}

func describe(name string, registered registrations, all comparison) Node {
	n := Node{Name: Text(name), State: OK, heartbeats: registered.heartbeats}
	n.findings = registered.checkFindings(all.now)
	if !registered.consulIsDown() {
		for _, h := range n.heartbeats {
			n.findings = append(n.findings, all.reportFindings(h)...)
		}
	}
	n.findings = inOrder(n.findings)
	var reasons []string
	for _, f := range n.findings {
		reasons = append(reasons, f.why)
	}
	if len(n.findings) > 0 {
		n.State, n.Why = n.findings[0].cause.state(), Text(strings.Join(reasons, "; "))
	}
	if len(n.heartbeats) > 0 {
		n.addClaims()
	}
	return n
}

// addClaims fills in what the heartbeats say. Where there are several, what ends first matters most.
func (n *Node) addClaims() {
	first := slices.MinFunc(n.heartbeats, func(a, b heartbeatService) int {
		return strings.Compare(a.Service.Meta[consul.MetaExpires], b.Service.Meta[consul.MetaExpires])
	})
	n.Version, n.Expires = Text(first.Version), Text(first.Service.Meta[consul.MetaExpires])
	n.identityExpires = first.identityEnd()
	n.DelegateSerial, n.CRLNumber = Text(first.DelegateSerial), Text(first.CRLNumber)
	for _, h := range n.heartbeats {
		n.AgentExpires = firstEnd(n.AgentExpires.Period, h.Agent)
		n.CAExpires = firstEnd(append(h.allCAs(), n.CAExpires.Period, h.Delegate)...)
		if n.VerifyHTTPSClient != nomad.Off {
			n.VerifyHTTPSClient = cmp.Or(h.VerifyHTTPSClient, n.VerifyHTTPSClient)
		}
	}
}

// Only returns the report of one node. The name is Consul's, or else the one in the node's identity.
func (r Report) Only(name string) (Report, error) {
	i := slices.IndexFunc(r.Nodes, func(n Node) bool { return strings.EqualFold(string(n.Name), name) })
	if i < 0 {
		hasName := func(h heartbeatService) bool { return strings.EqualFold(h.name(), name) }
		i = slices.IndexFunc(r.Nodes, func(n Node) bool { return slices.ContainsFunc(n.heartbeats, hasName) })
	}
	if i < 0 {
		unknown := fmt.Errorf(`Consul shows no Nomad agent on a node named %q; "healthcert fleet" lists the nodes`, name)
		return Report{Nodes: []Node{}}, cmp.Or(r.incomplete(), unknown)
	}
	r.Nodes = r.Nodes[i : i+1]
	r.OK = r.Problem() == nil
	return r, nil
}

// incomplete returns why the report does not show the whole fleet, or nil.
func (r Report) incomplete() error {
	if r.partial {
		return fmt.Errorf("Consul's ACLs hide nodes or services from this token, so the list may be incomplete; "+
			"set CONSUL_HTTP_TOKEN to one with the policy %s", readPolicy)
	}
	if len(r.Nodes) == 0 {
		return errors.New("Consul shows no Nomad agent; " +
			"check that CONSUL_HTTP_ADDR, or --datacenter, leads to the datacenter in which Nomad registers")
	}
	return nil
}

// ErrNotOK is Problem's error for a complete report in which some node is not OK.
var ErrNotOK = errors.New(`not every node is ok; "healthcert fleet NODE" says what to do`)

// Problem returns why the report is not OK, or nil.
func (r Report) Problem() error {
	if err := r.incomplete(); err != nil {
		return err
	}
	if slices.ContainsFunc(r.Nodes, func(n Node) bool { return n.State != OK }) {
		return ErrNotOK
	}
	return nil
}
