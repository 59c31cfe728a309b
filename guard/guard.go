// Package guard lets a server that requires client certificates accept health
// checks from a confined identity (see package policy), with no healthgate in
// front of it. The identity can request nothing else, and every other client is
// verified and served as before.
//
// This package is for net/http, and grpcguard is for gRPC. Neither links a CA
// client, and this one links no gRPC.
//
// # Who gets in
//
// The guard checks an identity with the same code as healthgate. It does so in every
// handshake, resumed or not, and again for every request. So expiry and revocation
// reach connections that are already open.
//
// An identity may come from a sealed delegate (see [policy.Seal]). Whatever else such a delegate
// signs is refused, as by any Go server. The guard of release a32c414 refuses sealed
// delegates, so rebuild such a server before you give its prober a new delegate.
//
// The guard confines the identity, and adds no authentication. If your config lets in clients
// with no certificate, whoever holds the identity can connect as one of those clients.
//
// # Mistakes fail closed
//
//   - With [Guard.TLSConfig] on a server that is not an [http.Server], or whose outermost handler
//     is not from [Guard.Handler], every handshake fails. The server's error log says why.
//   - With Guard.Handler and no Guard.TLSConfig, the identity fails the handshake, as it did before.
//   - If you set VerifyConnection on the config that Guard.TLSConfig has returned,
//     every client with a certificate gets 403. Finish your config first.
//
// # Ordinary clients
//
// crypto/tls cannot verify a certificate for a private key usage. So the guard verifies all
// clients in its place, and ordinary ones by the ClientAuth, ClientCAs and Time of your config.
// Your VerifyPeerCertificate and VerifyConnection run for ordinary clients as before, and do not run
// for a confined identity. A config from your GetConfigForClient is guarded too. Handlers
// and interceptors find VerifiedChains filled in for both kinds of client.
//
// Three things differ from a server with no guard:
//
//   - A client whose certificate is refused gets the alert "bad certificate", in place of "unknown
//     certificate authority" or "expired certificate". The server's error still has the cause.
//   - The handshake also names the roots that CAFile had when the server started. Some probers, such as
//     grpc-health-probe, choose their certificate by those names. For them, restart the server after a
//     change of root, or put the new root in ClientCAs. healthprobe needs neither.
//   - Over HTTP, only the request has VerifiedChains. The *tls.Conn from ConnState or a hijack has none.
package guard

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/healthcert/healthcert/guard/internal/selfgate"
	"github.com/healthcert/healthcert/policy"
)

// Config says which confined identities may call. A change to either file
// takes effect within a second. If a file becomes invalid, its last good content stays in use.
type Config struct {
	// CAFile holds the roots that the identities chain to. They are not used to verify other clients. Required.
	CAFile string
	// Allow lists the identities. Each must have the role policy.Health. Required.
	Allow []policy.Name
	// DenyFile, if set, lists revoked serial numbers in hex, one a line, as for healthgate. It may be missing.
	DenyFile string
	// Log receives an error when a file cannot be reloaded. Nil means slog.Default.
	Log *slog.Logger
}

// A Guard protects HTTP servers. It is safe for concurrent use, and needs no closing.
// Only New makes one that works: with a zero or nil Guard, every handshake fails and every request gets 500.
type Guard struct{ gate *selfgate.Gate }

// New reads the files that c names.
func New(c Config) (*Guard, error) {
	gate, err := selfgate.New(selfgate.Config(c))
	if err != nil {
		return nil, err
	}
	return &Guard{gate}, nil
}

var errNotMade = errors.New("guard: this Guard was not made by guard.New")

func (g *Guard) isMade() bool { return g != nil && g.gate != nil }

var errUnguarded = errors.New("guard: this TLS config serves only an http.Server " +
	"whose Handler comes straight from the same Guard's Handler; wrap it last, or use grpcguard for gRPC")

// TLSConfig returns a copy of base that also accepts the allowed identities.
// Finish base first: its client CAs and callbacks still verify ordinary clients.
//
// The copy works only on a server whose handler comes from [Guard.Handler].
// Elsewhere nothing would limit an identity's requests, so every handshake fails
// with an error that says so.
func (g *Guard) TLSConfig(base *tls.Config) *tls.Config {
	if !g.isMade() {
		refuse := func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, errNotMade }
		return &tls.Config{GetConfigForClient: refuse}
	}
	config := g.gate.AllowConfined(base)
	choose := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		server, _ := hello.Context().Value(http.ServerContextKey).(*http.Server)
		if server == nil {
			return nil, errUnguarded
		}
		if h, ok := server.Handler.(*handler); !ok || h.gate != g.gate {
			return nil, errUnguarded
		}
		if choose == nil {
			return nil, nil
		}
		return choose(hello)
	}
	return config
}

// Handler wraps next, and limits a confined identity to GET and HEAD of the
// given targets, such as "/healthz" or "/readyz?verbose". They are compared
// byte for byte with the request's, and next does not see the identity's headers or body.
// A nil next is http.DefaultServeMux.
//
// The identity gets 403 for another target, and 405 for another method. If it has expired
// or been revoked since the handshake, it gets 403 and its connection is closed.
//
// The result must be the server's outermost handler. Put logging and other middleware inside it.
func (g *Guard) Handler(next http.Handler, targets ...string) http.Handler {
	if !g.isMade() {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, errNotMade.Error(), http.StatusInternalServerError)
		})
	}
	if next == nil {
		next = http.DefaultServeMux
	}
	return &handler{g.gate, next, slices.Clone(targets)}
}

type handler struct {
	gate    *selfgate.Gate
	next    http.Handler
	targets []string
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.TLS == nil {
		h.next.ServeHTTP(w, r)
		return
	}
	state, err := h.gate.WithVerifiedChains(*r.TLS)
	confined := selfgate.IsConfined(state.PeerCertificates)
	if err == nil && confined {
		err = h.gate.Admit(state.PeerCertificates) // it may have expired or been revoked since the handshake
	}
	switch {
	case err != nil:
		w.Header().Set("Connection", "close")
		http.Error(w, err.Error(), http.StatusForbidden)
	case !confined:
		// Change the request in place: net/http removes a form's temporary files only through the original.
		r.TLS = &state
		h.next.ServeHTTP(w, r)
	case !slices.Contains(h.targets, r.RequestURI):
		http.Error(w, "a confined identity may ask only for health", http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
	default:
		// Drop the headers: in a later handler, one could override the route or the method, or upgrade the connection.
		stripped := r.WithContext(r.Context())
		stripped.TLS, stripped.Header, stripped.Trailer = &state, http.Header{}, nil
		stripped.Body, stripped.ContentLength, stripped.TransferEncoding = http.NoBody, 0, nil
		h.next.ServeHTTP(w, stripped)
	}
}
