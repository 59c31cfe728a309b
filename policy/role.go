package policy

import "fmt"

// A Role names the routes of the Nomad agent that an identity may request.
type Role string

// The roles.
const (
	Health  Role = "health"
	Metrics Role = "metrics"
	// JWKS reads the public keys with which Nomad signs workload identities.
	JWKS Role = "jwks"
)

// ParseRole returns the role that s names.
func ParseRole(s string) (Role, error) {
	if r := Role(s); r.Path() != "" {
		return r, nil
	}
	return "", fmt.Errorf("unknown role %q: use %q, %q or %q", s, Health, Metrics, JWKS)
}

// Paths returns every route that the role may request, or nil for an unknown role.
func (r Role) Paths() []string {
	switch r {
	case Health:
		return []string{"/v1/agent/health"}
	case Metrics:
		return []string{"/v1/metrics"}
	case JWKS:
		return []string{"/.well-known/jwks.json", "/.well-known/openid-configuration"}
	}
	return nil
}

// Path returns the role's main route, which is the first of Paths, or "" for an unknown role.
func (r Role) Path() string {
	if paths := r.Paths(); len(paths) > 0 {
		return paths[0]
	}
	return ""
}

// Queries returns the query strings that may follow a path. A request may have one, and it must match exactly.
//
// The list is fixed because Nomad's health route forwards an RPC for ?region=, and answers 200 for an unknown
// type. "type=none" uses that: the agent shows that it runs, without asking its leader.
func (r Role) Queries() []string {
	switch r {
	case Health:
		return []string{"type=client", "type=server", "type=none"}
	case Metrics:
		return []string{"format=prometheus"}
	}
	return nil
}
