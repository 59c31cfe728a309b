package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

func (g *Gate) tlsConfig(certificate *tls.Certificate, agent gateconfig.Agent) *tls.Config {
	return &tls.Config{
		// The handshake proves that the client holds its key. The chain is checked
		// in VerifyConnection, which also runs when a session is resumed.
		ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(conn tls.ConnectionState) error {
			_, err := g.state.Load().rule.Admit(conn.PeerCertificates, time.Now())
			return err
		},
		Certificates: []tls.Certificate{*certificate},
		MinVersion:   agent.TLSMinVersion,
		CipherSuites: agent.TLSCipherSuites,
		NextProtos:   []string{"http/1.1"},
	}
}

// ServeHTTP answers a client that has passed the handshake.
func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.unhandled.Delete(r.Context().Value(connKey{}))
	// A body is not read, so it must never be taken for the next request.
	if r.ContentLength != 0 || r.Proto != "HTTP/1.1" {
		w.Header().Set("Connection", "close")
	}
	// The certificate may have expired or been revoked since the handshake.
	name, err := g.state.Load().rule.Admit(r.TLS.PeerCertificates, time.Now())
	if err != nil {
		g.stats.refused(refusalOf(err), r.RemoteAddr, err.Error())
		w.Header().Set("Connection", "close")
		text(protocol.Refused, http.StatusForbidden, err.Error()).send(w)
		return
	}
	target, verdict := route(name.Role(), r.Method, r.RequestURI)
	if verdict != allowed {
		g.stats.refused(verdict, r.RemoteAddr, fmt.Sprintf("%s asked for another %s", name, verdict))
		refusal(verdict, name.Role()).send(w)
		return
	}
	g.stats.decisions[allowed].total.Add(1)
	g.askAgent(w, r, target)
}

// route returns what to ask the agent: one of the role's paths, with one of its fixed queries
// or none. It compares the request's target as it was sent, so a path has only one spelling.
func route(role policy.Role, method, requested string) (target string, verdict decision) {
	path, query, hasQuery := strings.Cut(requested, "?")
	switch {
	case !slices.Contains(role.Paths(), path):
		return "", wrongPath
	case method != http.MethodGet && method != http.MethodHead:
		return "", wrongMethod
	case hasQuery && !slices.Contains(role.Queries(), query):
		return "", wrongQuery
	}
	return requested, allowed
}

func refusal(verdict decision, role policy.Role) answer {
	switch verdict {
	case wrongMethod:
		return text(protocol.Refused, http.StatusMethodNotAllowed, "only GET and HEAD are allowed")
	case wrongQuery:
		if len(role.Queries()) == 0 {
			return text(protocol.Refused, http.StatusBadRequest, "no query is allowed")
		}
		queries := strings.Join(role.Queries(), " or ")
		return text(protocol.Refused, http.StatusBadRequest, "the query may only be "+queries)
	}
	return text(protocol.Refused, http.StatusForbidden,
		fmt.Sprintf("the %s role may ask only %s", role, strings.Join(role.Paths(), " and ")))
}

func refusalOf(err error) decision {
	switch {
	case errors.Is(err, revocation.ErrRevoked), errors.Is(err, errOwnNodeOnly):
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

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// connChanged counts the refusals that net/http makes without calling the handler.
func (g *Gate) connChanged(conn net.Conn, state http.ConnState) {
	g.server.Track(conn, state)
	switch state {
	case http.StateActive:
		g.unhandled.Store(conn, true)
	case http.StateClosed:
		g.countClosed(conn)
	default:
	}
}

// countClosed counts a closed connection as refused if its handshake failed or its last request was never handled.
func (g *Gate) countClosed(conn net.Conn) {
	err := conn.(*tls.Conn).Handshake() // this call only repeats how the handshake ended
	if err != nil {
		g.stats.refused(refusalOf(err), conn.RemoteAddr().String(), err.Error())
		return
	}
	_, wasUnhandled := g.unhandled.LoadAndDelete(conn)
	if wasUnhandled {
		const detail = "a request that is not HTTP/1, is too large or was cut off"
		g.stats.refused(malformed, conn.RemoteAddr().String(), detail)
	}
}

// An answer is a whole response. Callers may share one, so it never changes.
type answer struct {
	status      int
	result      protocol.Result
	contentType []string // nil keeps net/http from guessing one
	body        []byte
	// asked is where the gate asked the agent, or "" if it did not.
	asked string
	// fileEnds is set together with asked.
	fileEnds string
}

// text returns an answer of one line.
func text(result protocol.Result, status int, line string) answer {
	return answer{
		status: status, result: result,
		contentType: []string{"text/plain; charset=utf-8"}, body: []byte(line + "\n"),
	}
}

func (a answer) send(w http.ResponseWriter) {
	// The time spent waiting for the agent is not the caller's.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(daemon.WriteTimeout))
	w.Header()["Content-Type"] = a.contentType
	w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
	w.Header().Set(protocol.ResultHeader, string(a.result))
	if a.asked != "" {
		w.Header().Set(protocol.AgentHeader, a.asked)
		w.Header().Set(protocol.AgentFileHeader, a.fileEnds)
	}
	if a.status == http.StatusMethodNotAllowed {
		w.Header().Set("Allow", "GET, HEAD")
	}
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // a caller that has left needs no answer
}
