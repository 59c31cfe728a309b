package check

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
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
)

// heartbeatToken checks that the heartbeat's token may write our checks. Consul copies a check to the catalog with the
// token that registered it. If that token is too weak, all looks well until the agent dies, and then it stays in DNS.
func heartbeatToken(ctx context.Context, p node.Plan) []node.Finding {
	if !p.Spec.Has(render.Consul) {
		return nil
	}
	r := ask(toConsul, "token")
	options := p.Facts.Consul.Heartbeat
	token := "a caller with no token"
	if options.TokenFile != "" {
		token = "the token in " + options.TokenFile
	}
	// At first boot, the token's file may arrive later. At first boot and under bootstrap, so may its policy.
	isBooting := p.Spec.Goal == node.FirstBoot
	ifUnreadable, ifWeak := r.fail, r.fail
	if isBooting {
		ifUnreadable = r.note
	}
	if isBooting || p.Spec.Goal == node.Provision {
		ifWeak = r.note
	}
	fix, advice := tokenRemedy(p)
	if _, err := options.CurrentToken(); err != nil {
		return one(ifUnreadable(fix, "the Consul token cannot be read: %v. %s", err, advice))
	}
	if !p.Facts.Consul.Answers() { // consulAnswers reports that
		return nil
	}

	var lacks []string
	err := options.Use(func(client *consul.Client) (err error) {
		// Ask an ordinary route first. On the route that missingRights
		// asks, an unknown token gets the same answer as a blocked route.
		if _, err := client.AgentAndOwnServices(ctx); err != nil {
			return err
		}
		lacks, err = missingRights(ctx, p, client)
		return err
	})
	switch {
	case consul.IsUnknownToken(err):
		return one(r.fail(fix, "Consul does not know %s, so a dead agent would stay in DNS. %s", token, advice))
	case consul.StatusOf(err) == http.StatusUnauthorized:
		return one(r.skip("Consul has ACLs off"))
	case err != nil:
		return one(r.skip("Consul does not say what %s may do: %v", token, err))
	case len(lacks) > 0:
		return one(ifWeak(fix, "ACLs are on, and Consul does not let %s %s. %s",
			token, strings.Join(lacks, ", or "), advice))
	}
	return one(r.pass("%s may write our checks", token))
}

// missingRights lists the rights that the heartbeat and verify need, and that the client's token lacks.
func missingRights(ctx context.Context, p node.Plan, client *consul.Client) (lacks []string, err error) {
	services := []string{consul.HeartbeatService}
	for _, s := range p.Facts.Agent.Services() {
		services = append(services, s.Name)
	}
	for _, name := range slices.Compact(services) {
		allowed, err := client.Allows(ctx, consul.Permission{Resource: "service", Segment: name, Access: "write"})
		if err != nil {
			return nil, err
		}
		if !allowed {
			lacks = append(lacks, fmt.Sprintf("write the service %q", name))
		}
	}
	if seesAgentInCatalog(ctx, p, client) { // a rule for this one node is enough
		return lacks, nil
	}
	allowed, err := client.Allows(ctx, consul.Permission{Resource: "node", Access: "read"})
	if err == nil && !allowed {
		lacks = append(lacks, "read nodes")
	}
	return lacks, err
}

// seesAgentInCatalog reports whether the catalog shows one of
// the agent's services, which it does only to a token that may read this node.
func seesAgentInCatalog(ctx context.Context, p node.Plan, client *consul.Client) bool {
	isLocal := func(instance consul.Instance) bool {
		local, found := p.Facts.Consul.Local.Services[instance.Service.ID]
		return found && network.SameHost(local.Address, instance.Service.Address)
	}
	return slices.ContainsFunc(p.Facts.Agent.Services(), func(s nomadconf.Service) bool {
		instances, _ := client.Instances(ctx, s.Name) // with an error there are none
		return slices.ContainsFunc(instances, isLocal)
	})
}

// tokenRemedy returns the command that gives the heartbeat a token, and a sentence to read before running it.
func tokenRemedy(p node.Plan) (fix, advice string) {
	path := usualTokenFile(p)
	info, err := os.Stat(path)
	isThere := err == nil && info.Mode().IsRegular()
	if isThere && p.Spec.ConsulTokenFile == "" {
		return rerun(p, tokenFileFlag, path), "The file " + path + " is there, but set-up was not told to use it"
	}
	return newToken(p), "The fix makes a new token, so CONSUL_HTTP_TOKEN must hold one that may write ACLs"
}

// usualTokenFile returns where the remedies put the heartbeat's token.
// That is not beside the config, because Nomad puts /etc in the chroots of its tasks.
func usualTokenFile(p node.Plan) string { return filepath.Join(p.Spec.StateDir, "consul-token") }

// newToken returns the commands that make a token, save it without printing it, and set
// the node up with it. The token suits any kind of node. If none is made, no file is touched.
func newToken(p node.Plan) string {
	names := p.Facts.Agent.Consul
	create := []string{"consul", "acl", "token", "create"}
	for _, service := range slices.Compact([]string{names.ServerService, names.ClientService, consul.HeartbeatService}) {
		create = append(create, "-service-identity", service)
	}
	const printSecret = `echo "$token" | awk '/^SecretID/ {print $2}'` //nolint:gosec // a command, not a credential
	// By its description the token can be found and deleted once the node is gone.
	return fmt.Sprintf(`token=$(%s -description "healthcert on $(uname -n)") && %s | %s`,
		render.Shell(create...), printSecret, installToken(p, "/dev/stdin"))
}

// installToken returns the commands that copy a token to the state directory,
// readable by the heartbeat's group, and set the node up with the copy.
func installToken(p node.Plan, from string) string {
	in, _ := p.InputFor(render.Consul)
	group := cmp.Or(in.Identity.Group, p.Facts.Groups[render.Consul], strconv.Itoa(os.Getegid()))
	path := usualTokenFile(p)
	install := render.Shell("install", "-D", "-m", "0640", "-g", group, from, path)
	return install + " && " + rerun(p, tokenFileFlag, path)
}
