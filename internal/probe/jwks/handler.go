package jwks

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/healthcert/healthcert/policy"
)

const discoveryPath = "/.well-known/openid-configuration"

// ServeHTTP answers for the role's two paths, at the top and under the path of Nomad's oidc_issuer.
// The request only chooses between the two: nothing of it goes to a gate.
func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	prefix, route, found := splitRoute(r.URL)
	switch {
	case !found:
		http.Error(w, "there is only "+strings.Join(policy.JWKS.Paths(), " and "), http.StatusNotFound)
		return
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
		return
	}
	document, err := p.fetchUnder(r.Context(), prefix, route)
	switch {
	case errors.Is(err, errNoDiscovery), errors.Is(err, errNotIssuer):
		http.Error(w, err.Error(), http.StatusNotFound)
	case err != nil:
		p.failed.Add(1)
		http.Error(w, err.Error(), http.StatusBadGateway)
	default:
		p.served.Add(1)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(document) // a caller that has left needs no answer
	}
}

// splitRoute cuts a URL's path into one of the role's routes, and what comes before that.
func splitRoute(u *url.URL) (prefix, route string, found bool) {
	for _, route := range policy.JWKS.Paths() {
		if strings.HasSuffix(u.EscapedPath(), route) {
			return strings.TrimSuffix(u.Path, route), route, true
		}
	}
	return "", "", false
}

// fetchUnder fetches a route, if the prefix is empty or is the path of Nomad's oidc_issuer.
// Nomad advertises its routes under that path, but serves them only at the top.
func (p *publisher) fetchUnder(ctx context.Context, prefix, route string) ([]byte, error) {
	if prefix == "" {
		return p.fetch(ctx, route)
	}
	discovery, err := p.fetch(ctx, discoveryPath)
	switch {
	case err != nil:
		return nil, err
	case !isIssuersPath(prefix, discovery):
		return nil, errNotIssuer
	case route == discoveryPath:
		return discovery, nil
	}
	return p.fetch(ctx, route)
}

// isIssuersPath compares cleaned paths, since Nomad cleans the one in jwks_uri, and Vault does not clean the issuer's.
func isIssuersPath(prefix string, discovery []byte) bool {
	var document struct{ Issuer string }
	if err := json.Unmarshal(discovery, &document); err != nil {
		return false
	}
	issuer, err := url.Parse(document.Issuer)
	return err == nil && path.Clean("/"+issuer.Path) == path.Clean("/"+prefix)
}
