package policy

import "fmt"

// A Role names the one route of the Nomad agent that an identity may request.
type Role string

// The roles.
const (
	Health  Role = "health"
	Metrics Role = "metrics"
)

// ParseRole returns the role that s names.
func ParseRole(s string) (Role, error) {
	if r := Role(s); r.Path() != "" {
		return r, nil
	}
	return "", fmt.Errorf("unknown role %q: use %q or %q", s, Health, Metrics)
}

// Path returns the route that the role may request, or "" for an unknown role.
func (r Role) Path() string {
	switch r {
	case Health:
		return "/v1/agent/health"
	case Metrics:
		return "/v1/metrics"
	}
	return ""
}

// Queries returns the query strings that may follow Path. A request may have one, and it must match exactly.
func (r Role) Queries() []string {
	switch r {
	case Health:
		return []string{"type=client", "type=server", "type=none"}
	case Metrics:
		return []string{"format=prometheus"}
	}
	return nil
}
