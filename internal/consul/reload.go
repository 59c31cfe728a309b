package consul

// Reload makes the agent read its config files again. The token needs write on the agent.
func (c *Client) Reload() error { return c.api.Agent().Reload() }
