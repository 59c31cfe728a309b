package heartbeat

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
)

const (
	// retryRefusal is how long the reporter waits before it tries a refused registration again.
	retryRefusal = time.Minute
	// updatesPerTTL is how often the check is updated within its TTL while nothing changes.
	updatesPerTTL = 3
)

// A reporter keeps the heartbeat's own service in Consul. The service passes while every verdict
// is known, warns while one is not, and turns critical when the heartbeat is gone.
type reporter struct {
	Options
	log *slog.Logger
	// meta is the service's Meta, which is read from the identity's files.
	meta watch.Value[map[string]string]

	registered bool
	// refusedAt is when Consul last refused to register the service, or zero.
	refusedAt time.Time
	// output and updatedAt describe the last update of the service's check.
	output    string
	updatedAt time.Time
}

func newReporter(o Options, log *slog.Logger) *reporter {
	r := &reporter{Options: o, log: log}
	r.meta.Paths = r.metaFiles
	r.meta.Read = func(map[string]string) (map[string]string, error) { return r.readMeta() }
	r.meta.Partial = true
	return r
}

// registerAgain makes the next update register the service again.
func (r *reporter) registerAgain() {
	r.registered = false
	r.refusedAt = time.Time{}
}

// update registers the service or updates its check, if either is due.
// problems says what keeps the agent from being fully watched, and is "" if nothing does.
func (r *reporter) update(ctx context.Context, client *consul.Client, local consul.Registry, problems string) error {
	if time.Since(r.refusedAt) < retryRefusal {
		return nil
	}
	result := probe.Resultf(probe.Healthy, "watching the agent")
	if problems != "" {
		result = probe.Resultf(probe.Unknown, "%.2000s", problems)
	}
	status, output := result.Outcome.State(), result.String()
	id := consul.HeartbeatID(r.Node)
	meta := r.currentMeta()
	current := local.Checks[id]

	mustRegister := !r.registered || current.CheckID == "" || !maps.Equal(local.Services[id].Meta, meta)
	isUpToDate := !isOutdated(current, r.output, status, output) && time.Since(r.updatedAt) < r.TTL/updatesPerTTL
	if !mustRegister && isUpToDate {
		return nil
	}
	if mustRegister {
		err := client.RegisterService(ctx, r.defineService(meta, status))
		if consul.StatusOf(err) == http.StatusForbidden && hasVerdict(r.Node, local.Checks) {
			r.noteRefusal()
			return nil
		}
		if err != nil {
			return fmt.Errorf("registering the service %s: %w", consul.HeartbeatService, err)
		}
		r.registered = true
	}
	now := time.Now()
	if err := client.Update(ctx, id, status, output); err != nil {
		return fmt.Errorf("updating the service %s: %w", consul.HeartbeatService, err)
	}
	r.output, r.updatedAt = output, now
	return nil
}

func (r *reporter) defineService(meta map[string]string, status string) *consul.ServiceDefinition {
	id := consul.HeartbeatID(r.Node)
	check := &consul.ServiceCheck{
		CheckID: id,
		Name:    "healthcert heartbeat",
		TTL:     r.TTL.String(),
		Status:  status,
		Notes:   consul.CheckNotes(r.Node, time.Now(), ""),
	}
	return &consul.ServiceDefinition{ID: id, Name: consul.HeartbeatService, Meta: meta, Check: check}
}

// noteRefusal records that the token may write Nomad's services but not the heartbeat's own, like a token
// that was made for the retired checker consul-ttl. Such a token is enough for the verdicts.
func (r *reporter) noteRefusal() {
	if r.refusedAt.IsZero() {
		r.log.Warn("the token may not write the service "+consul.HeartbeatService+
			`, so the agent has its verdicts but no TCP check, and "healthcert fleet" cannot see it`,
			"fix", `"healthcert verify" prints the command that makes a new token`)
	}
	r.refusedAt = time.Now()
}

// hasVerdict reports whether a node's heartbeat has registered any verdict.
func hasVerdict(node string, checks map[string]consul.Check) bool {
	for _, check := range checks {
		if check.CheckID == consul.VerdictCheck.ID(check.ServiceID) && consul.Owns(node, check) {
			return true
		}
	}
	return false
}

// currentMeta returns as much of the service's Meta as is known.
func (r *reporter) currentMeta() map[string]string {
	meta, _ := r.meta.Refresh(filePatience) // the checks through the gate report an unreadable identity
	if meta == nil {                        // the first read has not ended yet
		return r.fixedMeta()
	}
	return meta
}

// fixedMeta returns the part of the Meta that comes from no file.
func (r *reporter) fixedMeta() map[string]string {
	return map[string]string{consul.MetaVersion: daemon.Version(), consul.MetaSettings: r.Digest()}
}

func (r *reporter) identityDir() identitydir.Dir {
	return identitydir.Dir{Path: filepath.Dir(r.Checker.Credentials.CertFile)}
}

func (r *reporter) metaFiles() []string {
	crlNumberFile := filepath.Join(r.identityDir().Path, identitydir.CRLNumberFile)
	return []string{r.Checker.Credentials.Current().CertFile, crlNumberFile}
}

// readMeta returns the service's Meta. If the identity cannot be read, the rest comes with the error.
func (r *reporter) readMeta() (map[string]string, error) {
	meta := r.fixedMeta()
	// Consul would change bytes that are not UTF-8, and every beat would then register the service again.
	if number := strings.ToValidUTF8(r.identityDir().CRLNumber(), "?"); number != "" {
		meta[consul.MetaCRLNumber] = number
	}
	pair, err := r.Checker.Credentials.ReadPair()
	if err != nil {
		return meta, err
	}
	meta[consul.MetaExpires] = policy.Verified{Chain: pair.Chain}.NotAfter().UTC().Format(time.RFC3339)
	if len(pair.Chain) > 1 {
		meta[consul.MetaDelegateSerial] = string(revocation.SerialOf(pair.Chain[1]))
	}
	return meta, nil
}
