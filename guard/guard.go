// Package guard lets a server that requires client certificates be its own
// gate. A confined identity may ask for its health and for nothing else, and
// every other client is verified and served as before.
//
// This package is for net/http, and grpcguard is for gRPC. Neither links a CA
// client. They admit an identity by the same rule as healthgate.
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
// counts within a second, and one that breaks it leaves the last good content in use.
type Config struct {
	// CAFile holds the roots that the identities chain to. It gives ordinary clients no trust.
	CAFile string
	// Allow lists the identities. Each must have the role policy.Health.
	Allow []policy.Name
	// DenyFile, if set, lists revoked serial numbers, one a line. It may be missing.
	DenyFile string
	// Log is told about a file that cannot be reloaded. Nil means slog.Default.
	Log *slog.Logger
}

// A Guard protects HTTP servers. It is safe for concurrent use, and needs no closing.
type Guard struct{ gate *selfgate.Gate }

// New reads the files that c names.
func New(c Config) (*Guard, error) {
	gate, err := selfgate.New(selfgate.Config(c))
	if err != nil {
		return nil, err
	}
	return &Guard{gate}, nil
}

var errUnguarded = errors.New("guard: this TLS config serves only an http.Server whose Handler comes straight from the same Guard's Handler; wrap it last, or use grpcguard for gRPC")

// TLSConfig returns a copy of base that also accepts the allowed identities.
// Finish base first: its client CAs and callbacks go on judging ordinary clients.
//
// The copy is of use only with [Guard.Handler]. On any server that would let
// an identity past the handshake unchecked, every handshake fails and says why.
func (g *Guard) TLSConfig(base *tls.Config) *tls.Config {
	config := g.gate.Widen(base)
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

// Handler returns next with a confined identity held to GET and HEAD of the
// given targets, such as "/healthz" or "/readyz?verbose". They are compared
// byte for byte with the request's, and next sees none of its headers or body.
// It must be the server's outermost handler. A nil next is http.DefaultServeMux.
func (g *Guard) Handler(next http.Handler, targets ...string) http.Handler {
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
	state, err := h.gate.Restore(*r.TLS)
	confined := selfgate.Confined(state.PeerCertificates)
	if err == nil && confined {
		err = h.gate.Admit(state.PeerCertificates) // it may have expired or been revoked since the handshake
	}
	switch {
	case err != nil:
		w.Header().Set("Connection", "close")
		http.Error(w, err.Error(), http.StatusForbidden)
	case !confined:
		// net/http removes a form's temporary files through the request that it made, so this is no copy.
		r.TLS = &state
		h.next.ServeHTTP(w, r)
	case !slices.Contains(h.targets, r.RequestURI):
		http.Error(w, "a confined identity may ask only for health", http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
	default:
		// A header can change a route or a method further in, or upgrade the connection.
		bare := r.WithContext(r.Context())
		bare.TLS, bare.Header, bare.Trailer = &state, http.Header{}, nil
		bare.Body, bare.ContentLength, bare.TransferEncoding = http.NoBody, 0, nil
		h.next.ServeHTTP(w, bare)
	}
}
