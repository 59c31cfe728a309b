package verify

import (
	"context"
	"net/http"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// checkToken checks that the token behind our checks may still write them. Consul copies a
// check to the catalog with the token that registered it. Without that right nothing shows
// until the agent dies, and then the catalog and DNS keep it as passing.
func (n node) checkToken(ctx context.Context, file []fileService) Check {
	access := n.consulAccess()
	var services []string
	for _, s := range file {
		access.Token, access.TokenFile, services = s.Token, "", append(services, s.Name)
	}
	if n.Checker.Attaches() {
		if n.ConsulTokenFile == "" {
			return row("Consul", "token").withResult(Skipped, "the heartbeat has no token file; if Consul refused its updates, its checks would lapse")
		}
		for _, s := range n.Agent.Services() {
			services = append(services, s.Name)
		}
	}
	if n.Checker == checker.Consul {
		services = append(services, heartbeat.ServiceName)
	}
	client, err := consul.New(access)
	if err != nil {
		return n.judgeToken("", err)
	}
	defer client.Close()
	for _, name := range services {
		if allowed, err := client.Allows(ctx, consul.Permission{Resource: "service", Segment: name, Access: "write"}); !allowed {
			return n.judgeToken(name, err)
		}
	}
	return n.judgeToken("", nil)
}

// judgeToken judges Consul's answers. denied names a service that the token may not write, if there is one.
func (n node) judgeToken(denied string, err error) Check {
	const danger = "so a dead agent would stay in DNS"
	c, policy := row("Consul", "token"), "a token with the policy from "+n.command("config", "consul-policy")
	path, remedy := n.ConsulTokenFile, "put "+policy+" in that file"
	if !n.Checker.Attaches() {
		path, remedy = n.consulFilePath(), "run "+n.setUpAgain()+" with --consul-token-file for "+policy+`, and then "consul reload"`
	}
	switch status := consul.StatusOf(err); {
	case status == http.StatusUnauthorized:
		return c.withResult(Skipped, "Consul has ACLs off")
	case status == http.StatusForbidden:
		return c.withResult(Fail, "Consul does not know the token in %s, %s; %s", path, danger, remedy)
	case err != nil:
		return c.withResult(Unknown, "Consul does not say what the token in %s may do: %v", path, err)
	case denied != "":
		return c.withResult(Fail, "%s has no token that may write the service %s, %s; %s", path, denied, danger, remedy)
	}
	return c.withResult(Pass, "the token in %s may write our checks", path)
}

// checkScripts checks that Consul runs script checks. Only some tokens may read that setting, so it tries Nomad's too.
func (n node) checkScripts(ctx context.Context, loaded bool) Check {
	var on bool
	var err error
	for _, access := range []consul.Options{n.consulAccess(), n.Agent.Consul.Access.WithEnvironment()} {
		var client *consul.Client
		if client, err = consul.New(access); err == nil {
			on, err = client.RunsLocalScripts(ctx)
			client.Close()
		}
		if err == nil {
			break
		}
	}
	return n.judgeScripts(on, loaded, err)
}

// judgeScripts judges Consul's setting, or if that cannot be read, whether it has loaded our script checks.
func (n node) judgeScripts(on, loaded bool, err error) Check {
	const danger = "a reload drops other services, and Consul does not start again"
	c := row("Consul", "script checks")
	switch {
	case on || err != nil && loaded:
		return c.withResult(Pass, "Consul runs them")
	case err != nil:
		return c.withResult(Unknown, "cannot read Consul's config: %v. See that it has enable_local_script_checks = true before you reload it; if not, %s", err, danger)
	}
	return c.withResult(Fail, "Consul has them off and %s has one, so %s; set enable_local_script_checks = true and restart Consul, or run %s",
		n.consulFilePath(), danger, n.command("up", "--checker", string(checker.Consul)))
}
