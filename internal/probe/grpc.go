package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/healthcert/healthcert/internal/probe/grpchealth"
)

var errNoALPN = errors.New("it does not offer HTTP/2 in its TLS handshake (ALPN), which gRPC needs")

// A grpcLink is a link to a gRPC server.
type grpcLink struct {
	*grpchealth.Client
	attempt *attempt
	request grpchealth.Request
}

func (a *attempt) startGRPC(ctx context.Context, conn net.Conn, header http.Header) (link, Result) {
	request := grpchealth.Request{
		Scheme:    "http",
		Authority: header.Get("Host"), // net/http sends the authority in place of the Host header
		Service:   a.checker.Service,
		Header:    header,
		Gzip:      a.checker.Gzip,
	}
	if secure, ok := conn.(*tls.Conn); ok {
		request.Scheme = "https"
		if secure.ConnectionState().NegotiatedProtocol != "h2" && !a.checker.AllowNoALPN {
			_ = conn.Close()
			return nil, a.failure(errNoALPN)
		}
	}
	client, err := grpchealth.NewClient(ctx, conn)
	if err != nil {
		return nil, a.failure(err)
	}
	return grpcLink{client, a, request}, Result{}
}

func (l grpcLink) ask(ctx context.Context) (Result, bool, error) {
	at, subject := l.attempt.checker.Target.address, "the server"
	if l.request.Service != "" {
		subject = fmt.Sprintf("service %q", l.request.Service)
	}
	status, err := l.Check(ctx, l.request)
	refusal, refused := errors.AsType[*grpchealth.CallError](err)
	var result Result
	switch {
	case err == nil && status == grpchealth.Serving:
		result = Resultf(Healthy, "%s at %s is %s", subject, at, status).at(Reported)
	case err == nil:
		result = Resultf(Unhealthy, "%s at %s is %s", subject, at, status).at(Reported)
	case !refused:
		// The server knows the deadline too, and may reset the stream just before our own timer fires.
		deadline, _ := ctx.Deadline()
		if !time.Now().Before(deadline) {
			err = os.ErrDeadlineExceeded
		}
		return l.attempt.failure(err).at(Connected), false, err
	case refusal.Code == grpchealth.DeadlineExceeded:
		timeout := l.attempt.checker.Timeout
		result = Resultf(Unhealthy, "%s did not answer within %s: %v", at, timeout, err).at(Connected)
	case refusal.Code == grpchealth.NotFound:
		result = Resultf(Unhealthy, "%s does not know the service %q (%v)", at, l.request.Service, err).at(Answered)
	case refusal.Code == grpchealth.Unimplemented:
		result = Resultf(Unhealthy, "%s does not implement grpc.health.v1.Health (%v)", at, err).at(Answered)
	default:
		result = Resultf(Unhealthy, "%s failed the health call with %v", at, err).at(Answered)
	}
	return result, true, nil
}
