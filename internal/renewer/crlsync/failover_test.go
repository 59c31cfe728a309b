package crlsync_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestASealedServerDoesNotHideItsPeersCRL(t *testing.T) {
	n, sealed, active := newNode(t), newSource(t), newSource(t)
	sealed.answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	url := fmt.Sprintf("http://vault.test:%d", rig.BehindOneName(t, sealed.Listener.Addr().String(), active.Listener.Addr().String()))
	stolen := n.ca.Delegate(t, "lb-1")
	rig.Contains(t, n.fetch(t, url), "answered 404")
	active.publish(n.ca.CRL(t, 1, stolen))
	rig.Equal(t, n.fetch(t, url), "")
	rig.Equal(t, n.refuses(t, stolen), "[true]")
}
