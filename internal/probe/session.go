package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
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

	files  fileFollower
	loaded *loadedFiles
	// fileFault is the trouble with the files that was last logged.
	fileFault string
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

func (s *Session) ask() (result Result) {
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
	if took := time.Since(now); took > c.Timeout/2 && c.ConnectTimeout == 0 {
		defer func() { // a target that had so little time is not to blame for its silence
			if ctx.Err() != nil && result.Outcome == Unhealthy && result.Stage < Answered {
				result = Resultf(Unknown, "reading the files took %s of the timeout, and then %s", took.Round(time.Millisecond), result.Cause).at(result.Stage)
			}
		}()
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
	result, _ = s.use(ctx)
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
	c := &s.checker
	hasFallback := func() bool {
		return s.log != nil && s.loaded != nil && c.checkValidity(s.loaded.pair, time.Now()) == nil
	}
	patience := max(c.Timeout, c.ConnectTimeout)
	if hasFallback() {
		patience = min(patience/4, 250*time.Millisecond)
	}
	files, err := s.files.latest(c, patience, s.log == nil)
	if files != s.loaded {
		s.Close()
		s.loaded = files
	}
	if err == nil || !hasFallback() {
		s.fileFault = ""
		return err
	}
	if err.Error() != s.fileFault && !errors.Is(err, errStillReading) {
		s.fileFault = err.Error()
		s.log.Warn("keeping the last good files", "error", err)
	}
	return nil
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
