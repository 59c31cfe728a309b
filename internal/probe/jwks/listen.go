package jwks

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// Validate refuses flags that cannot work, or that would serve the keys unprotected.
func (o Options) Validate() error {
	hasSocket := os.Getenv("LISTEN_FDS") != "" // listen checks again, with the sockets that there really are
	switch {
	case (o.TLSCertFile == "") != (o.TLSKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together")
	case o.Listen == "" && !hasSocket:
		return errors.New("jwks needs --listen HOST:PORT, or a socket from systemd")
	case o.Listen == "":
		return nil
	}
	address, err := net.ResolveTCPAddr("tcp", o.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	return o.checkProtected(address, hasSocket)
}

// checkProtected refuses plain HTTP at an address where someone else could answer for the keys.
func (o Options) checkProtected(address *net.TCPAddr, isHeldBySystemd bool) error {
	if o.TLSCertFile != "" {
		return nil
	}
	if err := CheckPlain(address, isHeldBySystemd); err != nil {
		return fmt.Errorf("%w; give --tls-cert-file and --tls-key-file, or start healthprobe-jwks.socket "+
			"on 127.0.0.1 and a port below %d", err, FirstOpenPort)
	}
	return nil
}

// listen returns the sockets to serve on, with TLS if the options ask for it.
func (o Options) listen(log *slog.Logger) ([]net.Listener, error) {
	var config *tls.Config
	if o.TLSCertFile != "" {
		var err error
		config, err = o.tlsConfig(log)
		if err != nil {
			return nil, err
		}
	}
	listeners, isHeldBySystemd, err := o.sockets()
	if err != nil {
		return nil, err
	}
	for i, ln := range listeners {
		address := ln.Addr().(*net.TCPAddr)
		if err := o.checkProtected(address, isHeldBySystemd); err != nil {
			return nil, err
		}
		switch {
		case config != nil:
			listeners[i] = tls.NewListener(ln, config)
		case CheckPlain(address, false) != nil:
			log.Warn(OnlySystemdProtects, "address", address.String())
		}
	}
	return listeners, nil
}

// sockets returns the TCP sockets that systemd has passed, or else a new one.
func (o Options) sockets() (listeners []net.Listener, isHeldBySystemd bool, err error) {
	passed, err := activation.Listeners()
	switch {
	case err != nil:
		return nil, false, err
	case len(passed) > 0:
		return passed, true, o.checkPassed(passed)
	case o.Listen == "":
		return nil, false, errors.New("systemd passed no socket to this process; give --listen HOST:PORT")
	}
	ln, err := net.Listen("tcp", o.Listen)
	switch {
	case errors.Is(err, os.ErrPermission):
		const fix = "start healthprobe-jwks.socket, or give this program CAP_NET_BIND_SERVICE"
		return nil, false, fmt.Errorf("--listen: %w; %s", err, fix)
	case err != nil:
		return nil, false, fmt.Errorf("--listen: %w; free the address or choose another", err)
	}
	return []net.Listener{ln}, false, nil
}

// checkPassed returns an error unless systemd's sockets are TCP, and agree with --listen.
func (o Options) checkPassed(passed []net.Listener) error {
	var addresses []string
	for _, ln := range passed {
		if _, isTCP := ln.(*net.TCPListener); !isTCP {
			return errors.New("systemd passed a socket that is not TCP; give the socket unit only ListenStream=HOST:PORT")
		}
		addresses = append(addresses, ln.Addr().String())
	}
	wanted, _ := net.ResolveTCPAddr("tcp", o.Listen) // Validate has refused a bad address
	if o.Listen != "" && !slices.Contains(addresses, wanted.String()) {
		return fmt.Errorf(`--listen is %s, and systemd's socket is at %s; `+
			`make them agree, with "systemctl edit healthprobe-jwks.socket"`, o.Listen, addresses)
	}
	return nil
}

// reloadPatience is the longest that a handshake waits for a changed certificate to be read.
const reloadPatience = 250 * time.Millisecond

// tlsConfig reads the certificate to serve HTTPS with, and returns a config that follows
// changes to its files. If the files break or hang, the last good certificate stays in use.
func (o Options) tlsConfig(log *slog.Logger) (*tls.Config, error) {
	certificate := &watch.Value[*tls.Certificate]{
		Paths: func() []string { return []string{o.TLSCertFile, o.TLSKeyFile} },
		Read: func(*tls.Certificate) (*tls.Certificate, error) {
			pair, err := pemfile.ReadPair(o.TLSCertFile, o.TLSKeyFile)
			if err != nil {
				return nil, err
			}
			return pair.TLS(), nil
		},
		Report: func(err error) {
			if err != nil {
				log.Warn("keeping the last good certificate", "error", err)
			}
		},
	}
	if _, err := certificate.Load(); err != nil {
		return nil, err
	}
	current := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		lastGood, _ := certificate.Refresh(reloadPatience) // Report logs the error
		return lastGood, nil
	}
	return &tls.Config{GetCertificate: current, MinVersion: tls.VersionTLS12}, nil
}
