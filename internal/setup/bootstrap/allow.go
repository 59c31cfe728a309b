package bootstrap

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
)

// Allow holds the other nodes whose identities the gate admits, for each role.
type Allow map[policy.Role][]string

// ParseAllow reads the values of --allow, each of which is ROLE=NODE.
func ParseAllow(values []string) (Allow, error) {
	allow := Allow{}
	for _, value := range values {
		roleName, node, found := strings.Cut(value, "=")
		if !found {
			return nil, fmt.Errorf("%q is not ROLE=NODE, as in health=lb-1", value)
		}
		role, err := policy.ParseRole(roleName)
		if err != nil {
			return nil, err
		}
		name, err := policy.NewName(node, "global", role) // the config checks it again with the real region
		if err != nil {
			return nil, err
		}
		allow[role] = append(allow[role], name.Node())
	}
	return allow, nil
}

// editAllow leaves one allow block for each role that the flags name, with just their nodes. Other roles keep theirs.
func (p *Plan) editAllow(gate *hclwrite.Body) {
	for _, role := range slices.Sorted(maps.Keys(p.Allow)) {
		first, _ := ensureBlock(gate, "allow", string(role))
		setStrings(first, "nodes", slices.Compact(slices.Sorted(slices.Values(p.Allow[role]))))
		for _, b := range gate.Blocks() {
			if b.Type() == "allow" && slices.Equal(b.Labels(), []string{string(role)}) && b.Body() != first {
				gate.RemoveBlock(b)
			}
		}
	}
}

// warnAboutAllow warns of the two ways in which --allow can leave a load balancer locked out.
func (p *Plan) warnAboutAllow() {
	if len(p.Allow) == 0 {
		return
	}
	if listen := p.config.Gate.Listen; !isReachable(listen) {
		p.log.Warn(fmt.Sprintf("the gate listens on %s, which no other host can reach; add --gate-listen with an address of this node", listen))
	}
	if p.Existing == nil {
		return
	}
	for _, name := range p.Existing.Gate.Allowed {
		if nodes, isNamed := p.Allow[name.Role()]; isNamed && name.Node() != p.Existing.Node && !slices.Contains(nodes, name.Node()) {
			p.log.Warn(fmt.Sprintf("the gate will no longer admit %s; to keep it, add --allow %s=%s", name, name.Role(), name.Node()))
		}
	}
}

func isReachable(listen network.Address) bool {
	host, _, _ := net.SplitHostPort(listen.Addr)
	return !listen.IsSocket() && !isLoopback(host)
}
