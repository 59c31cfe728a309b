package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
)

// maxLinkAge bounds how long a kept-alive connection can hide a server that new
// clients cannot reach.
const maxLinkAge = 30 * time.Second

// A Session checks one target again and again, on a kept-alive connection, and
// follows changes to the checker's files. It is for one goroutine at a time.
type Session struct {
	checker Checker
	log     *slog.Logger // nil for a single check

	// files are read in the background, so a file that hangs cannot outlast a check's timeout.
	files watch.Value[*loadedFiles]
	// loaded is the content of the files that link was made with.
	loaded *loadedFiles

	link      link
	linkUntil time.Time

	// These keep the log from repeating itself.
	loggedFileError string
	loggedResult    Result
}

// NewSession returns a session that logs each change of outcome. With a nil log it is good for one check only.
func NewSession(c Checker, log *slog.Logger) *Session {
	s := &Session{checker: c, log: log}
	s.files.Paths = s.watchedFiles
	s.files.Read = func(*loadedFiles) (*loadedFiles, error) { return s.checker.load() }
	return s
}

func (s *Session) isSingleCheck() bool { return s.log == nil }

// Check asks once.
func (s *Session) Check() Result {
	paused := daemon.WatchForPause()
	result := s.ask()
	if paused() && result.isUnansweredFailure() {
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

// ask reads the files and asks the target, both within the timeout.
func (s *Session) ask() Result {
	c, start := &s.checker, time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), c.Timeout)
	defer cancel()
	err := s.refreshFiles()
	if err == nil {
		err = c.checkValidity(s.loaded.pair, start)
	}
	if err != nil {
		s.Close()
		return Resultf(Unknown, "%v", err)
	}
	readingTook := time.Since(start)
	result := s.askTarget(ctx, start)

	// A server may have refused a certificate that expired during the check. A gate would have said so itself.
	if result.Outcome == Unhealthy && !c.Target.IsGate() {
		if err := c.checkValidity(s.loaded.pair, time.Now()); err != nil {
			s.Close()
			return Resultf(Unknown, "%v", err)
		}
	}

	// Do not blame a target for its silence if it had less than half of the timeout.
	hadLittleTime := readingTook > c.Timeout/2 && c.ConnectTimeout == 0
	if hadLittleTime && ctx.Err() != nil && result.isUnansweredFailure() {
		const format = "reading the files took %s of the timeout, and then %s"
		return Resultf(Unknown, format, readingTook.Round(time.Millisecond), result.Cause).at(result.Stage)
	}
	return result
}

// askTarget asks over the kept-alive link if that still works, and otherwise over a new one.
func (s *Session) askTarget(ctx context.Context, now time.Time) Result {
	if s.link != nil && now.Before(s.linkUntil) {
		// A server may close a kept-alive connection at any time. So only a new connection can show that it is gone.
		result, err := s.askOverLink(ctx)
		if err == nil || network.IsTimeout(err) {
			return result
		}
	}
	s.Close()
	newLink, failure := s.dial(ctx)
	if newLink == nil {
		return failure
	}
	s.link = newLink
	if s.checker.ConnectTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.Background(), s.checker.Timeout)
		defer cancel()
	}
	result, _ := s.askOverLink(ctx) // the result describes any error
	return result
}

func (s *Session) askOverLink(ctx context.Context) (Result, error) {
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

// logChange logs the first result, and each that differs from the last in its outcome or stage.
func (s *Session) logChange(result Result) {
	last := s.loggedResult
	isRepeat := last.Cause != "" && result.Outcome == last.Outcome && result.Stage == last.Stage
	if s.isSingleCheck() || isRepeat {
		return
	}
	s.loggedResult = result
	write := s.log.Warn
	if result.Outcome == Healthy {
		write = s.log.Info
	}
	write(result.Outcome.String(), "cause", result.Cause)
}

// A link is an open connection to the target: a gate, an HTTP server or a gRPC server.
type link interface {
	// ask makes one check. An error means that the connection failed, and the
	// result then describes the failure.
	ask(ctx context.Context) (result Result, reusable bool, err error)
	Close()
}

// clientOn returns an HTTP client that uses conn and never dials another, so
// that the session decides when to connect again.
func clientOn(conn net.Conn) httpclient.Client {
	var used atomic.Bool
	return httpclient.New(func(context.Context) (net.Conn, error) {
		if used.Swap(true) {
			return nil, net.ErrClosed
		}
		return conn, nil
	})
}
