//go:build chaos

package chaos_test

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
)

// A defect breaks a heartbeat from outside, by changing the body of a request on its way to Consul.
type defect func(path string, body map[string]any)

// breakBothPromises gives the heartbeat two defects, one for each promise.
func breakBothPromises(path string, body map[string]any) {
	text := func(key string) string {
		value, _ := body[key].(string)
		return value
	}

	// "Cannot tell" fails the verdict, so a fault of ours takes a healthy agent out of DNS. A stopped
	// heartbeat is left alone, because a failing verdict would hide the second defect.
	setsVerdict := strings.HasPrefix(path, "/v1/agent/check/update/healthcert-verdict-")
	cannotTell := strings.HasPrefix(text("Output"), "cannot tell")
	if setsVerdict && cannotTell && !strings.Contains(text("Output"), "has stopped") {
		body["Status"] = "critical"
	}

	// The TCP checks on Nomad's services never run, so only a running heartbeat notices a killed agent.
	if text("TCP") != "" && strings.HasPrefix(text("ServiceID"), "_nomad-") {
		body["Interval"] = "100000h"
	}
}

// startDefectiveProxy returns the address of a proxy to the node's Consul agent that applies the cluster's defect.
func (c *cluster) startDefectiveProxy(n *node) string {
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		ErrorLog: log.New(io.Discard, "", 0), // a heartbeat that is stopped drops its requests
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: n.consul().Address})
			data, _ := io.ReadAll(r.In.Body) // Consul refuses a body that is cut short
			var body map[string]any
			if json.Unmarshal(data, &body) == nil {
				c.defect(r.In.URL.Path, body)
				data, _ = json.Marshal(body) // it has just been decoded
			}
			r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
		},
	})
	c.t.Cleanup(proxy.Close)
	return proxy.Listener.Addr().String()
}
