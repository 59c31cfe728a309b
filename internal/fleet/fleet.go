// Package fleet is the command "healthcert fleet", which says from Consul's catalog
// alone which nodes with a Nomad agent are checked, and how they stand.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
)

// A Report is every node with a Nomad agent. Its JSON is what "healthcert fleet --json" prints.
type Report struct {
	OK    bool   `json:"ok"`
	Nodes []Node `json:"nodes"`
	// partial is true if ACLs may have hidden nodes or their checks.
	partial bool
}

// A Node is one of Consul's nodes. The fields after State are what its heartbeat says of itself, or empty.
type Node struct {
	Name           Text  `json:"node"`
	State          State `json:"state"`
	Version        Text  `json:"version"`
	Expires        Text  `json:"expires"`
	DelegateSerial Text  `json:"delegate_serial"`
	CRLNumber      Text  `json:"crl_number"`
	// Reason says why State is not OK.
	Reason string `json:"-"`
}

// Survey reads the catalog. The number of its requests does not depend on the number of nodes.
func Survey(ctx context.Context, o consul.Options, log *slog.Logger) (Report, error) {
	client, err := consul.New(o)
	if err != nil {
		return Report{}, err
	}
	defer client.Close()
	client.SetTimeout(requestTimeout)
	found, err := readCatalog(ctx, client, log)
	if err != nil {
		return Report{}, fmt.Errorf("cannot read the catalog of Consul at %s: %w; "+
			"check CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN and the other CONSUL_* variables", client.Address(), err)
	}
	r := Report{Nodes: []Node{}, partial: found.partial}
	for _, name := range slices.Sorted(maps.Keys(found.nodes)) {
		r.Nodes = append(r.Nodes, describe(name, found.nodes[name]))
	}
	r.OK = r.Problem() == nil
	return r, nil
}

func describe(name string, registered registrations) Node {
	worst := registered.assess()
	n := Node{Name: Text(name), State: worst.state, Reason: worst.reason}
	if len(registered.heartbeats) > 0 {
		// Several Nomad agents can share a Consul agent. The identity that ends first matters most.
		meta := slices.MinFunc(registered.heartbeats, func(a, b consul.Instance) int {
			return strings.Compare(a.Service.Meta[consul.MetaExpires], b.Service.Meta[consul.MetaExpires])
		}).Service.Meta
		n.Version, n.Expires = Text(meta[consul.MetaVersion]), Text(meta[consul.MetaExpires])
		n.DelegateSerial, n.CRLNumber = Text(meta[consul.MetaDelegateSerial]), Text(meta[consul.MetaCRLNumber])
	}
	return n
}

// Problem returns why the report is not OK, or nil.
func (r Report) Problem() error {
	if r.partial {
		return fmt.Errorf("Consul's ACLs hide nodes or services from this token, so the list may be incomplete; "+
			"set CONSUL_HTTP_TOKEN to one with the policy %s", readPolicy)
	}
	if len(r.Nodes) == 0 {
		return errors.New("Consul shows no Nomad agent; " +
			"check that CONSUL_HTTP_ADDR leads to the datacenter in which Nomad registers")
	}
	counts := map[State]int{}
	for _, n := range r.Nodes {
		counts[n.State]++
	}
	var others []string
	for _, state := range slices.Backward(bestFirst()) {
		if state != OK && counts[state] > 0 {
			others = append(others, fmt.Sprint(counts[state], " ", state))
		}
	}
	if len(others) == 0 {
		return nil
	}
	return fmt.Errorf(`%d of %d nodes are ok, with %s; on a node that has healthcert, "healthcert verify" says more`,
		counts[OK], len(r.Nodes), strings.Join(others, ", "))
}
