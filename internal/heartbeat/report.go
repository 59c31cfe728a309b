package heartbeat

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
)

// A reporter keeps the heartbeat's own service. That passes while every verdict is
// known, warns while one is not, and turns critical when the heartbeat is gone.
type reporter struct {
	Options
	log *slog.Logger
	// refused is when Consul last refused to register the service, or zero.
	refused time.Time
	// files are those that meta was read from.
	files      watch.Files
	meta       map[string]string
	registered bool
	// output is that of the last update, which was at updated.
	output  string
	updated time.Time
}

// Digest sums up the settings that set-up chooses for the heartbeat.
func (o Options) Digest() string {
	c := o.Checker
	rpc, serf := o.Agent.Local.RPC, o.Agent.Local.Serf
	settings := []string{
		c.Target.String(), c.Credentials.CertFile, c.ServerName, c.Fallback,
		rpc.String(), serf.String(), o.Consul.TokenFile,
	}
	if len(o.Agent.Advertised) > 0 {
		settings = append(settings, fmt.Sprint(o.Agent.Advertised, o.Grace[nomad.Server], o.Grace[nomad.Client]))
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", settings)))
}

// retryRefusal is how long the reporter waits before it tries a refused registration again.
const retryRefusal = time.Minute

func (r *reporter) registerAgain() { r.registered, r.refused = false, time.Time{} }

func (r *reporter) update(ctx context.Context, client *consul.Client, local consul.Registry, doubts string) error {
	if time.Since(r.refused) < retryRefusal {
		return nil
	}
	id, result := consul.HeartbeatID(r.Node), probe.Resultf(probe.Healthy, "watching the agent")
	if doubts != "" {
		result = probe.Resultf(probe.Unknown, "%.2000s", doubts)
	}
	crlNumberFile := filepath.Join(r.identityDir().Path, identitydir.CRLNumberFile)
	// An unreadable identity is among the doubts already.
	_, _ = r.files.Follow(r.readMeta, r.Checker.Credentials.Current().CertFile, crlNumberFile)
	status, have := result.Outcome.State(), local.Checks[id]
	if !r.registered || have.CheckID == "" || !maps.Equal(local.Services[id].Meta, r.meta) {
		service := &consul.ServiceDefinition{ID: id, Name: consul.HeartbeatService, Meta: r.meta, Check: &consul.ServiceCheck{
			CheckID: id, Name: "healthcert heartbeat", TTL: r.TTL.String(), Status: status,
			Notes: consul.CheckNotes(r.Node, time.Now(), ""),
		}}
		err := client.RegisterService(ctx, service)
		if consul.StatusOf(err) == http.StatusForbidden && hasVerdict(r.Node, local.Checks) {
			// A token made for the retired checker consul-ttl may write only Nomad's services.
			// That is enough for the verdicts.
			if r.refused.IsZero() {
				r.log.Warn("the token may not write the service "+consul.HeartbeatService+
					`, so the agent has its verdicts but no TCP check, and "healthcert fleet" cannot see it`,
					"fix", `"healthcert verify" prints the command that makes a new token`)
			}
			r.refused = time.Now()
			return nil
		} else if err != nil {
			return fmt.Errorf("registering the service %s: %w", consul.HeartbeatService, err)
		}
		r.registered = true
	} else if !isOutdated(have, r.output, status, result.String()) && time.Since(r.updated) < r.TTL/3 {
		return nil
	}
	now := time.Now()
	if err := client.Update(ctx, id, status, result.String()); err != nil {
		return fmt.Errorf("updating the service %s: %w", consul.HeartbeatService, err)
	}
	r.output, r.updated = result.String(), now
	return nil
}

func hasVerdict(node string, checks map[string]consul.Check) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(checks)), func(c consul.Check) bool {
		return c.CheckID == consul.VerdictCheck.ID(c.ServiceID) && consul.Owns(node, c)
	})
}

func (r *reporter) identityDir() identitydir.Dir {
	return identitydir.Dir{Path: filepath.Dir(r.Checker.Credentials.CertFile)}
}

func (r *reporter) readMeta() error {
	r.meta = map[string]string{consul.MetaVersion: daemon.Version(), consul.MetaSettings: r.Digest()}
	// Bytes that are not UTF-8 would come back changed from Consul, and have every beat register the service again.
	if number := strings.ToValidUTF8(r.identityDir().CRLNumber(), "?"); number != "" {
		r.meta[consul.MetaCRLNumber] = number
	}
	pair, err := r.Checker.Credentials.ReadPair()
	if err != nil {
		return err
	}
	r.meta[consul.MetaExpires] = policy.Verified{Chain: pair.Chain}.NotAfter().UTC().Format(time.RFC3339)
	if len(pair.Chain) > 1 {
		r.meta[consul.MetaDelegateSerial] = string(revocation.SerialOf(pair.Chain[1]))
	}
	return nil
}
