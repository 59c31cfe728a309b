package probe

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
)

type httpLink struct {
	*protocol.Conn
	attempt *attempt
	request []byte
}

func httpRequest(target string, header http.Header) []byte {
	request := bytes.NewBufferString("GET " + target + " HTTP/1.1\r\n")
	_ = header.Write(request) // a buffer takes everything
	request.WriteString("\r\n")
	return request.Bytes()
}

func (l httpLink) ask(deadline time.Time) (Result, bool, error) {
	reply, err := l.Glance(l.request, maxBody, deadline)
	if err != nil {
		return l.attempt.failure(err).at(Connected), false, err
	}
	// Some servers send 408 as they close an idle connection, where the next request would read it.
	if reply.Status == http.StatusRequestTimeout {
		err = errors.New("the server gave up waiting for a request")
	}
	return judgeHTTP(l.attempt.checker.Target.address, reply).at(Answered), !reply.Close && err == nil, err
}

func judgeHTTP(at string, reply protocol.Reply) Result {
	switch location := reply.Header.Get("Location"); {
	case reply.Status/100 == 2:
		return Resultf(Healthy, "%s answered %d", at, reply.Status)
	case reply.Status/100 == 3 && location != "":
		return Resultf(Unhealthy, "%s answered %d, a redirect to %.200s, which is not followed", at, reply.Status, location)
	}
	return Resultf(Unhealthy, "%s answered %d %.200s", at, reply.Status, reply.Body)
}
