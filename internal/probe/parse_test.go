package probe

import (
	"bufio"
	"bytes"
	"maps"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/test/rig"
)

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]Target{
		"gate://127.0.0.1:4649/?type=server": {scheme: gateScheme, secure: true, network: "tcp", address: "127.0.0.1:4649", host: "127.0.0.1:4649", request: "/v1/agent/health?type=server"},
		"gate+unix:///run/a%20b":             {scheme: gateScheme, secure: true, network: "unix", address: "/run/a b", host: "", request: "/v1/agent/health"},
		"HTTPS://example.com":                {scheme: httpScheme, secure: true, network: "tcp", address: "example.com:443", host: "example.com", request: "/"},
		"http://[::1]/a?b#c":                 {scheme: httpScheme, secure: false, network: "tcp", address: "[::1]:80", host: "[::1]", request: "/a?b"},
		"grpcs://api:8443":                   {scheme: grpcScheme, secure: true, network: "tcp", address: "api:8443", host: "api:8443", request: ""},
	} {
		got, err := ParseTarget(text)
		rig.Must(t, err)
		rig.Equal(t, got, want)
	}
	for text, want := range map[string]string{
		"127.0.0.1:4649":           "is not gate://HOST:PORT",
		"gate://host":              "is not gate://HOST:PORT",
		"gate://host:1/v1/jobs":    "is not gate://HOST:PORT",
		"gate+unix://run/sock":     "gate+unix:///PATH",
		"gate://host:1?region=eu":  "the query may only be",
		"https://":                 "is not https://HOST",
		"http://host:99999":        "is not http://HOST",
		"grpc://host:1/my.Service": "--service",
		"https://me:hunter2@host":  "--header-file",
		"https://me:hunter2%@host": "--header-file",
	} {
		_, err := ParseTarget(text)
		rig.Fails(t, err, want)
		rig.Lacks(t, err.Error(), "hunter2")
	}
}

func TestAbout(t *testing.T) {
	for text, want := range map[string]bool{"gate://a:1": true, "gate://a:1?type=client": true, "gate://a:1?type=server": false} {
		whole, err := ParseTarget(text)
		rig.Must(t, err)
		limited, ok := whole.About(nomad.Client)
		rig.Equal(t, ok, want)
		rig.Equal(t, limited.request, "/v1/agent/health?type=client")
	}
}

// No target and no header may add a line to the request.
func FuzzRequest(f *testing.F) {
	f.Add("https://example.com/a b?c=d e", "Authorization: Bearer x")
	f.Add("gate+unix:///run/gate.sock?type=client", "A: b\r\nC: d")
	f.Add("grpc://[::1]:1", "Host: other")
	f.Fuzz(func(t *testing.T, text, line string) {
		_, _ = ParseGRPCAddress(text, true)
		target, err := ParseTarget(text)
		if err != nil || target.scheme == grpcScheme {
			return
		}
		header := http.Header{"Host": {"example.com"}, "User-Agent": {userAgent}}
		extra := http.Header{}
		_ = AddHeader(extra, line)
		maps.Copy(header, extra)
		request := sent(t, target, header)
		if request == nil {
			return
		}
		if lines := bytes.Count(request, []byte("\n")); lines > 2+len(header) { // net/http leaves some headers out
			t.Fatalf("%d lines in %q", lines, request)
		}
		first, _ := bufio.NewReader(bytes.NewReader(request)).ReadString('\n')
		rig.Equal(t, strings.Count(first, " "), 2)
	})
}

// sent returns the bytes that a check sends, or nil if net/http refuses the request.
func sent(t *testing.T, target Target, header http.Header) []byte {
	ours, theirs := net.Pipe()
	go func() {
		defer ours.Close()
		_, _ = clientOn(ours).Do(t.Context(), http.MethodGet, target.request, header, 0)
	}()
	defer theirs.Close()
	var request []byte
	for !bytes.HasSuffix(request, []byte("\r\n\r\n")) {
		chunk := make([]byte, 1<<16)
		n, err := theirs.Read(chunk)
		if err != nil {
			return nil
		}
		request = append(request, chunk[:n]...)
	}
	return request
}
