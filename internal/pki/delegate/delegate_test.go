package delegate_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func regionRequest(t testing.TB, hosts ...string) delegate.Request {
	t.Helper()
	scope, err := delegate.RegionScope("global")
	rig.Must(t, err)
	r := delegate.Request{Scope: scope}
	for _, name := range hosts {
		host, err := delegate.ParseHost(name)
		rig.Must(t, err)
		r.Serve = append(r.Serve, host)
	}
	return r
}

func sign(t testing.TB, ca rig.Cert, r delegate.Request) rig.Cert {
	t.Helper()
	pair, err := delegate.New(ca.Pair, r, time.Now())
	rig.Must(t, err)
	return rig.Cert{Pair: pair}
}

// passesAs reports whether an ordinary certificate for host, from signer, is good for a usage.
func passesAs(t testing.TB, ca, signer rig.Cert, host string, usage x509.ExtKeyUsage) bool {
	t.Helper()
	template := pemfile.AgentTemplate(host)
	template.DNSNames, template.IPAddresses = []string{host}, nil
	if ip := net.ParseIP(host); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	pair, err := pemfile.Sign(signer.Pair, template)
	rig.Must(t, err)
	_, err = pair.Leaf().Verify(x509.VerifyOptions{
		DNSName: host, Roots: ca.Pool(), Intermediates: pemfile.Pool(signer.Leaf()), KeyUsages: []x509.ExtKeyUsage{usage},
	})
	return err == nil
}

func TestServeAllowsOnlyItsHostsAndNoClient(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	hosts := []string{"ca.example.com", "other.example.com", "server.global.nomad", "localhost", "127.0.0.1", "192.0.2.1", "192.0.2.2", "2001:db8::1"}
	for serve, want := range map[string]string{
		"":                                     "",
		"CA.example.com":                       "ca.example.com",
		"192.0.2.1":                            "192.0.2.1",
		"ca.example.com 192.0.2.1 2001:db8::1": "ca.example.com 192.0.2.1 2001:db8::1",
	} {
		d := sign(t, ca, regionRequest(t, strings.Fields(serve)...))
		var served []string
		for _, host := range hosts {
			if passesAs(t, ca, d, host, x509.ExtKeyUsageServerAuth) {
				served = append(served, host)
			}
			rig.Equal(t, passesAs(t, ca, d, host, x509.ExtKeyUsageClientAuth), false)
			rig.Equal(t, passesAs(t, ca, ca, host, x509.ExtKeyUsageClientAuth), true)
		}
		rig.Equal(t, strings.Join(served, " "), want)
		rig.Equal(t, delegate.Is(d.Leaf()), true)
		_, err := policy.Verify(d.Identity(t, rig.Name(t, "any.node", policy.Health)).Chain, ca.Pool(), time.Now())
		rig.Must(t, err)
	}
}

func TestParseHost(t *testing.T) {
	t.Parallel()
	for want, hosts := range map[string][]string{
		"leave out the scheme and the port": {
			"", "ca.example.com:9000", "https://ca", "*.example.com", ".example.com", "ca.example.com.", "a b", "ca\n",
			"127.1", "2130706433",
		},
		"pose as an agent": {
			"nomad", "global.nomad", "Server.global.nomad", "client.eu.nomad", "cli.eu.nomad", "node-1.global.nomad",
			"consul", "east.consul", "server.dc1.consul", "a.server.dc1.consul", "service.east.consul",
			"nomad.service.consul", "http.nomad-client.service.east.corp",
			"server.global.corp", "client.east.corp.example.com", "global.corp", "dc1.corp", "eu.corp",
			"localhost", "LOCALHOST", "localhost.localdomain",
			"127.0.0.1", "127.0.1.1", "::1", "::1%lo", "::ffff:127.0.0.1", "0.0.0.0", "::",
		},
	} {
		for _, host := range hosts {
			_, err := delegate.ParseHost(host, "EU")
			rig.Fails(t, err, want)
		}
	}
	regionRequest(t, "step-ca.service.consul", "ca", "nomad.example.com",
		"ca.global.corp", "ca-server.example.com", "fd00::1")
}

func TestADomainThatLooksLikeAHostCoversNoAgent(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	for serve, agents := range map[string][]string{
		"corp":        {"server.global.corp", "server.east.corp"},
		"east.corp":   {"server.east.corp", "client.east.corp"},
		"example.com": {"server.global.example.com", "server.east.example.com"},
	} {
		d := sign(t, ca, regionRequest(t, serve))
		rig.Equal(t, passesAs(t, ca, d, serve, x509.ExtKeyUsageServerAuth), true)
		for _, agent := range agents {
			rig.Equal(t, passesAs(t, ca, d, agent, x509.ExtKeyUsageServerAuth), false)
		}
	}
}

func TestWhichDelegatesAreSealed(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	nodeCA, err := delegate.NewNodeCA(rig.Name(t, "node-1", policy.Health), time.Now())
	rig.Must(t, err)
	for kind, c := range map[string]struct {
		cert                *x509.Certificate
		isSealed, lacksSeal bool
	}{
		"one node's":    {ca.Delegate(t, "node-1").Leaf(), true, false},
		"a region's":    {sign(t, ca, regionRequest(t)).Leaf(), true, false},
		"for a request": {ca.UnsealedDelegate(t, "node-1").Leaf(), false, true},
		"that serves":   {sign(t, ca, regionRequest(t, "ca.example.com")).Leaf(), false, true},
		"a node CA":     {nodeCA.Leaf(), false, false},
		"the agent CA":  {ca.Leaf(), false, false},
	} {
		t.Run(kind, func(t *testing.T) {
			rig.Equal(t, policy.IsSealed(c.cert), c.isSealed)
			rig.Equal(t, delegate.LacksSeal(c.cert), c.lacksSeal)
		})
	}
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"ca.example.com", "nomad", "GLOBAL.nomad", "::ffff:192.0.2.1", "fe80::1%eth0"} {
		f.Add(seed)
	}
	ca := rig.NewCA(f)
	f.Fuzz(func(t *testing.T, name string) {
		if _, err := delegate.ParseHost(name); err == nil {
			rig.Equal(t, passesAs(t, ca, sign(t, ca, regionRequest(t, name)), "server.global.nomad", x509.ExtKeyUsageServerAuth), false)
		}
	})
}

func TestLifetime(t *testing.T) {
	t.Parallel()
	ca, now := rig.NewCA(t), time.Now().Truncate(time.Second)
	for ttl, want := range map[time.Duration]time.Time{0: ca.Leaf().NotAfter, time.Hour: now.Add(time.Hour), 1e6 * time.Hour: ca.Leaf().NotAfter} {
		r := regionRequest(t)
		r.TTL = ttl
		d, err := delegate.New(ca.Pair, r, now)
		rig.Must(t, err)
		rig.Equal(t, d.Leaf().NotAfter.UTC(), want.UTC())
	}
}

func TestWhatCannotBeDelegated(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	for want, signer := range map[string]rig.Cert{
		"is not a CA":       ca.Agent(t, "server.global.nomad"),
		"has path length 0": ca.Delegate(t, "node-1"),
		"expired at":        rig.NewCA(t, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }),
	} {
		_, err := delegate.New(signer.Pair, regionRequest(t), time.Now())
		rig.Fails(t, err, want)
	}
	withRSA := func(bits int) error {
		key, err := rsa.GenerateKey(rand.Reader, bits)
		rig.Must(t, err)
		_, err = delegate.Sign(ca.Pair, regionRequest(t), key.Public(), time.Now())
		return err
	}
	rig.Fails(t, withRSA(1024), "1024 bits")
	rig.Must(t, withRSA(2048))
}
