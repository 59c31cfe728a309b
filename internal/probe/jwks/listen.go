package jwks

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/activation"

	"github.com/healthcert/healthcert/internal/file/stall"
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
		cert := &servingCertificate{certFile: o.TLSCertFile, keyFile: o.TLSKeyFile, log: log}
		if _, err := cert.files.Follow(cert.load, cert.certFile, cert.keyFile); err != nil {
			return nil, err
		}
		config = &tls.Config{GetCertificate: cert.get, MinVersion: tls.VersionTLS12}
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
	if wanted, _ := net.ResolveTCPAddr("tcp", o.Listen); o.Listen != "" && !slices.Contains(addresses, wanted.String()) {
		return fmt.Errorf(`--listen is %s, and systemd's socket is at %s; `+
			`make them agree, with "systemctl edit healthprobe-jwks.socket"`, o.Listen, addresses)
	}
	return nil
}

// A servingCertificate follows the files that HTTPS is served with. If they break, the last good pair stays.
type servingCertificate struct {
	certFile, keyFile string
	log               *slog.Logger

	// Only the worker's jobs use files, so that a file which hangs holds up no handshake.
	worker  stall.Worker
	files   watch.Files
	current atomic.Pointer[tls.Certificate]
}

func (s *servingCertificate) load() error {
	pair, err := pemfile.ReadPair(s.certFile, s.keyFile)
	if err == nil {
		s.current.Store(pair.TLS())
	}
	return err
}

func (s *servingCertificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.worker.Do(250*time.Millisecond, func() {
		if changed, err := s.files.Follow(s.load, s.certFile, s.keyFile); changed && err != nil {
			s.log.Warn("keeping the last good certificate", "error", err)
		}
	})
	return s.current.Load(), nil
}
