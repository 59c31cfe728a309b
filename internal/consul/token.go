package consul

import "context"

// AccessorID returns the ID by which the client's own token is listed and deleted. It is no secret.
func (c *Client) AccessorID(ctx context.Context) (string, error) {
	token, _, err := c.api.ACL().TokenReadSelf(query(ctx))
	if err != nil {
		return "", err
	}
	return token.AccessorID, nil
}
