package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/nomad"
)

// FetchFromServer asks the target, which must be the gate of a Nomad server in our identity's
// region, and returns the agent's own answer. It reads the files and connects anew each time.
func (c *Checker) FetchFromServer(ctx context.Context, path string, maxBody int64) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	files, err := c.load()
	if err == nil {
		err = c.checkValidity(files.pair, time.Now())
	}
	if err != nil {
		return httpclient.Reply{}, err
	}
	name, err := c.serverGateName(files)
	if err != nil {
		return httpclient.Reply{}, err
	}
	conn, err := c.Target.dial(ctx, protocol.AgentTLS(files.pair, files.roots, []string{name}))
	if err != nil {
		return httpclient.Reply{}, errors.New(c.gateFailure(err).Cause)
	}
	defer conn.Close()
	client := clientOn(conn)
	defer client.Close()
	reply, err := client.Do(ctx, http.MethodGet, path, gateHeader(), maxBody)
	if err != nil {
		return reply, errors.New(c.gateFailure(err).Cause)
	}
	if protocol.ResultOf(reply.Header) != protocol.FromAgent {
		return reply, errors.New(gateResult(reply).Cause)
	}
	return reply, nil
}

// serverGateName returns the name that a server's gate must show. ServerName may change only
// its domain, so that no setting lets a client agent or another region answer.
func (c *Checker) serverGateName(files *loadedFiles) (string, error) {
	identity, err := nameOf(files.pair.Leaf())
	if err != nil {
		return "", fmt.Errorf("%s is not a confined identity: %w", c.Credentials.certSource(), err)
	}
	usual := nomad.RegionOf(identity).AgentName(nomad.Server)
	prefix := strings.TrimSuffix(usual, "nomad")
	if c.ServerName != "" && !strings.HasPrefix(c.ServerName, prefix) {
		return "", fmt.Errorf("--server-name %q is not the name of a server in our identity's region, "+
			"which starts with %q", c.ServerName, prefix)
	}
	return cmp.Or(c.ServerName, usual), nil
}
