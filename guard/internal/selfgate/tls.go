package selfgate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"runtime"
	"slices"
	"time"
	"weak"

	"github.com/healthcert/healthcert/policy"
)

// AllowConfined returns a copy of base that also lets a confined identity finish the
// handshake. crypto/tls demands clientAuth of every certificate that it
// verifies, so its verification is turned off and done here in its place.
func (g *Gate) AllowConfined(base *tls.Config) *tls.Config {
	if base == nil {
		base = &tls.Config{}
	}
	base = base.Clone() // the callbacks below keep it, and the caller may change the original
	config := base.Clone()
	switch base.ClientAuth {
	case tls.RequireAndVerifyClientCert:
		config.ClientAuth = tls.RequireAnyClientCert
	case tls.VerifyClientCertIfGiven:
		config.ClientAuth = tls.RequestClientCert
	default:
	}
	if base.ClientCAs != nil {
		// ClientCAs no longer verifies anything, but it is still sent to clients, and a Go
		// client presents a certificate only if its CA is listed.
		config.ClientCAs = base.ClientCAs.Clone()
		_, roots := g.current()
		for _, root := range roots.Certs {
			config.ClientCAs.AddCert(root)
		}
	}
	config.VerifyPeerCertificate = nil
	config.VerifyConnection = func(conn tls.ConnectionState) error {
		chains, err := g.verify(base, conn)
		if err == nil && len(conn.PeerCertificates) > 0 {
			g.saveChains(conn.PeerCertificates[0], chains)
		}
		return err
	}
	if base.GetConfigForClient != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := base.GetConfigForClient(hello)
			if chosen == nil || err != nil {
				return nil, err
			}
			return g.AllowConfined(chosen), nil
		}
	}
	return config
}

func (g *Gate) verify(base *tls.Config, conn tls.ConnectionState) ([][]*x509.Certificate, error) {
	if !IsConfined(conn.PeerCertificates) {
		return verifyOrdinary(base, conn)
	}
	if err := g.Admit(conn.PeerCertificates); err != nil {
		return nil, err
	}
	// Return a verified chain too, because middleware often indexes VerifiedChains without checking its length.
	_, roots := g.current()
	v, err := policy.Verify(conn.PeerCertificates, roots.Pool(), time.Now())
	return [][]*x509.Certificate{v.Chain}, err
}

// verifyOrdinary does what crypto/tls would have done with base.
func verifyOrdinary(base *tls.Config, conn tls.ConnectionState) ([][]*x509.Certificate, error) {
	presented := conn.PeerCertificates
	if base.ClientAuth >= tls.VerifyClientCertIfGiven && len(presented) > 0 {
		options := x509.VerifyOptions{
			Roots:         base.ClientCAs,
			Intermediates: x509.NewCertPool(),
			KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}
		if base.Time != nil {
			options.CurrentTime = base.Time()
		}
		for _, cert := range presented[1:] {
			options.Intermediates.AddCert(cert)
		}
		var err error
		conn.VerifiedChains, err = presented[0].Verify(options)
		if err != nil {
			return nil, &tls.CertificateVerificationError{UnverifiedCertificates: presented, Err: err}
		}
	}
	if base.VerifyPeerCertificate != nil && base.ClientAuth != tls.NoClientCert && !conn.DidResume {
		var raw [][]byte
		for _, cert := range presented {
			raw = append(raw, cert.Raw)
		}
		if err := base.VerifyPeerCertificate(raw, conn.VerifiedChains); err != nil {
			return nil, err
		}
	}
	if base.VerifyConnection != nil {
		return conn.VerifiedChains, base.VerifyConnection(conn)
	}
	return conn.VerifiedChains, nil
}

// caChains are verified chains without their leaf.
type caChains [][]*x509.Certificate

// saveChains keeps a handshake's chains for as long as a connection holds the
// leaf, since VerifyConnection has no way to put them in the connection's state.
// The entry must not refer to the leaf, or it would never be freed.
func (g *Gate) saveChains(leaf *x509.Certificate, chains [][]*x509.Certificate) {
	var cas caChains
	for _, chain := range chains {
		cas = append(cas, slices.Clone(chain[1:]))
	}
	key := weak.Make(leaf)
	_, known := g.chains.Swap(key, cas)
	if !known {
		runtime.AddCleanup(leaf, func(key weak.Pointer[x509.Certificate]) { g.chains.Delete(key) }, key)
	}
}

// WithVerifiedChains returns a connection's state with the VerifiedChains that crypto/tls
// would have set. It fails for a certificate that nothing has verified.
func (g *Gate) WithVerifiedChains(conn tls.ConnectionState) (tls.ConnectionState, error) {
	if len(conn.PeerCertificates) == 0 || len(conn.VerifiedChains) > 0 {
		return conn, nil
	}
	leaf := conn.PeerCertificates[:1]
	entry, _ := g.chains.Load(weak.Make(leaf[0]))
	cas, verified := entry.(caChains)
	if !verified {
		return conn, errors.New("guard: the client's certificate was not verified; " +
			"serve with the TLS config from the guard, unchanged")
	}
	for _, chain := range cas {
		conn.VerifiedChains = append(conn.VerifiedChains, slices.Concat(leaf, chain))
	}
	return conn, nil
}
