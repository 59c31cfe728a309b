package sealed_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A server trusts the agent CA. It returns nil if it answers a client with the certificate.
type server func(client rig.Cert) error

// A starter starts a server that trusts ca.
type starter func(t *testing.T, ca rig.Cert) server

func httpsAt(address string, ca rig.Cert) server {
	return func(client rig.Cert) error {
		https := rig.Client{Base: "https://" + address, TLS: rig.TLSConfig(ca.Pool(), client)}
		_, err := https.Do(http.MethodGet, "/v1/agent/members", "")
		return err
	}
}

func startNomadHTTP(t *testing.T, ca rig.Cert) server {
	return httpsAt(rig.StartNomad(t, rig.NomadOptions{CA: ca}).Address(), ca)
}

func startNomadRPC(t *testing.T, ca rig.Cert) server {
	address := network.TCP(rig.Loopback(rig.StartNomad(t, rig.NomadOptions{CA: ca}).RPC))
	return func(client rig.Cert) error {
		plain, err := rig.DialRaw(address, nil)
		if err != nil {
			return err
		}
		defer plain.Close()
		if _, err := plain.Write([]byte{check.RPCModeTLS}); err != nil {
			return err
		}
		conn := tls.Client(plain.Conn, rig.TLSConfig(ca.Pool(), client))
		const ping = "\x01\x82\xadServiceMethod\xabStatus.Ping\xa3Seq\x01\x80"
		_, _ = conn.Write([]byte(ping)) // a failure shows in the read
		_, err = conn.Read(make([]byte, 512))
		return err
	}
}

func serveGo(t *testing.T, ca rig.Cert, config *tls.Config) server {
	s := httptest.NewUnstartedServer(http.NotFoundHandler())
	s.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	s.TLS = config
	s.TLS.Certificates = []tls.Certificate{*ca.Agent(t, "server.global.nomad").TLS()}
	s.StartTLS()
	t.Cleanup(s.Close)
	return httpsAt(s.Listener.Addr().String(), ca)
}

func startGo(t *testing.T, ca rig.Cert) server {
	return serveGo(t, ca, &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()})
}

func startGoForAnyUsage(t *testing.T, ca rig.Cert) server {
	verify := func(conn tls.ConnectionState) error {
		_, err := conn.PeerCertificates[0].Verify(x509.VerifyOptions{
			Roots: ca.Pool(), Intermediates: pemfile.Pool(conn.PeerCertificates[1:]...),
			KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
		})
		return err
	}
	return serveGo(t, ca, &tls.Config{ClientAuth: tls.RequireAnyClientCert, VerifyConnection: verify})
}

func startOpenSSL(flags ...string) starter {
	return func(t *testing.T, ca rig.Cert) server {
		own, address := ca.Agent(t, "server.global.nomad"), rig.Addr(t)
		line := []string{
			rig.Peer(t, "openssl"), "s_server", "-www", "-accept", address, "-cert", own.CertFile, "-key", own.KeyFile,
			"-CAfile", ca.CertFile, "-Verify", "5", "-verify_return_error",
		}
		rig.Command(append(line, flags...)...).Start(t).Await(t, "OpenSSL listens", rig.Listening(address))
		return httpsAt(address, ca)
	}
}

func startJava(t *testing.T, ca rig.Cert) server {
	const password = "for-the-test"
	own, port, dir := ca.Agent(t, "server.global.nomad"), rig.Port(t), rig.Dir(t)
	keys, roots := filepath.Join(dir, "keys.p12"), filepath.Join(dir, "roots.p12")
	rig.Command(rig.Peer(t, "openssl"), "pkcs12", "-export",
		"-in", own.CertFile, "-inkey", own.KeyFile, "-out", keys, "-passout", "pass:"+password).Must(t)
	rig.Command(rig.Peer(t, "keytool"), "-J-XX:TieredStopAtLevel=1", "-importcert", "-noprompt",
		"-file", ca.CertFile, "-keystore", roots, "-storepass", password).Must(t)
	java := rig.Command(rig.Peer(t, "java"), "-XX:TieredStopAtLevel=1",
		"-Djavax.net.ssl.keyStore="+keys, "-Djavax.net.ssl.keyStorePassword="+password,
		"-Djavax.net.ssl.trustStore="+roots, "-Djavax.net.ssl.trustStorePassword="+password,
		"testdata/Server.java", strconv.Itoa(port)).Start(t)
	java.Await(t, "Java listens", rig.Listening(rig.Loopback(port)))
	return httpsAt(rig.Loopback(port), ca)
}

// withinLimits is a client certificate whose name a delegate's name constraints allow.
func withinLimits(c *x509.Certificate) {
	c.Subject, c.DNSNames, c.IPAddresses = pkix.Name{CommonName: "invalid"}, []string{"invalid"}, nil
	c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
}

// everyKind returns what the holder of a signer's key can present: each usage with each name, and some odd chains.
func everyKind(t *testing.T, signer rig.Cert) map[string]rig.Cert {
	t.Helper()
	own := rig.Name(t, "node-1", policy.Health)
	usages := map[string][]x509.ExtKeyUsage{
		"no usage": nil, "any usage": {x509.ExtKeyUsageAny},
		"clientAuth": {x509.ExtKeyUsageClientAuth}, "serverAuth": {x509.ExtKeyUsageServerAuth},
		"both usages": {x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	names := map[string]rig.Tweak{
		"no name":            func(*x509.Certificate) {},
		"an agent's name":    func(c *x509.Certificate) { c.DNSNames = []string{"server.global.nomad", "localhost"} },
		"an agent's subject": func(c *x509.Certificate) { c.Subject.CommonName = "server.global.nomad" },
		"the name invalid":   func(c *x509.Certificate) { c.DNSNames = []string{"invalid"} },
		"the address 0":      func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4zero} },
		"an email address":   func(c *x509.Certificate) { c.EmailAddresses = []string{"admin@example.com"} },
		"its own URI":        func(c *x509.Certificate) { c.URIs = []*url.URL{own.URL()} },
	}
	all := map[string]rig.Cert{"an identity": signer.Identity(t, own), "the signer itself": signer}
	for usageKind, usage := range usages {
		for nameKind, name := range names {
			template := pemfile.AgentTemplate("some client")
			template.DNSNames, template.IPAddresses, template.ExtKeyUsage = nil, nil, usage
			all[usageKind+" and "+nameKind] = signer.Sign(t, template, name)
		}
	}
	all["a leaf under a further CA"] = signer.Sign(t, pemfile.RootTemplate()).Agent(t, "", withinLimits)

	leaf := signer.Agent(t, "", withinLimits)
	withChain := func(cas ...*x509.Certificate) rig.Cert {
		return rig.Cert{Pair: pemfile.Pair{Chain: append([]*x509.Certificate{leaf.Leaf()}, cas...), Key: leaf.Key}}
	}
	// crypto/x509 leaves out the extensions that it does not know, so this copy has no seal.
	der, err := x509.CreateCertificate(rand.Reader, signer.Leaf(), signer.Leaf(), signer.Key.Public(), signer.Key)
	rig.Must(t, err)
	selfSigned, err := x509.ParseCertificate(der)
	rig.Must(t, err)
	all["a leaf alone"] = withChain()
	all["a leaf with a copy of the signer"] = withChain(selfSigned)
	all["a leaf with the copy and the signer"] = withChain(selfSigned, signer.Leaf())
	return all
}

func assertRefuses(t *testing.T, s server, kind string, client rig.Cert) {
	t.Helper()
	if err := s(client); !network.IsAlert(err) && !network.IsGone(err) {
		t.Errorf("%s is not refused: %v", kind, err)
	}
}

func TestWhateverASealedDelegateSignsIsRefused(t *testing.T) {
	t.Parallel()
	ca := rig.NomadCA(t)
	ordinary := ca.Agent(t, "server.global.nomad")
	forgeries := map[string]map[string]rig.Cert{
		"--node":      everyKind(t, loadDelegate(t, makeDelegate(t, today(t), ca, "--node", "node-1"))),
		"--all-nodes": everyKind(t, loadDelegate(t, makeDelegate(t, today(t), ca, "--all-nodes"))),
	}
	// The same server must admit this one, or the seal is not what refuses the others.
	unsealed := loadDelegate(t, makeDelegate(t, released(t), ca, "--node", "node-1")).Agent(t, "", withinLimits)
	for name, c := range map[string]struct {
		start     starter
		needsSeal bool
	}{
		"Nomad's HTTP":       {startNomadHTTP, false},
		"Nomad's RPC":        {startNomadRPC, false},
		"Go":                 {startGo, false},
		"OpenSSL":            {startOpenSSL(), false},
		"Go, any usage":      {startGoForAnyUsage, true},
		"OpenSSL, any usage": {startOpenSSL("-purpose", "any"), true},
		"Java":               {startJava, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := c.start(t, ca)
			for flag, clients := range forgeries {
				for kind, client := range clients {
					assertRefuses(t, s, flag+", "+kind, client)
				}
			}
			rig.Must(t, s(ordinary))
			if c.needsSeal {
				rig.Must(t, s(unsealed))
			}
		})
	}
}

// This is what a delegate from --csr or --serve rests on, and an identity that the agent CA has signed itself.
func TestWhatAnUnsealedDelegateSignsIsAdmittedByJavaAlone(t *testing.T) {
	t.Parallel()
	ca, name := rig.NomadCA(t), rig.Name(t, "node-1", policy.Health)
	delegates := []rig.Cert{
		ca.UnsealedDelegate(t, "node-1"),
		loadDelegate(t, makeDelegate(t, today(t), ca, "--all-nodes", "--serve", "ca.example.com")),
	}
	for serverName, start := range map[string]starter{"Go": startGo, "OpenSSL": startOpenSSL(), "Java": startJava} {
		t.Run(serverName, func(t *testing.T) {
			t.Parallel()
			s := start(t, ca)
			assertRefuses(t, s, "an identity from the agent CA", ca.Identity(t, name))
			for _, d := range delegates {
				assertRefuses(t, s, "an identity", d.Identity(t, name))
				client := d.Agent(t, "", withinLimits, func(c *x509.Certificate) {
					c.Subject.CommonName, c.DNSNames = d.Leaf().PermittedDNSDomains[0], d.Leaf().PermittedDNSDomains
				})
				if serverName == "Java" {
					rig.Must(t, s(client))
				} else {
					assertRefuses(t, s, "a client certificate", client)
				}
			}
			rig.Must(t, s(ca.Agent(t, "server.global.nomad")))
		})
	}
}
