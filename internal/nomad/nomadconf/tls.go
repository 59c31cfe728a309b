package nomadconf

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/nomad"
)

// TLS is Nomad's tls block.
type TLS struct {
	HTTP, RPC, VerifyHTTPSClient, VerifyServerHostname bool
	CAFile, CertFile, KeyFile                          string
	// MinVersion and CipherSuites are spelled as in healthcert's config, and leave out what
	// is too weak for the gate. They are "" and nil if Nomad's config does not set them.
	MinVersion   string
	CipherSuites []string
}

func (s settings) tls() TLS {
	t := TLS{
		HTTP:                 s.boolean("tls.http", false),
		RPC:                  s.boolean("tls.rpc", false),
		VerifyHTTPSClient:    s.boolean("tls.verify_https_client", false),
		VerifyServerHostname: s.boolean("tls.verify_server_hostname", false),
		CAFile:               s.path("tls.ca_file"),
		CertFile:             s.path("tls.cert_file"),
		KeyFile:              s.path("tls.key_file"),
		MinVersion:           s.text("tls.tls_min_version", ""),
		CipherSuites:         secureCipherSuites(s["tls.tls_cipher_suites"].text),
	}
	if t.MinVersion == "tls10" || t.MinVersion == "tls11" {
		t.MinVersion = "tls12"
	}
	return t
}

// secureCipherSuites returns Go's names for the secure suites in Nomad's list. It returns nil only for an empty list.
func secureCipherSuites(list string) []string {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(names) == 0 {
		return nil
	}
	secure := []string{}
	for _, suite := range tls.CipherSuites() {
		// Nomad spells the ChaCha20 suites without their hash.
		nomadsName := strings.Replace(suite.Name, "POLY1305_SHA256", "POLY1305", 1)
		if slices.Contains(names, suite.Name) || slices.Contains(names, nomadsName) {
			secure = append(secure, suite.Name)
		}
	}
	return secure
}

// ServerName returns the name by which to recognise the agent's certificate. It returns ""
// if the usual names apply: the certificate has one of them, or Nomad itself demands one.
func (a Agent) ServerName(cert *x509.Certificate) string {
	has := func(name string) bool { return cert.VerifyHostname(name) == nil }
	if a.TLS.VerifyServerHostname || slices.ContainsFunc(a.Region.AgentNames(), has) {
		return ""
	}
	var names []string
	for _, name := range cert.DNSNames {
		names = append(names, strings.Replace(name, "*", "nomad", 1)) // a checker needs a name, not a pattern
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	// The best name says that its holder is an agent. The worst is one that every host's certificate may have.
	for _, fits := range []func(string) bool{
		func(name string) bool { return a.Server && ModeOf(name, a.Region) == nomad.Server },
		func(name string) bool { return ModeOf(name, a.Region) == nomad.Client },
		func(name string) bool { return !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, name) },
		has,
	} {
		if i := slices.IndexFunc(names, fits); i >= 0 {
			return names[i]
		}
	}
	return ""
}

// ModeOf returns the mode in a name of the form MODE.REGION.DOMAIN, and "" for any other name.
func ModeOf(name string, region nomad.Region) nomad.Mode {
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		if strings.HasPrefix(name, string(mode)+"."+region.String()+".") {
			return mode
		}
	}
	return ""
}
