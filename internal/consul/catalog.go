package consul

import "context"

// A Registry is one node's services and checks, by ID.
type Registry struct {
	Services map[string]Service
	Checks   map[string]Check
}

// Catalog returns what the catalog has for a node. ACLs hide entries without an error.
func (c *Client) Catalog(ctx context.Context, node string) (Registry, error) {
	r := Registry{map[string]Service{}, map[string]Check{}}
	// The route /v1/catalog/node would hide each service whose ID is not a name that the token may read.
	found, _, err := c.api.Catalog().NodeServiceList(node, query(ctx))
	if err != nil || found == nil {
		return r, err
	}
	for _, s := range found.Services {
		if s != nil {
			r.Services[s.ID] = *s
		}
	}
	checks, _, err := c.api.Health().Node(node, query(ctx))
	for _, c := range checks {
		r.Checks[c.CheckID] = Check{c.CheckID, c.ServiceID, c.Status, c.Output, c.Notes, c.Node}
	}
	return r, err
}
