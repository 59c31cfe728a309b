package probe

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"time"

	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/protocol"
)

// maxLinkAge bounds how long a kept-alive connection can hide a server that new
// clients cannot reach.
const maxLinkAge = 30 * time.Second

// A link is an open connection to the target.
type link interface {
	// ask reports whether the link can be used again. With an error it cannot,
	// and the result describes the error.
	ask(deadline time.Time) (result Result, reusable bool, err error)
	Close() error
}

// A Session checks one target again and again, on a kept-alive connection, and
// follows changes to the checker's files. It is for one goroutine at a time.
type Session struct {
	checker Checker
	log     *slog.Logger // nil for a single check

	files    watch.Files
	material *material
	// last keeps the log to changes.
	last Result

	link      link
	linkUntil time.Time
}

// NewSession returns a session that logs each change of outcome.
func NewSession(c Checker, log *slog.Logger) *Session { return &Session{checker: c, log: log} }

// Check asks once.
func (s *Session) Check() Result {
	result := s.ask()
	if s.checker.Liveness {
		result = result.Liveness()
	}
	if result.Outcome == Unknown && s.checker.Fallback != "" {
		result = fallBack(s.checker.Fallback, result).at(result.Stage)
	}
	s.note(result)
	return result
}

// Close drops the connection. The next check makes a new one.
func (s *Session) Close() {
	if s.link != nil {
		_ = s.link.Close()
		s.link = nil
	}
}

func (s *Session) ask() Result {
	c, now := &s.checker, time.Now()
	deadline := now.Add(c.Timeout)
	err := s.refresh()
	if err == nil {
		err = c.checkValidity(s.material.pair, now)
	}
	if err != nil {
		s.Close()
		return Resultf(Unknown, "%v", err)
	}
	if s.link != nil && now.Before(s.linkUntil) {
		// A server may close a kept-alive connection whenever it likes, so only
		// a new one can show that it is gone.
		if result, err := s.use(deadline); err == nil || protocol.IsTimeout(err) {
			return result
		}
	}
	s.Close()
	if c.ConnectTimeout > 0 {
		deadline = now.Add(c.ConnectTimeout)
	}
	var failure Result
	if s.link, failure = s.dial(deadline); s.link == nil {
		return failure
	}
	if c.ConnectTimeout > 0 {
		deadline = time.Now().Add(c.Timeout)
	}
	result, _ := s.use(deadline)
	return result
}

func (s *Session) use(deadline time.Time) (Result, error) {
	result, reusable, err := s.link.ask(deadline)
	if !reusable {
		s.Close()
	}
	return result, err
}

// dial returns a link, or else the result that says why there is none.
func (s *Session) dial(deadline time.Time) (link, Result) {
	s.linkUntil = time.Now().Add(maxLinkAge)
	if s.checker.Target.IsGate() {
		return s.dialGate(deadline)
	}
	return s.dialServer(deadline)
}

// endWithPeer keeps a link from outliving the certificates that its server showed.
func (s *Session) endWithPeer(conn net.Conn) {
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

// refresh reads the files if they changed. Files that are broken, as a
// certificate and its key are between two writes, leave the last good ones in
// use for as long as those are valid.
func (s *Session) refresh() error {
	if s.log == nil {
		return s.load()
	}
	news, err := s.files.Follow(s.load, s.checker.files()...)
	if err == nil || s.material == nil || s.checker.checkValidity(s.material.pair, time.Now()) != nil {
		return err
	}
	if news {
		s.log.Warn("keeping the last good files", "error", err)
	}
	return nil
}

func (s *Session) load() error {
	m, err := s.checker.load()
	if err == nil {
		s.Close()
		s.material = &m
	}
	return err
}

func (s *Session) note(result Result) {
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
