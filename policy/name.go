package policy

import (
	"fmt"
	"net/url"
	"strings"
)

const (
	scheme = "healthcert"
	domain = ".nomad"
	// maxHost is the longest DNS name. Name constraints treat a URI's host as a DNS name.
	maxHost = 253
)

// A Name is healthcert://<node>.<region>.nomad/<role>. Only NewName and
// ParseName make one, so any Name but the zero value is valid. Names can be
// compared with ==.
type Name struct {
	node, region string
	role         Role
}

// NewName returns the name of a role on a node. Node and region are lower-cased.
func NewName(node, region string, role Role) (Name, error) {
	for label := range strings.SplitSeq(node, ".") {
		if !isLabel(label) {
			return Name{}, fmt.Errorf(`node name %q cannot go in a certificate: `+
				`it may hold only letters, digits, "-", "_" and single dots between them`, node)
		}
	}
	// A dot in the region would make the split between node and region ambiguous.
	if !isLabel(region) {
		return Name{}, fmt.Errorf(
			`region %q cannot go in a certificate: it may hold only letters, digits, "-" and "_"`, region)
	}
	if _, err := ParseRole(string(role)); err != nil {
		return Name{}, err
	}
	n := Name{node: strings.ToLower(node), region: strings.ToLower(region), role: role}
	if size := len(n.Host()); size > maxHost {
		return Name{}, fmt.Errorf("node name and region make a host of %d characters, and the limit is %d", size, maxHost)
	}
	return n, nil
}

// ParseName accepts exactly the strings that Name.String returns.
func ParseName(uri string) (Name, error) {
	host, role, _ := strings.Cut(strings.TrimPrefix(uri, scheme+"://"), "/")
	host = strings.TrimSuffix(host, domain)
	if dot := strings.LastIndexByte(host, '.'); dot >= 0 {
		if n, err := NewName(host[:dot], host[dot+1:], Role(role)); err == nil && n.String() == uri {
			return n, nil
		}
	}
	return Name{}, fmt.Errorf("URI %q is not of the form %s://<node>.<region>%s/<role>", uri, scheme, domain)
}

// Node returns the node's name.
func (n Name) Node() string { return n.node }

// Region returns the Nomad region.
func (n Name) Region() string { return n.region }

// Role returns the role.
func (n Name) Role() Role { return n.role }

// Host returns <node>.<region>.nomad, the part that X.509 name constraints apply to.
func (n Name) Host() string { return n.node + "." + n.region + domain }

// URL returns the name as a certificate's URI.
func (n Name) URL() *url.URL {
	return &url.URL{Scheme: scheme, Host: n.Host(), Path: "/" + string(n.role)}
}

// String returns the URI.
func (n Name) String() string { return scheme + "://" + n.Host() + "/" + string(n.role) }

// isLabel reports whether s may stand between two dots of a name's host.
func isLabel(s string) bool {
	for _, r := range s {
		isLetter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		isDigit := '0' <= r && r <= '9'
		if !isLetter && !isDigit && r != '-' && r != '_' {
			return false
		}
	}
	return s != ""
}
