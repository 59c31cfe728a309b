package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"

	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/network"
)

// maxLinkAge bounds how long a kept-alive connection can hide a server that new
// clients cannot reach.
const maxLinkAge = 30 * time.Second

// A Session checks one target again and again, on a kept-alive connection, and
// follows changes to the checker's files. It is for one goroutine at a time.
type Session struct {
	checker Checker
	log     *slog.Logger // nil for a single check

	files  watch.Files
	loaded *loadedFiles
	// last is the result that was last logged.
	last Result

	link      link
	linkUntil time.Time
}

// NewSession returns a session that logs each change of outcome. With a nil log it
// reads its files for every check.
func NewSession(c Checker, log *slog.Logger) *Session { return &Session{checker: c, log: log} }

// Check asks once.
func (s *Session) Check() Result {
	paused := daemon.WatchForPause()
	result := s.ask()
	if paused() && result.Outcome == Unhealthy && result.Stage < Answered {
		result = Resultf(Unknown, "healthprobe itself was paused, and then found that %s", result.Cause).at(result.Stage)
	}
	if s.checker.Liveness {
		result = result.Liveness()
	}
	if result.Outcome == Unknown && s.checker.Fallback != "" {
		result = fallBack(s.checker.Fallback, result).at(result.Stage)
	}
	s.logChange(result)
	return result
}

// Close drops the connection. The next check makes a new one.
func (s *Session) Close() {
	if s.link != nil {
		s.link.Close()
		s.link = nil
	}
}

func (s *Session) ask() Result {
	c, now := &s.checker, time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
	defer cancel()
	err := s.refresh()
	if err == nil {
		err = c.checkValidity(s.loaded.pair, now)
	}
	if err != nil {
		s.Close()
		return Resultf(Unknown, "%v", err)
	}
	if s.link != nil && now.Before(s.linkUntil) {
		// A server may close a kept-alive connection whenever it likes, so only
		// a new one can show that it is gone.
		if result, err := s.use(ctx); err == nil || network.IsTimeout(err) {
			return result
		}
	}
	s.Close()
	var failure Result
	if s.link, failure = s.dial(ctx); s.link == nil {
		return failure
	}
	if c.ConnectTimeout > 0 {
		ctx, cancel = context.WithTimeout(context.Background(), c.Timeout)
		defer cancel()
	}
	result, _ := s.use(ctx)
	return result
}

func (s *Session) use(ctx context.Context) (Result, error) {
	result, reusable, err := s.link.ask(ctx)
	if !reusable {
		s.Close()
	}
	return result, err
}

// dial returns a link, or else the result that says why there is none.
func (s *Session) dial(ctx context.Context) (link, Result) {
	if limit := s.checker.ConnectTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
	}
	s.linkUntil = time.Now().Add(maxLinkAge)
	if s.checker.Target.IsGate() {
		return s.dialGate(ctx)
	}
	return s.dialServer(ctx)
}

// expireWithServerCertificate keeps a link from outliving the certificates that its server showed.
func (s *Session) expireWithServerCertificate(conn net.Conn) {
	var chain []*x509.Certificate
	if secure, ok := conn.(*tls.Conn); ok {
		chain = secure.ConnectionState().PeerCertificates
	}
	for _, cert := range chain {
		if cert.NotAfter.Before(s.linkUntil) {
			s.linkUntil = cert.NotAfter
		}
	}
}

// refresh reads the files if they have changed. If they are broken, as a certificate
// and its key are between two writes, the last good ones stay in use while valid.
func (s *Session) refresh() error {
	if s.log == nil {
		return s.load()
	}
	changed, err := s.files.Follow(s.load, s.checker.files()...)
	if err == nil || s.loaded == nil || s.checker.checkValidity(s.loaded.pair, time.Now()) != nil {
		return err
	}
	if changed {
		s.log.Warn("keeping the last good files", "error", err)
	}
	return nil
}

func (s *Session) load() error {
	m, err := s.checker.load()
	if err == nil {
		s.Close()
		s.loaded = &m
	}
	return err
}

func (s *Session) logChange(result Result) {
	if s.log == nil || s.last.Cause != "" && result.Outcome == s.last.Outcome && result.Stage == s.last.Stage {
		return
	}
	s.last = result
	write := s.log.Warn
	if result.Outcome == Healthy {
		write = s.log.Info
	}
	write(result.Outcome.String(), "cause", result.Cause)
}
