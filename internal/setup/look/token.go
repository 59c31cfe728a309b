package look

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// checkToken checks that a token that Consul knows may do all that the checker and verify do.
// Where it can, it tries the writes. Otherwise it asks Consul what the token may do.
func (l *looker) checkToken(ctx context.Context, client *consul.Client, registered map[string]consul.Service) {
	mayTry := l.starting && !l.DryRun && l.Checker.Attaches()
	var lacks, absent []string
	for _, s := range l.Node.Agent.Services() {
		ids := registrationsOf(s, registered)
		var denied bool
		if mayTry && len(ids) > 0 {
			denied = slices.ContainsFunc(ids, func(id string) bool { return l.refusesTrial(tryCheck(ctx, client, id)) })
		} else {
			denied = l.denies(ctx, client, serviceWrite(s.Name))
		}
		if denied {
			lacks = append(lacks, fmt.Sprintf("write the service %q", s.Name))
		} else if len(ids) == 0 { // a token that may write a service also sees it
			absent = append(absent, fmt.Sprintf("%s.%s on port %d", s.Listener, s.Name, s.Endpoint.Port))
		}
	}
	if l.Checker == checker.Consul {
		if mayTry && l.refusesTrial(tryService(ctx, client, l.Node.Config.Node)) || !mayTry && l.denies(ctx, client, serviceWrite(heartbeat.ServiceName)) {
			lacks = append(lacks, fmt.Sprintf("write the service %q", heartbeat.ServiceName))
		}
	}
	if l.starting && !l.seesCatalog(ctx, client) && l.denies(ctx, client, consul.Permission{Resource: "node", Access: "read"}) {
		lacks = append(lacks, "read nodes")
	}
	if len(lacks) > 0 {
		// A weak token in Consul's file takes the agent out of the catalog. A heartbeat's only leaves it unchecked.
		l.refuseIf(l.starting || !l.Checker.Attaches(), l.newToken(), "Consul does not let %s %s", l.tokenName(), strings.Join(slices.Compact(lacks), ", or "))
	}
	if len(absent) > 0 && l.starting && l.Checker.Attaches() {
		l.refuse("systemctl restart nomad", "Nomad has not registered %s in Consul, so there is nothing to put a check on; its log says why, such as a token that Consul refuses", strings.Join(absent, ", "))
	}
}

func serviceWrite(name string) consul.Permission {
	return consul.Permission{Resource: "service", Segment: name, Access: "write"}
}

// denies reports whether Consul says that the token lacks a permission. It warns if Consul does not say.
func (l *looker) denies(ctx context.Context, client *consul.Client, p consul.Permission) bool {
	allowed, err := client.Allows(ctx, p)
	if err != nil {
		l.warn("Consul does not say whether the token may %s the %s %q: %v", p.Access, p.Resource, p.Segment, err)
	}
	return err == nil && !allowed
}

// refusesTrial reports whether a trial failed because of the token. Any other failure is a problem of its own.
func (l *looker) refusesTrial(err error) bool {
	forbidden := consul.StatusOf(err) == http.StatusForbidden
	if err != nil && !forbidden {
		l.refuse("consul members", "Consul does not take a trial check: %v", err)
	}
	return forbidden
}

// seesCatalog reports whether the catalog shows the token an instance at the agent's address,
// which it does only if the token may read this node.
func (l *looker) seesCatalog(ctx context.Context, client *consul.Client) bool {
	want := l.Node.Agent.Services()[0]
	instances, _ := client.Instances(ctx, want.Name) // with an error there are none
	return slices.ContainsFunc(instances, func(i consul.Instance) bool {
		return i.Service.Address == want.Endpoint.Host && i.Service.Port == want.Endpoint.Port
	})
}

// tryCheck registers a check on one of the agent's services, and removes it. The check passes
// for ten years, so it does no harm if this process is killed, and the next trial removes it.
func tryCheck(ctx context.Context, client *consul.Client, serviceID string) error {
	check := &consul.CheckDefinition{ID: heartbeat.TrialPrefix + serviceID, ServiceID: serviceID, Name: "healthcert trial"}
	check.Status, check.TTL = consul.Passing, "87600h"
	ctx = context.WithoutCancel(ctx) // the client has a timeout of its own
	if err := client.Register(ctx, check); err != nil {
		return err
	}
	return client.Deregister(ctx, check.ID)
}

// tryService registers a service with the name of the heartbeat's, and removes it.
// If this process is killed in between, Consul removes it.
func tryService(ctx context.Context, client *consul.Client, node string) error {
	service := &consul.ServiceDefinition{ID: heartbeat.TrialPrefix + node, Name: heartbeat.ServiceName, Check: &consul.ServiceCheck{
		Name: "healthcert trial", Status: consul.Passing, TTL: "30s", DeregisterCriticalServiceAfter: "1m",
	}}
	ctx = context.WithoutCancel(ctx)
	if err := client.RegisterService(ctx, service); err != nil {
		return err
	}
	return client.DeregisterService(ctx, service.ID)
}

// tokenName names the checker's token in a message.
func (l *looker) tokenName() string {
	switch {
	case l.Node.ConsulTokenFile != "":
		return "the token in " + l.Node.ConsulTokenFile
	case l.consulAccess().Token != "":
		return "Nomad's token"
	}
	return "a caller with no token"
}

// tokenPath is where a fix puts the checker's token.
func (l *looker) tokenPath() string {
	return filepath.Join(filepath.Dir(l.Node.Config.Path), "consul-token")
}

// newToken returns the commands that make a token with the least policy, save it without
// printing it, and run again with it. They go on if another node has made the policy already.
func (l *looker) newToken() string {
	printPolicy := []string{"healthcert", "config", "consul-policy"}
	for _, path := range l.NomadConfig {
		printPolicy = append(printPolicy, "--nomad-config", path)
	}
	name := []string{"healthcert"}
	for _, s := range l.Node.Agent.Services() {
		name = append(name, s.Name)
	}
	policy := strings.Join(slices.Compact(name), "-")
	return fmt.Sprintf(`%s | %s; token=$(%s) && echo "$token" | awk '/^SecretID/ {print $2}' | %s && %s`,
		command(printPolicy...), command("consul", "acl", "policy", "create", "-name", policy, "-rules", "-"),
		command("consul", "acl", "token", "create", "-policy-name", policy),
		l.installToken("/dev/stdin"), l.rerun("consul-token-file", l.tokenPath()))
}

// replacesToken reports whether a problem's fix puts a token in tokenPath.
func (l *looker) replacesToken(p Problem) bool {
	return strings.HasSuffix(p.Fix, l.rerun("consul-token-file", l.tokenPath()))
}

// installToken returns the command that copies a token to tokenPath, for the checker's group to read.
func (l *looker) installToken(from string) string {
	group := cmp.Or(l.Node.Identity.Group, strconv.Itoa(os.Getegid()))
	return command("install", "-D", "-m", "0640", "-g", group, from, l.tokenPath())
}
