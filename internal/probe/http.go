package probe

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/network/httpclient"
)

// bodyPatience is how long to wait for a body, which only goes into the cause.
const bodyPatience = 100 * time.Millisecond

// An httpLink is a link to an HTTP server.
type httpLink struct {
	httpclient.Client
	attempt *attempt
	header  http.Header
}

// ask goes by the status alone, so a body that is long, slow or cut short is no failure.
func (l httpLink) ask(ctx context.Context) (Result, bool, error) {
	target := l.attempt.checker.Target
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	response, err := l.Send(ctx, http.MethodGet, target.request, l.header)
	if err != nil {
		return l.attempt.failure(err).at(Connected), false, err
	}
	defer response.Body.Close()
	bodyTimer := time.AfterFunc(bodyPatience, cancel)
	defer bodyTimer.Stop()
	reply, bodyErr := httpclient.Read(response, maxBody)
	// Some servers send 408 as they close an idle connection, where the next request would read it.
	if reply.Status == http.StatusRequestTimeout {
		err = errors.New("the server gave up waiting for a request")
	}
	reusable := !reply.Close && err == nil && bodyErr == nil
	return httpResult(target.address, reply).at(Answered), reusable, err
}

func httpResult(at string, reply httpclient.Reply) Result {
	location := reply.Header.Get("Location")
	isSuccess := reply.Status >= http.StatusOK && reply.Status < http.StatusMultipleChoices
	isRedirect := reply.Status >= http.StatusMultipleChoices && reply.Status < http.StatusBadRequest
	switch {
	case isSuccess:
		return Resultf(Healthy, "%s answered %d", at, reply.Status)
	case isRedirect && location != "":
		return Resultf(Unhealthy, "%s answered %d, a redirect to %.200s, which is not followed",
			at, reply.Status, location)
	}
	return Resultf(Unhealthy, "%s answered %d %.200s", at, reply.Status, reply.Body)
}
