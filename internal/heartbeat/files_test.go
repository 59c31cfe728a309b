package heartbeat

import (
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheConnectionFollowsItsTokenFile(t *testing.T) {
	path := rig.Write(t, filepath.Join(t.TempDir(), "token"), "first")
	changes := 0
	options := consul.Options{Address: rig.Addr(t), TokenFile: path}
	c := newConnection(options, slog.New(slog.DiscardHandler), &stats{}, func() { changes++ })
	defer c.close()
	rig.Must(t, c.open())
	rig.Must(t, c.open())
	rig.Equal(t, c.token, "first")
	rig.Equal(t, changes, 1)

	rig.Must(t, os.Remove(path))
	rig.Must(t, syscall.Mkfifo(path, 0o600))
	rig.Fails(t, c.open(), "is a pipe")

	rig.Must(t, os.Remove(path))
	rig.Write(t, path, "second")
	rig.Must(t, c.open())
	rig.Equal(t, c.token, "second")
	rig.Equal(t, changes, 2)
}

func TestABeatGoesOnWhileAFileHangs(t *testing.T) {
	release := make(chan struct{})
	defer close(release)

	options := consul.Options{Address: rig.Addr(t), TokenFile: rig.Write(t, filepath.Join(t.TempDir(), "token"), "a")}
	c := newConnection(options, slog.New(slog.DiscardHandler), &stats{}, func() {})
	defer c.close()
	rig.Must(t, c.open())
	c.tokenFile.Read = func(string) (string, error) { <-release; return "b", nil }
	c.tokenFile.Invalidate()
	rig.Must(t, c.open())
	rig.Equal(t, c.token, "a")

	g := newGatherer(Options{})
	g.files.Read = func(identityFiles) (identityFiles, error) { <-release; return identityFiles{}, nil }
	rig.Equal(t, g.gather(evidence{}, "", time.Now()).Settings, Options{}.Digest())
}

func TestAReportLosesOnlyWhatAnUnreadableIdentityHeld(t *testing.T) {
	identity := rig.NewCA(t).Identity(t, rig.Name(t, "a", policy.Health))
	o := Options{Checker: probe.Checker{Credentials: probe.Credentials{CertFile: identity.CertFile, KeyFile: identity.KeyFile}}}
	g := newGatherer(o)
	rig.Equal(t, g.gather(evidence{}, "", time.Now()).Identity.Until, identity.Leaf().NotAfter)

	rig.Must(t, os.Remove(identity.CertFile))
	rig.Must(t, syscall.Mkfifo(identity.CertFile, 0o600))
	g.files.Invalidate()
	report := g.gather(evidence{}, "", time.Now())
	rig.Equal(t, report.Identity.IsZero(), true)
	rig.Equal(t, report.Settings, o.Digest())
}

func TestTheAgentsCAsFollowItsCertificateAndTheTrustedCAs(t *testing.T) {
	ca, other := rig.NewCA(t), rig.NewCA(t)
	g := newGatherer(Options{})
	countCAs := func(agent, trusted rig.Cert) int {
		var found evidence
		found.greeting.Chain = agent.Chain
		return len(g.agentFacts(found, trusted.Chain, time.Now()).AgentCAs)
	}
	agent := ca.Delegate(t, "a")
	rig.Equal(t, countCAs(agent, other), 0)
	rig.Equal(t, countCAs(agent, ca), 1)
	rig.Equal(t, countCAs(agent, ca), 1)
	rig.Equal(t, countCAs(other.Delegate(t, "a"), ca), 0)
}
