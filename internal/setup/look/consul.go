package look

import (
	"context"
	"errors"
	"net/url"
	"os"
	"slices"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// ConsulAnswers reports whether a heartbeat would get any HTTP answer from the agent's Consul, even a refusal.
func ConsulAnswers(ctx context.Context, agent nomadconf.Agent) bool {
	client, err := consul.New(withToken(agent.Consul.Access, ""))
	if err != nil {
		return false
	}
	defer client.Close()
	_, err = client.LocalServices(ctx, consul.CheckPrefix)
	return !isSilence(err)
}

func isSilence(err error) bool {
	_, failed := errors.AsType[*url.Error](err)
	return failed
}

func withToken(o consul.Options, token string) consul.Options {
	o.Token, o.TokenFile = token, ""
	return o
}

// consulAccess returns how the checker will reach Consul. A heartbeat has Nomad's settings
// and a token file of its own, and neither Nomad's token nor this process's environment.
func (l *looker) consulAccess() consul.Options {
	access := l.Node.Agent.Consul.Access
	if !l.Checker.Attaches() {
		return withToken(access.WithEnvironment(), l.Node.ConsulToken)
	}
	access.Token, access.TokenFile = "", l.Node.ConsulTokenFile
	return access
}

// checkConsul checks that Consul answers and will take the checker's registrations.
func (l *looker) checkConsul(ctx context.Context) {
	if !l.Checker.UsesConsul() {
		return
	}
	access := l.consulAccess()
	token, err := access.CurrentToken()
	if err != nil {
		l.refuseIf(l.starting, l.newToken(), "the Consul token cannot be read: %v", err)
	} else if nomads, _ := l.Node.Agent.Consul.Access.CurrentToken(); l.Checker.Attaches() && token != "" && token == nomads {
		l.warn(`%s holds Nomad's own Consul token, which may do far more than the heartbeat needs; make one with the policy from "healthcert config consul-policy"`, access.TokenFile)
	}
	if l.starting && l.Checker.Attaches() && access.Auth != "" {
		l.warn("Nomad logs in to Consul with a password; give the heartbeat CONSUL_HTTP_AUTH, in a file of its own that only root can read")
	}
	tokenIsRead := err == nil
	client, err := consul.New(withToken(access, token))
	if err != nil {
		l.refuseIf(l.starting, l.rerun("checker", string(checker.HTTP)), "Nomad's settings for Consul cannot be used: %v; correct them, or check without Consul", err)
		return
	}
	defer client.Close()

	registered, err := heartbeat.AgentAndOwnServices(ctx, client)
	switch {
	case isSilence(err):
		l.reportSilence(client.Address(), err)
		return
	case consul.IsUnknownToken(err):
		l.refuse(l.newToken(), "Consul does not know %s", l.tokenName())
	case err != nil:
		l.refuseIf(l.starting, "consul members", "Consul at %s answers, but cannot serve: %v", client.Address(), err)
	case tokenIsRead:
		l.checkToken(ctx, client, registered)
	}
	if l.Checker == checker.ConsulScript {
		l.checkScriptsAreOn(ctx, access)
	}
}

func (l *looker) reportSilence(address string, err error) {
	var note string
	switch shells := os.Getenv("CONSUL_HTTP_ADDR"); {
	case l.Checker == checker.ConsulScript:
		note = "; so it is unknown whether it takes the token, and whether enable_local_script_checks is on, without which it will not start"
	case shells != "" && shells != address && l.Checker.Attaches():
		note = "; the heartbeat goes by Nomad's config and nomad.env, and not by this shell's CONSUL_HTTP_ADDR"
	}
	l.refuseIf(l.starting, "systemctl start consul", "Consul does not answer at %s: %v%s", address, errors.Unwrap(err), note)
}

// checkScriptsAreOn asks with each token at hand, since the checker's own may not read Consul's settings.
func (l *looker) checkScriptsAreOn(ctx context.Context, access consul.Options) {
	nomads, _ := l.Node.Agent.Consul.Access.CurrentToken()
	shells, _ := consul.Options{}.WithEnvironment().CurrentToken()
	var on bool
	var err error
	for _, token := range slices.Compact([]string{access.Token, nomads, shells}) {
		if on, err = runsLocalScripts(ctx, withToken(access, token)); err == nil {
			break
		}
	}
	if err != nil {
		l.warn("Consul does not say whether enable_local_script_checks is on, and will not start with our file if it is off: %v", err)
	} else if !on {
		l.refuse(l.rerun("checker", string(checker.Consul)),
			"Consul has enable_local_script_checks off, and would not start with our file; turn it on and restart Consul, or choose a checker that needs no script")
	}
}

func runsLocalScripts(ctx context.Context, access consul.Options) (bool, error) {
	client, err := consul.New(access)
	if err != nil {
		return false, err
	}
	defer client.Close()
	return client.RunsLocalScripts(ctx)
}

// registrationsOf returns the IDs under which Consul has one of the agent's services. Those from
// a Consul file of ours count too: they stand in for Nomad's own until Nomad next restarts.
func registrationsOf(want nomadconf.Service, registered map[string]consul.Service) (ids []string) {
	for id, s := range registered {
		if heartbeat.IsAgentService(id, want.Mode) && s.Service == want.Name && s.Port == want.Endpoint.Port {
			ids = append(ids, id)
		}
	}
	return ids
}
