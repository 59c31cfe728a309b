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
	"github.com/healthcert/healthcert/internal/probe"
)

// A half looks after the services of an agent's server, or of its client.
type half struct {
	Options
	name    string
	log     *slog.Logger
	session *probe.Session
	census  *census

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

func (h *half) run(ctx context.Context) {
	defer h.session.Close()
	defer h.disconnect()
	h.sent = map[string]update{}
	for {
		next := time.Now().Add(h.Interval)
		if err := h.beat(ctx); ctx.Err() == nil {
			h.note(err)
		}
		if !sleep(ctx, time.Until(next)) {
			return
		}
	}
}

func (h *half) beat(ctx context.Context) (err error) {
	if h.client == nil {
		if h.client, err = consul.New(h.Consul); err != nil {
			return err
		}
	}
	// Jobs' services carry the same metadata as the agent's, but start with "_nomad-task-".
	services, err := h.client.LocalServices(ctx, "_nomad-"+h.name+"-")
	if err != nil {
		return err
	}
	h.census.count(len(services))
	maps.DeleteFunc(h.sent, func(id string, _ update) bool { return services[id].ID == "" })
	if len(services) == 0 {
		return nil
	}
	result := h.session.Check()
	checks, err := h.client.LocalChecks(ctx, consul.CheckPrefix)
	if err != nil {
		return err
	}
	var errs []error
	for _, id := range slices.Sorted(maps.Keys(services)) {
		want := h.checkFor(services[id], result)
		errs = append(errs, h.publish(ctx, want, checks[want.CheckID]))
	}
	return errors.Join(errs...)
}

// checkFor asks only liveness of the ports through which servers find each
// other. A server is unhealthy until there is a leader, and there can be none until they have.
func (h *half) checkFor(s consul.Service, result probe.Result) consul.TTLCheck {
	kind := "health"
	// Nomad puts the listener first, ahead of the operator's own tags.
	if len(s.Tags) > 0 && (s.Tags[0] == "rpc" || s.Tags[0] == "serf") {
		kind, result = "liveness", result.Liveness()
	}
	return consul.TTLCheck{
		Check: consul.Check{
			CheckID: consul.CheckPrefix + "ttl-" + strings.TrimPrefix(s.ID, "_nomad-"), ServiceID: s.ID,
			Status: result.Outcome.Or(h.OnUnknown).State(), Output: result.String(),
		},
		Name: "Nomad " + h.name + " " + kind, TTL: h.TTL,
		Notes: `Updated by "healthprobe heartbeat". "TTL expired" means that it is not running, or cannot reach Consul.`,
	}
}

// publish registers a check that Consul lacks, or has from an earlier run with
// perhaps another TTL, and updates one that is wrong or getting old.
func (h *half) publish(ctx context.Context, want consul.TTLCheck, have consul.Check) error {
	last, ours := h.sent[want.ServiceID]
	if !ours || have.CheckID == "" {
		if err := h.client.Register(ctx, want); err != nil {
			return fmt.Errorf("registering a check on %s: %w", want.ServiceID, err)
		}
		h.log.Info("attached a check", "service", want.ServiceID, "check", want.CheckID)
	} else if have.Status == want.Status && last.output == want.Output && time.Since(last.at) < h.TTL/3 {
		return nil
	}
	now := time.Now()
	if err := h.client.Update(ctx, want.Check); err != nil {
		return fmt.Errorf("updating the check on %s: %w", want.ServiceID, err)
	}
	h.sent[want.ServiceID] = update{want.Output, now}
	return nil
}

// note logs trouble with Consul once. It also drops the client, so that the next
// beat reads Consul's TLS files again.
func (h *half) note(err error) {
	if err == nil {
		if h.fault != "" {
			h.log.Info("Consul takes updates again")
		}
		h.fault = ""
		return
	}
	h.disconnect()
	fault := "cannot reach Consul, so the checks will turn critical; check the CONSUL_* variables"
	if status, ok := errors.AsType[*consul.StatusError](err); ok && status.Status == http.StatusForbidden {
		fault = `Consul refuses the token; set CONSUL_HTTP_TOKEN_FILE to one with policy = "write" on Nomad's services`
	} else if ok {
		fault = "Consul refused a request, which will be tried again"
	}
	if fault != h.fault {
		h.log.Warn(fault, "error", err)
	}
	h.fault = fault
}

func (h *half) disconnect() {
	if h.client != nil {
		h.client.Close()
		h.client = nil
	}
}
