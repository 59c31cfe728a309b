package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
)

// bodyPatience is how long to wait for a body that only goes into the cause.
const bodyPatience = 100 * time.Millisecond

// An httpLink is a link to an HTTP server.
type httpLink struct {
	httpclient.Client
	attempt *attempt
	header  http.Header
}

// ask goes by the status, and by the body only if one is expected. Otherwise a body that is long, slow or cut short
// is no failure.
func (l httpLink) ask(ctx context.Context) (Result, bool, error) {
	c := l.attempt.checker
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	response, err := l.Send(ctx, http.MethodGet, c.Target.request, l.header)
	if err != nil {
		return l.attempt.failure(err).at(Connected), false, err
	}
	defer response.Body.Close()
	bodyDecides := c.Expect.Body != nil && c.Expect.acceptsStatus(response.StatusCode)
	if !bodyDecides {
		bodyTimer := time.AfterFunc(bodyPatience, cancel)
		defer bodyTimer.Stop()
	}
	reply, bodyErr := httpclient.Read(response, maxBody)
	// Some servers send 408 as they close an idle connection, where the next request would read it.
	if reply.Status == http.StatusRequestTimeout {
		err = errors.New("the server gave up waiting for a request")
	}
	reusable := !reply.Close && err == nil && bodyErr == nil
	if bodyDecides {
		return c.judgeBody(reply, bodyErr), reusable, err
	}
	return c.judgeStatus(reply).at(Answered), reusable, err
}

func (c *Checker) judgeStatus(reply httpclient.Reply) Result {
	answered := fmt.Sprintf("%s answered %d", c.Target.address, reply.Status)
	if c.Expect.acceptsStatus(reply.Status) {
		return Resultf(Healthy, "%s", answered)
	}
	if len(c.Expect.Statuses) > 0 {
		answered += fmt.Sprintf(" (expected %s)", c.Expect.Statuses)
	} else if c.Expect.Body != nil {
		answered += " (expected 2xx)"
	}
	location := reply.Header.Get("Location")
	isRedirect := reply.Status >= http.StatusMultipleChoices && reply.Status < http.StatusBadRequest
	if isRedirect && location != "" {
		return Resultf(Unhealthy, "%s, a redirect to %.200s, which is not followed", answered, location)
	}
	return Resultf(Unhealthy, "%s %.200s", answered, reply.Body)
}

// judgeBody judges a reply whose status is right. readErr is why its body is incomplete, if it is.
func (c *Checker) judgeBody(reply httpclient.Reply, readErr error) Result {
	pattern, body := c.Expect.Body, reply.Body
	answered := fmt.Sprintf("%s answered %d", c.Target.address, reply.Status)
	came := fmt.Sprintf("%#.200q (expected a match for %#q)", body, pattern)
	isOverLimit := len(body) > maxBody
	switch {
	case isOverLimit && pattern.matchesStart(body), readErr == nil && pattern.matches(body):
		return Resultf(Healthy, "%s with a body that matches %#q", answered, pattern).at(Answered)
	case isOverLimit:
		const format = "%s with a long body, of which only %d KiB are searched: %s"
		return Resultf(Unhealthy, format, answered, maxBody>>10, came).at(Answered)
	case readErr == nil:
		return Resultf(Unhealthy, "%s with the body %s", answered, came).at(Answered)
	case network.IsTimeout(readErr):
		return Resultf(Unhealthy, "%s, but its body did not end within %s: %s", answered, c.Timeout, came).at(Connected)
	}
	return Resultf(Unhealthy, "%s, but its body was cut off (%.200v): %s", answered, readErr, came).at(Connected)
}
