package stepca

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

// A transport carries the ca client's requests, one at a time, and does three
// things for which that client has no option. It keeps the path of the issuer's
// URL, it stops redirects, and it records the result of the last request, whose
// status and Retry-After header the client's errors leave out.
type transport struct {
	base *url.URL
	next http.RoundTripper

	lastResponse *http.Response
	lastErr      error
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	target := t.base.JoinPath(request.URL.Path)
	target.RawQuery = request.URL.RawQuery
	request = request.Clone(request.Context())
	request.URL = target

	t.lastResponse, t.lastErr = t.next.RoundTrip(request)
	if t.lastErr == nil && cahttp.IsRedirect(t.lastResponse) {
		return nil, errors.New("redirects are not followed")
	}
	return t.lastResponse, t.lastErr
}
