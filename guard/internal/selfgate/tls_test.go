package selfgate

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"runtime"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestChainsLastAsLongAsTheirConnection(t *testing.T) {
	ca, name := rig.NewCA(t), rig.Name(t, "orders", policy.Health)
	g, err := New(Config{CAFile: ca.CertFile, Allow: []policy.Name{name}})
	rig.Must(t, err)
	config := g.AllowConfined(&tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()})
	handshake := func(cert rig.Cert) tls.ConnectionState {
		leaf, err := x509.ParseCertificate(cert.Leaf().Raw)
		rig.Must(t, err)
		state := tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}}
		rig.Must(t, config.VerifyConnection(state))
		return state
	}
	ordinary, identity := ca.Agent(t, "client"), ca.Identity(t, name)
	open := handshake(ordinary)
	for range 50 {
		handshake(ordinary)
		handshake(identity)
	}
	rig.Eventually(t, "closed connections are forgotten", func() error {
		runtime.GC()
		entries := 0
		for range g.chains.Range {
			entries++
		}
		if entries > 2 { // the rule keeps one leaf for each name
			return fmt.Errorf("%d entries", entries)
		}
		return nil
	})
	restored, err := g.WithVerifiedChains(open)
	rig.Must(t, err)
	rig.Equal(t, restored.VerifiedChains[0][1].Equal(ca.Leaf()), true)
}
