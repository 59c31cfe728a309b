package heartbeat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/watch"
)

// A connection holds the heartbeat's Consul client. It makes a new client after a failure or a change of token.
type connection struct {
	options consul.Options
	log     *slog.Logger
	stats   *stats
	// onNewToken must make the next beat register every check again. Consul copies a check to
	// the catalog with the token that registered it, and the old token may be about to be deleted.
	onNewToken func()

	tokenFile watch.Value[string]
	client    *consul.Client // nil after a failure, so that the TLS files are read again
	token     string         // the one that client uses
	// loggedFault keeps the log from repeating itself.
	loggedFault string
}

func newConnection(options consul.Options, log *slog.Logger, counts *stats, onNewToken func()) *connection {
	c := &connection{options: options, log: log, stats: counts, onNewToken: onNewToken}
	c.tokenFile.Paths = func() []string { return []string{options.TokenFile} }
	c.tokenFile.Read = func(string) (string, error) { return options.CurrentToken() }
	return c
}

// use runs one beat, and logs and counts its failure.
func (c *connection) use(ctx context.Context, beat func(context.Context, *consul.Client) error) {
	err := c.open()
	if err == nil {
		err = c.client.Explain(ctx, beat(ctx, c.client))
	}
	if ctx.Err() != nil {
		return
	}
	c.stats.record(err)
	c.logChange(err)
	if err != nil {
		c.close()
	}
}

// logChange logs each new kind of fault, and the recovery from it.
func (c *connection) logChange(err error) {
	fault := describeFault(err)
	if fault == c.loggedFault {
		return
	}
	c.loggedFault = fault
	if err != nil {
		c.log.Warn(fault, "error", err)
	} else {
		c.log.Info("Consul takes updates again")
	}
}

// open makes sure that there is a client, and that it has the current token.
func (c *connection) open() error {
	token, err := c.currentToken()
	if err != nil {
		return err
	}
	if token != c.token {
		c.token = token
		c.close()
		c.onNewToken()
	}
	if c.client == nil {
		options := c.options
		options.Token, options.TokenFile = token, "" // so that every request of a beat has the same token
		c.client, err = consul.New(options)
	}
	return err
}

// currentToken returns the last token while the token file is slow to read.
// A file that cannot be read fails the beat, so that the log and the metrics show the fault.
func (c *connection) currentToken() (string, error) {
	if c.options.TokenFile == "" {
		return c.options.Token, nil
	}
	c.tokenFile.Invalidate() // all tokens have one size, and "cp -p" may even keep the file's time
	token, err := c.tokenFile.Refresh(filePatience)
	if !errors.Is(err, watch.ErrStillLoading) {
		return token, err
	}
	if token == "" {
		return "", fmt.Errorf("%s: %w", c.options.TokenFile, err)
	}
	return token, nil
}

func (c *connection) close() {
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

// describeFault returns the log message for a beat's error, or "" for nil.
func describeFault(err error) string {
	status := consul.StatusOf(err)
	switch {
	case err == nil:
		return ""
	case status == http.StatusForbidden:
		return `Consul refuses the token; ` +
			`set CONSUL_HTTP_TOKEN_FILE to one with the policy from "healthcert config consul-policy"`
	case errors.Is(err, consul.ErrNoLeader):
		return `Consul has no leader, so DNS cannot follow the checks; see "consul operator raft list-peers -stale"`
	case status != 0:
		return "Consul refused a request, which will be tried again"
	case consul.IsSlow(err):
		return "Consul takes the connection and does not answer in time, so the checks get no update; see its log"
	}
	return "cannot reach Consul, so the checks get no update; check the CONSUL_* variables"
}
