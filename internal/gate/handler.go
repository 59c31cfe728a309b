package gate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/policy"
)

const (
	// readTimeout bounds the handshake, and then each request.
	readTimeout  = 5 * time.Second
	writeTimeout = 30 * time.Second
	idleTimeout  = 90 * time.Second
)

func (g *Gate) tlsConfig() *tls.Config {
	return &tls.Config{
		// The handshake proves that the client holds its key. The chain is judged
		// in VerifyConnection, which also runs when a session is resumed.
		ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(conn tls.ConnectionState) error {
			_, err := g.state.Load().rule.Admit(conn.PeerCertificates, time.Now())
			return err
		},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.state.Load().certificate, nil },
		NextProtos:     []string{"http/1.1"},
	}
}

// serveConn reads no request until the handshake has admitted the client.
func (g *Gate) serveConn(raw net.Conn) {
	g.conns.add(raw)
	secure := tls.Server(raw, g.tls)
	defer func() {
		_ = secure.Close()
		g.conns.remove(raw)
		if p := recover(); p != nil {
			g.log.Error("a connection ended in a panic", "panic", p)
		}
	}()
	_ = raw.SetDeadline(time.Now().Add(readTimeout)) // on failure, so does the handshake
	if err := secure.Handshake(); err != nil {
		g.stats.refuse(refusalOf(err), raw, err.Error())
		return
	}
	conn, chain := protocol.NewConn(secure), secure.ConnectionState().PeerCertificates
	for g.conns.touch(raw) && g.serveCall(conn, chain) {
	}
}

// serveCall answers one request, and reports whether another may follow.
func (g *Gate) serveCall(conn *protocol.Conn, chain []*x509.Certificate) bool {
	call, err := conn.ReadCall(time.Now().Add(idleTimeout), readTimeout)
	if protocol.IsGone(err) || protocol.IsTimeout(err) || errors.Is(err, net.ErrClosed) {
		return false
	}
	g.answering.RLock()
	defer g.answering.RUnlock()
	var answer protocol.Answer
	if err != nil {
		g.stats.refuse(malformed, conn, "a request that is not HTTP/1, or too large")
		call.Last, answer = true, protocol.Text(protocol.Refused, http.StatusBadRequest, "the request is malformed")
		if errors.Is(err, protocol.ErrTooLarge) {
			answer = protocol.Text(protocol.Refused, http.StatusRequestHeaderFieldsTooLarge, err.Error())
		}
	} else if name, err := g.state.Load().rule.Admit(chain, time.Now()); err != nil {
		// The certificate has expired or been revoked since the handshake.
		g.stats.refuse(refusalOf(err), conn, err.Error())
		call.Last, answer = true, protocol.Text(protocol.Refused, http.StatusForbidden, err.Error())
	} else if query, verdict := route(name.Role(), call.Method, call.Target); verdict != allowed {
		g.stats.refuse(verdict, conn, fmt.Sprintf("%s asked for another %s", name, verdict))
		answer = refusal(verdict, name.Role())
	} else {
		// Of the request, only the choice among the role's fixed queries goes on.
		g.stats.count(allowed)
		answer = g.upstream.ask(question{name.Role(), query})
	}
	return conn.Answer(call, answer, time.Now().Add(writeTimeout)) == nil && !call.Last
}

// route compares the request's target as it was sent, before any decoding or
// cleaning, so there is no second spelling of the path.
func route(role policy.Role, method, target string) (query string, verdict decision) {
	path, query, hasQuery := strings.Cut(target, "?")
	switch {
	case path != role.Path():
		return "", wrongPath
	case method != http.MethodGet && method != http.MethodHead:
		return "", wrongMethod
	case hasQuery && !slices.Contains(role.Queries(), query):
		return "", wrongQuery
	}
	return query, allowed
}

func refusal(verdict decision, role policy.Role) protocol.Answer {
	switch verdict {
	case wrongMethod:
		return protocol.Text(protocol.Refused, http.StatusMethodNotAllowed, "only GET and HEAD are allowed")
	case wrongQuery:
		return protocol.Text(protocol.Refused, http.StatusBadRequest, "the query may only be "+strings.Join(role.Queries(), " or "))
	default:
		return protocol.Text(protocol.Refused, http.StatusForbidden, fmt.Sprintf("the %s role may ask only %s", role, role.Path()))
	}
}

func refusalOf(err error) decision {
	switch {
	case errors.Is(err, denylist.ErrRevoked):
		return revoked
	case errors.Is(err, admit.ErrNotAllowed):
		return notAllowed
	case errors.Is(err, policy.ErrValidity):
		return expired
	case errors.Is(err, policy.ErrProfile):
		return notConfined
	case errors.Is(err, policy.ErrUntrusted):
		return untrusted
	}
	return noHandshake
}
