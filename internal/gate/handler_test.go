package gate

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestOnlyAWelcomeConfinedIdentityPassesTheHandshake(t *testing.T) {
	f := started(t)
	otherRegion, err := policy.NewName("node-1", "eu", policy.Health)
	rig.Must(t, err)
	stolen := f.identity
	stolen.Key = f.ca.Key
	refused := append(rig.Impostors(t, f.ca, "node-1"),
		rig.Impostor{Name: "no certificate"},
		rig.Impostor{Name: "the certificate without its key", Cert: stolen},
		rig.Impostor{Name: "the agent's own", Cert: f.agentCert},
		rig.Impostor{Name: "another node", Cert: f.ca.Identity(t, rig.Name(t, "node-2", policy.Health))},
		rig.Impostor{Name: "another region", Cert: f.ca.Identity(t, otherRegion)},
		rig.Impostor{Name: "another role", Cert: f.delegate.Identity(t, rig.Name(t, "node-1", policy.Metrics))},
		rig.Impostor{Name: "an allowed node in another role", Cert: f.ca.Identity(t, rig.Name(t, "lb-1", policy.Metrics))},
	)
	// Admitted first, the real identity is there for the gate to confuse the others with.
	rig.Equal(t, f.health(f.identity), "200 agent")
	seen := f.agent.seen.String()
	for _, impostor := range refused {
		if got := f.health(impostor.Cert); got != "handshake refused" {
			t.Errorf("%s: %s", impostor.Name, got)
		}
	}
	if rig.Equal(t, f.agent.seen.String(), seen); t.Failed() {
		return
	}
	f.metric(`decisions_total{reason="not_allowed"} 4`, `decisions_total{reason="expired"} 3`, `decisions_total{reason="handshake"} 2`)
	rig.Equal(t, strings.Count(f.log.String(), "reason=not_confined"), 1) // of many

	rig.Equal(t, f.health(f.ca.Identity(t, rig.Name(t, "lb-1", policy.Health))), "200 agent")
	for version, want := range map[uint16]bool{tls.VersionTLS11: false, tls.VersionTLS12: true} {
		config := rig.TLSConfig(f.ca.Pool(), f.identity)
		config.MinVersion, config.MaxVersion = version, version
		_, err := rig.Client{Base: "https://" + f.address, TLS: config}.Get(healthPath)
		rig.Equal(t, err == nil, want)
	}
}

// ask sends one request line on a new connection.
func (f *fixture) ask(cert rig.Cert, line string) string {
	return summary(f.dial(cert).Do([]byte(line + " HTTP/1.1\r\nHost: gate\r\nConnection: close\r\n\r\n")))
}

func TestOnlyTheRolesRouteIsAnswered(t *testing.T) {
	f := started(t)
	metrics := f.ca.Identity(t, rig.Name(t, "prometheus", policy.Metrics))
	for want, lines := range map[string][]string{
		"403 refused": {
			"GET /", "GET /v1/agent/self", "GET /v1/metrics", "PUT /v1/var/x", "GET /v1/agent/health/", "GET /v1/agent/healthy",
			"GET /v1/agent/health/../self", "GET /v1/agent/self/../health", "GET //v1/agent/health", "GET /v1//agent/health",
			"GET /v1/agent/./health", "GET /v1/agent/health/%2e%2e/self", "GET /v1/agent/%68ealth", "GET /v1/agent%2fhealth",
			"GET /V1/AGENT/HEALTH", "GET /v1/agent/health;x", "GET /v1/agent/health#x", "GET /v1/agent/health%00",
			"GET /v1/agent/health%3ftype=client", "GET https://gate/v1/agent/health", "OPTIONS *", "CONNECT 127.0.0.1:1",
		},
		"405 refused": {
			"POST " + healthPath, "PUT " + healthPath, "DELETE " + healthPath, "PATCH " + healthPath, "OPTIONS " + healthPath,
			"TRACE " + healthPath, "get " + healthPath,
		},
		"400 refused": {
			"GET " + healthPath + "?region=eu", "GET " + healthPath + "?type=bogus", "GET " + healthPath + "?type=client&region=eu",
			"GET " + healthPath + "?type=client&type=server", "GET " + healthPath + "?type=%63lient", "GET " + healthPath + "?",
			"GET " + healthPath + "?format=prometheus", "GET " + healthPath + "?type=client;stale",
		},
	} {
		for _, line := range lines {
			if got := f.ask(f.identity, line); got != want {
				t.Errorf("%s: %s, want %s", line, got, want)
			}
		}
	}
	rig.Equal(t, f.ask(metrics, "GET "+healthPath), "403 refused")
	rig.Equal(t, f.ask(metrics, "GET /v1/metrics?type=client"), "400 refused")
	rig.Equal(t, f.agent.seen.String(), "")

	for _, query := range []string{"", "?type=client", "?type=server", "?type=none"} {
		rig.Equal(t, f.ask(f.identity, "GET "+healthPath+query), "200 agent")
		rig.Contains(t, f.agent.seen.String(), "GET "+healthPath+query+" HTTP")
	}
	rig.Equal(t, f.ask(metrics, "GET /v1/metrics?format=prometheus"), "200 agent")
	head, err := rig.Client{Base: "https://" + f.address, TLS: rig.TLSConfig(f.ca.Pool(), f.identity)}.Do(http.MethodHead, healthPath, "")
	rig.Must(t, err)
	rig.Equal(t, head.Status, http.StatusOK)
	rig.Lacks(t, f.agent.seen.String(), "HEAD") // Nomad takes only GET
}

func TestOnlyTheJWKSRoleGetsTheKeysAndItGetsNothingElse(t *testing.T) {
	f := started(t)
	const keys, discovery = "/.well-known/jwks.json", "/.well-known/openid-configuration"
	jwks, metrics := f.ca.Identity(t, rig.Name(t, "vault-1", policy.JWKS)), f.ca.Identity(t, rig.Name(t, "prometheus", policy.Metrics))
	for _, target := range []string{healthPath, "/v1/metrics", "/v1/operator/keyring/keys", "/.well-known/", keys + "/../../v1/jobs", keys + discovery} {
		rig.Equal(t, f.ask(jwks, "GET "+target), "403 refused")
	}
	for _, path := range []string{keys, discovery} {
		rig.Equal(t, f.ask(f.identity, "GET "+path), "403 refused")
		rig.Equal(t, f.ask(metrics, "GET "+path), "403 refused")
		rig.Equal(t, f.ask(jwks, "PUT "+path), "405 refused")
		for _, query := range []string{"?", "?stale", "?region=eu", "?index=1&wait=5m"} {
			rig.Equal(t, f.ask(jwks, "GET "+path+query), "400 refused")
		}
	}
	rig.Equal(t, f.agent.seen.String(), "")

	for _, path := range []string{keys, discovery} {
		rig.Equal(t, f.ask(jwks, "GET "+path), "200 agent")
		rig.Contains(t, f.agent.seen.String(), "GET "+path+" HTTP")
	}
}

func TestNothingOfTheCallersGoesUpAndNoHeaderComesDown(t *testing.T) {
	f := started(t)
	f.agent.answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Nomad-Index", "7")
		w.Header().Set("Healthgate-Result", "refused")
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, `{"ok":false}`)
	})
	reply, err := f.dial(f.identity).Do([]byte("GET " + healthPath + "?type=server HTTP/1.1\r\nHost: elsewhere\r\nUser-Agent: caller\r\n" +
		"X-Nomad-Token: secret\r\nX-Nomad-Namespace: x\r\nAuthorization: Bearer secret\r\nUpgrade: websocket\r\nContent-Length: 4\r\n\r\nbody"))
	rig.Equal(t, summary(reply, err), "500 agent")
	rig.Equal(t, f.agent.seen.String(), "GET "+healthPath+"?type=server HTTP/1.1\r\nHost: localhost\r\nUser-Agent: healthgate\r\n\r\n")
	rig.Equal(t, reply.Header.Get("Content-Type")+string(reply.Body)+reply.Header.Get("X-Nomad-Index"), `application/json{"ok":false}`)
}

func TestABodyIsNeverTakenForARequest(t *testing.T) {
	f := started(t)
	const line, inner = "GET " + healthPath + " HTTP/1.", "GET " + healthPath + "?type=client HTTP/1.1\r\nHost: gate\r\nConnection: close\r\n\r\n"
	for first, want := range map[string]string{
		line + "1\r\nHost: gate\r\n\r\n": "200 200", // the control: two requests in a row
		line + "1\r\nHost: gate\r\nContent-Length: " + strconv.Itoa(len(inner)) + "\r\n\r\n": "200",
		line + "1\r\nHost: gate\r\nTransfer-Encoding: chunked\r\n\r\n":                       "200",
		line + "0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n":           "200",
		line + "1\r\nHost: gate\r\nContent-Length: 0\r\nContent-Length: 9\r\n\r\n":           "400",
		line + "1\r\nHost: gate\r\nTransfer-Encoding: gzip\r\n\r\n":                          "501",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                                                   "403",
		"nonsense\r\n\r\n":                                                                   "400",
	} {
		conn := f.dial(f.identity)
		_, err := io.WriteString(conn, first+inner)
		rig.Must(t, err)
		all, err := io.ReadAll(conn) // closing on unread bytes may reset the connection
		if network.IsTimeout(err) {
			t.Errorf("%q: the connection stayed open", first)
		}
		var statuses []string
		for _, answer := range strings.Split(string(all), "HTTP/1.")[1:] {
			statuses = append(statuses, answer[2:5])
		}
		if got := strings.Join(statuses, " "); got != want {
			t.Errorf("%q: %s, want %s", first, got, want)
		}
	}
}

func TestAnOpenConnectionAndASessionEndWithTheCertificate(t *testing.T) {
	deny := func(pick func(*fixture) rig.Cert) func(*fixture) {
		return func(f *fixture) {
			rig.Must(f.t, revocation.Deny(f.t.Context(), f.path("denied"), revocation.EntryOf(pick(f).Leaf())))
		}
	}
	for name, end := range map[string]func(*fixture){
		"leaf revoked":     deny(func(f *fixture) rig.Cert { return f.identity }),
		"delegate revoked": deny(func(f *fixture) rig.Cert { return f.delegate }),
		"identity removed": func(f *fixture) { rig.Edit(f.t, f.configFile, `identity "consul" {}`, "") },
		"root removed": func(f *fixture) {
			rig.Write(f.t, f.caFile, rig.Read(f.t, f.ca.CertFile))
		},
		"leaf expired": func(f *fixture) { time.Sleep(time.Until(f.identity.Leaf().NotAfter) + time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			switch own := rig.Name(t, "node-1", policy.Health); name {
			case "root removed":
				second := rig.NewCA(t)
				f.identity = second.Identity(t, own)
				rig.Write(t, f.caFile, rig.Read(t, f.ca.CertFile)+rig.Read(t, second.CertFile))
			case "leaf expired":
				f.identity = f.delegate.Identity(t, own, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(10 * time.Second) })
			}
			f.start()
			config := rig.TLSConfig(f.ca.Pool(), f.identity)
			config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
			rig.Equal(t, summary(get(f.dialWith(config))), "200 agent")
			open := f.dialWith(config)
			rig.Equal(t, summary(get(open)), "200 agent")
			rig.Equal(t, tlsState(open).DidResume, true)

			end(f)
			f.eventually(f.identity, "handshake refused")
			reply, err := get(open)
			rig.Equal(t, summary(reply, err), "403 refused")
			rig.Equal(t, reply.Close, true)
			rig.Equal(t, summary(get(f.dialWith(config))), "handshake refused")
			rig.Equal(t, f.health(f.ca.Identity(t, rig.Name(t, "lb-1", policy.Health))), "200 agent")
		})
	}
}

// Whatever route allows, a URL parser reads as the role's path with one of its queries.
func FuzzRoute(f *testing.F) {
	f.Add(http.MethodGet, healthPath+"?type=client")
	f.Add(http.MethodHead, healthPath+"/%2e%2e/self?")
	f.Fuzz(func(t *testing.T, method, target string) {
		asked, verdict := route(policy.Health, method, target)
		if verdict != allowed {
			return
		}
		_, query, _ := strings.Cut(asked, "?")
		parsed, err := url.ParseRequestURI(asked)
		rig.Must(t, err)
		rig.Equal(t, *parsed, url.URL{Path: healthPath, RawQuery: query})
		rig.Contains(t, "|GET|HEAD|", "|"+method+"|")
		rig.Contains(t, "||type=client|type=server|type=none|", "|"+query+"|")
	})
}
