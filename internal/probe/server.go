package probe

import (
	"cmp"
	"context"
	"crypto/tls"
)

// dialServer connects to a target that is not a gate.
func (s *Session) dialServer(ctx context.Context) (link, Result) {
	c, files := &s.checker, s.loaded
	a := &attempt{checker: c}
	var config *tls.Config
	if c.Target.secure {
		config = a.tlsConfig(files)
	}
	conn, err := c.Target.dial(ctx, config)
	if err != nil {
		return nil, a.failure(err)
	}
	a.isConnected = true
	s.expireWithServerCertificate(conn)
	if c.Target.scheme == grpcScheme {
		return a.startGRPC(ctx, conn, files.header)
	}
	return httpLink{clientOn(conn), a, files.header}, Result{}
}

// An attempt is one connection to a server. It remembers how the handshake
// went, because one alert means different things at different points.
type attempt struct {
	checker *Checker
	// certificateAsked is true once the server has asked for a client certificate.
	certificateAsked bool
	// isConnected is true once the handshake, if any, has ended.
	isConnected bool
}

func (a *attempt) serverName() string {
	return cmp.Or(a.checker.ServerName, a.checker.Target.hostname())
}

func (a *attempt) tlsConfig(files *loadedFiles) *tls.Config {
	config := &tls.Config{
		ServerName:         a.serverName(),
		RootCAs:            files.roots,
		InsecureSkipVerify: a.checker.SkipVerify, //nolint:gosec // the operator's own setting
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			a.certificateAsked = true
			if files.pair.Key == nil {
				return &tls.Certificate{}, nil
			}
			return files.pair.TLS(), nil
		},
	}
	if a.checker.Target.scheme == grpcScheme {
		config.NextProtos = []string{"h2"}
	}
	return config
}
