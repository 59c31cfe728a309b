//go:build chaos

package chaos_test

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// The controls show that the campaign can fail: the same faults and the same watcher find each
// promise broken by a broken heartbeat.
func TestControlsBreakEachPromise(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newTally())
	defer c.stop()
	var failsWhenUnsure atomic.Bool
	c.defect = func(path string, body map[string]any) {
		neverRunTCPChecks(body)
		if failsWhenUnsure.Load() {
			failOnCannotTell(path, body)
		}
	}
	c.start([]plan{{"server-1", server, ownConsul}})

	mustBreak := func(p promise, number int, kind string) {
		found := c.play(card{number, kindNamed(t, kind), 1})
		broken := slices.IndexFunc(found, func(v violation) bool { return v.promise == p })
		if broken < 0 {
			t.Fatalf("%s did not break %q:\n%s", kind, p, c.explain(found))
		}
		t.Logf("as it should, %s broke %s", kind, found[broken])
	}
	mustBreak(catchTheDead, 1, "stop-heartbeat-kill-agent")
	failsWhenUnsure.Store(true) // any earlier, a failing verdict would hide the first defect
	mustBreak(doNoHarm, 2, "revoke-identity")
}

// A defect breaks a heartbeat from outside, by changing the body of a request on its way to Consul.
type defect func(path string, body map[string]any)

// neverRunTCPChecks leaves only a running heartbeat to notice a killed agent.
func neverRunTCPChecks(body map[string]any) {
	serviceID, _ := body["ServiceID"].(string)
	if address, _ := body["TCP"].(string); address != "" && strings.HasPrefix(serviceID, "_nomad-") {
		body["Interval"] = "100000h"
	}
}

// failOnCannotTell lets a fault of ours take a healthy agent out of DNS.
func failOnCannotTell(path string, body map[string]any) {
	output, _ := body["Output"].(string)
	if strings.HasPrefix(path, "/v1/agent/check/update/"+verdictPrefix) && strings.HasPrefix(output, "cannot tell") {
		body["Status"] = "critical"
	}
}

// startDefectiveProxy returns the address of a proxy to the node's Consul agent that applies the cluster's defect.
func (c *cluster) startDefectiveProxy(n *node) string {
	listener := n.host.Listen(c.t, "127.0.0.1:0")
	c.serve(listener, &httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: n.host.Dial},
		ErrorLog:  log.New(io.Discard, "", 0), // a heartbeat that is stopped drops its requests
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: n.consul().AddressFrom(n.host)})
			data, _ := io.ReadAll(r.In.Body) // Consul refuses a body that is cut short
			var body map[string]any
			if json.Unmarshal(data, &body) == nil {
				c.defect(r.In.URL.Path, body)
				data, _ = json.Marshal(body) // it has just been decoded
			}
			r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
		},
	})
	return listener.Addr().String()
}
