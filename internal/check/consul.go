package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// showMembers is the first thing to try when Consul runs but does not work.
const showMembers = "consul members"

// seesConsul reports whether the node has the checker consul, and Consul has shown its services and checks.
func seesConsul(p node.Plan) bool { return p.Spec.Has(render.Consul) && p.Facts.Consul.Err == nil }

// consulAnswers checks that Consul has listed its services, if the node has a checker that needs Consul.
func consulAnswers(_ context.Context, p node.Plan) []node.Finding {
	needsConsul := p.Spec.Has(render.Consul) || p.Spec.Retired != ""
	if !needsConsul || p.Facts.Consul.Err == nil {
		return nil
	}
	return one(consulFailure(p, p.Facts.Consul.Reader, p.Facts.Consul.Err))
}

// consulFailure explains the error of a request that was made with the given options.
func consulFailure(p node.Plan, options consul.Options, err error) node.Finding {
	const fixTLS = "make Nomad's ssl, ca_file, cert_file and key_file for Consul, " +
		"or its CONSUL_* variables, fit that listener"
	r := ask(toConsul, "catalog")
	address := cmp.Or(options.Address, consul.DefaultAddress)
	_, tokenErr := options.CurrentToken()
	status := consul.StatusOf(err)
	hasNoLeader := errors.Is(err, consul.ErrNoLeader)
	urlErr, isTransportError := errors.AsType[*url.Error](err)
	if isTransportError {
		err = urlErr.Err // the URL only makes the message longer
	}
	// This is how a Go server with TLS, such as Consul, answers plain HTTP.
	wantsTLS := status == http.StatusBadRequest && strings.Contains(err.Error(), "HTTPS server")
	isScoped := options.Namespace != "" || options.Partition != ""

	switch {
	case tokenErr != nil || consul.IsUnknownToken(err):
		fix, advice := tokenRemedy(p)
		return r.unknown(fix, "Consul at %s cannot be asked: %v. %s", address, err, advice)
	case consul.IsDown(err):
		return r.fail("systemctl start consul", "Consul does not answer at %s: %v%s", address, err, whyThisConsul(p))
	case hasNoLeader:
		return r.fail("consul operator raft list-peers -stale, and bring back enough of Consul's servers",
			"Consul at %s has no leader, or reaches no server, so DNS cannot follow any check", address)
	case isTransportError && consul.IsSlow(urlErr):
		return r.fail(showMembers, "Consul at %s takes the connection, but does not answer in time", address)
	case isTransportError || wantsTLS:
		return r.fail(fixTLS, "something listens at Consul's address %s, but the request fails: %v", address, err)
	case status == 0:
		return r.fail("correct them, or choose another --checker",
			"Nomad's settings for Consul cannot be used: %v", err)
	case isScoped && status < http.StatusInternalServerError:
		return r.fail("remove that setting from Nomad's config, or give a token that is valid there",
			"Consul at %s refuses Nomad's %s: %v", address, describeScope(options), err)
	}
	return r.fail(showMembers, "Consul at %s answers, but cannot serve: %v", address, err)
}

// describeScope names the namespace and the partition, where they are set.
func describeScope(options consul.Options) string {
	var parts []string
	if options.Namespace != "" {
		parts = append(parts, fmt.Sprintf("namespace %q", options.Namespace))
	}
	if options.Partition != "" {
		parts = append(parts, fmt.Sprintf("partition %q", options.Partition))
	}
	return strings.Join(parts, " or ")
}

// whyThisConsul returns more sentences for an operator who expects another address, or did not ask for Consul at all.
func whyThisConsul(p node.Plan) (text string) {
	shell := consul.FromEnvironment(os.Getenv)
	if shell.Address != "" && shell.Endpoint() != p.Facts.Consul.Reader.Endpoint() {
		text = ". The heartbeat goes by Nomad's settings, and not by this shell's CONSUL_HTTP_ADDR"
	}
	wasAskedFor := p.Spec.Stored.Has(render.Consul) || slices.Contains(p.Spec.Kinds, render.Consul)
	sign := p.Facts.ConsulSign
	if !wasAskedFor && sign != "" {
		text += ". The checker is consul because " + sign + "; if this node has no Consul, add --checker http"
	}
	return text
}
