package heartbeat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// An updater keeps the checks on the services of one mode of the agent.
type updater struct {
	Options
	mode    nomad.Mode
	log     *slog.Logger
	session *probe.Session
	found   *serviceCount

	client *consul.Client
	// sent is the last update of each check, by service ID.
	sent map[string]update
	// fault is the trouble with Consul that was last logged.
	fault string
}

type update struct {
	output string
	at     time.Time
}

func (u *updater) run(ctx context.Context) {
	defer u.session.Close()
	defer u.disconnect()
	u.sent = map[string]update{}
	for {
		next := time.Now().Add(u.Interval)
		if err := u.beat(ctx); ctx.Err() == nil {
			u.logFault(err)
		}
		if !sleep(ctx, time.Until(next)) {
			return
		}
	}
}

func (u *updater) beat(ctx context.Context) (err error) {
	if u.client == nil {
		if u.client, err = consul.New(u.Consul); err != nil {
			return err
		}
	}
	// Jobs' services carry the same metadata as the agent's, but start with "_nomad-task-".
	services, err := u.client.LocalServices(ctx, "_nomad-"+string(u.mode)+"-")
	if err != nil {
		return err
	}
	u.found.add(len(services))
	maps.DeleteFunc(u.sent, func(id string, _ update) bool { return services[id].ID == "" })
	if len(services) == 0 {
		return nil
	}
	result := u.session.Check()
	checks, err := u.client.LocalChecks(ctx, consul.CheckPrefix)
	if err != nil {
		return err
	}
	var errs []error
	for _, id := range slices.Sorted(maps.Keys(services)) {
		want, output := u.checkFor(services[id], result)
		errs = append(errs, u.publish(ctx, want, output, checks[want.ID]))
	}
	return errors.Join(errs...)
}

// checkFor returns a service's check and its output. On the ports through which
// servers find each other any answer is healthy: a server is unhealthy until there
// is a leader, and there can be no leader until the servers have met.
func (u *updater) checkFor(s consul.Service, result probe.Result) (check *consul.CheckDefinition, output string) {
	kind := "health"
	// Nomad puts the listener first, ahead of the operator's own tags.
	if len(s.Tags) > 0 && (s.Tags[0] == "rpc" || s.Tags[0] == "serf") {
		kind, result = "liveness", result.Liveness()
	}
	check = &consul.CheckDefinition{
		ID: consul.CheckPrefix + "ttl-" + strings.TrimPrefix(s.ID, "_nomad-"), ServiceID: s.ID, Name: "Nomad " + string(u.mode) + " " + kind,
		Notes: `Updated by "healthprobe heartbeat". "TTL expired" means that it is not running, or cannot reach Consul.`,
	}
	check.TTL, check.Status = u.TTL.String(), result.Outcome.Or(u.OnUnknown).State()
	return check, result.String()
}

// publish registers a check that Consul lacks, or has from an earlier run with
// perhaps another TTL, and updates one that is wrong or getting old.
func (u *updater) publish(ctx context.Context, want *consul.CheckDefinition, output string, have consul.Check) error {
	last, ours := u.sent[want.ServiceID]
	if !ours || have.CheckID == "" {
		if err := u.client.Register(ctx, want); err != nil {
			return fmt.Errorf("registering a check on %s: %w", want.ServiceID, err)
		}
		u.log.Info("attached a check", "service", want.ServiceID, "check", want.ID)
	} else if have.Status == want.Status && last.output == output && time.Since(last.at) < u.TTL/3 {
		return nil
	}
	now := time.Now()
	if err := u.client.Update(ctx, want.ID, want.Status, output); err != nil {
		return fmt.Errorf("updating the check on %s: %w", want.ServiceID, err)
	}
	u.sent[want.ServiceID] = update{output, now}
	return nil
}

// logFault logs trouble with Consul once. It also drops the client, so that the next
// beat reads Consul's TLS files again.
func (u *updater) logFault(err error) {
	if err == nil {
		if u.fault != "" {
			u.log.Info("Consul takes updates again")
		}
		u.fault = ""
		return
	}
	u.disconnect()
	fault := "cannot reach Consul, so the checks will turn critical; check the CONSUL_* variables"
	if status := consul.StatusOf(err); status == http.StatusForbidden {
		fault = `Consul refuses the token; set CONSUL_HTTP_TOKEN_FILE to one with policy = "write" on Nomad's services`
	} else if status != 0 {
		fault = "Consul refused a request, which will be tried again"
	}
	if fault != u.fault {
		u.log.Warn(fault, "error", err)
	}
	u.fault = fault
}

func (u *updater) disconnect() {
	if u.client != nil {
		u.client.Close()
		u.client = nil
	}
}
