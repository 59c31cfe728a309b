package nomadconf

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/consul"
)

// The names under which Nomad registers itself unless told otherwise.
const (
	DefaultServerService = "nomad"
	DefaultClientService = "nomad-client"
)

// DropInName is the file that bootstrap adds to Nomad's config. Nomad reads files
// in name order and the last setting wins, so the name sorts late.
const DropInName = "zz-healthcert.hcl"

// consulMentioned is set by any consul block, even an empty one, and by any CONSUL_* variable.
const consulMentioned key = "CONSUL"

// Consul is Nomad's consul block for the default cluster.
type Consul struct {
	// Mentioned is true if the config has a consul block, or nomad.env has a CONSUL_*
	// variable. The block in bootstrap's own drop-in does not count.
	Mentioned                    bool
	ServerService, ClientService string
	Tags                         []string
	AutoAdvertise                bool
	// AutoAdvertiseFile is the last file that sets auto_advertise, if any does.
	AutoAdvertiseFile string
	// Access is how Nomad reaches Consul, as far as the block and nomad.env say. It has no
	// defaults filled in. Nomad's token is in Token or in TokenFile: Access.CurrentToken reads either.
	Access consul.Options
}

func (s settings) consul() (Consul, error) {
	access := consul.Options{
		Token: s[s.firstSet("consul.token", api.HTTPTokenEnvName)].text,
		Auth:  s[s.firstSet("consul.auth", api.HTTPAuthEnvName)].text,
		// Consul's client reads this variable again, so "ssl = false" does not overrule it.
		TLS:        s.boolean("consul.ssl", false) || s.boolean(api.HTTPSSLEnvName, false),
		SkipVerify: !s.boolean(s.firstSet("consul.verify_ssl", api.HTTPSSLVerifyEnvName), true),
		CAFile:     s.path(s.firstSet("consul.ca_file", api.HTTPCAFile)),
		CAPath:     s.path(api.HTTPCAPath),
		CertFile:   s.path(s.firstSet("consul.cert_file", api.HTTPClientCert)),
		KeyFile:    s.path(s.firstSet("consul.key_file", api.HTTPClientKey)),
		ServerName: s[api.HTTPTLSServerName].text,
	}
	// The token file comes after the block's token, and before the variable's.
	if file := s.path(api.HTTPTokenFileEnvName); file != "" && access.Token == s[api.HTTPTokenEnvName].text {
		access.Token, access.TokenFile = "", file
	}
	if address := s[s.firstSet("consul.address", api.HTTPAddrEnvName)]; strings.Contains(address.text, "{{") {
		addresses, err := evalAddress(address)
		if err != nil {
			return Consul{}, err
		} else if len(addresses) > 1 {
			return Consul{}, address.errorf("the address template %q gives %d addresses for Consul; make it give one", address.text, len(addresses))
		}
		access.Address = addresses[0]
	} else {
		access.Address = address.text
	}
	return Consul{
		Mentioned:         s.boolean(consulMentioned, false),
		ServerService:     s.text("consul.server_service_name", DefaultServerService),
		ClientService:     s.text("consul.client_service_name", DefaultClientService),
		Tags:              s["consul.tags"].list,
		AutoAdvertise:     s.boolean("consul.auto_advertise", true),
		AutoAdvertiseFile: s["consul.auto_advertise"].file,
		Access:            access,
	}, nil
}

// consulWarnings names each setting that changes Nomad's registration and that healthcert does not follow.
func (s settings) consulWarnings() (warnings []string) {
	for _, k := range slices.Sorted(maps.Keys(s)) {
		var instead string
		switch name, value := string(k), s[k].text; {
		case value == "":
			continue
		case slices.Contains([]key{"consul.namespace", "consul.partition", api.HTTPNamespaceEnvName, api.HTTPPartitionEnvName}, k) && value != "default":
			instead = "it works in the namespace and partition of its Consul token"
		case strings.HasPrefix(name, "consul.") && strings.HasSuffix(name, "_check_name"):
			instead = "its checks have names of their own"
		case strings.HasPrefix(name, "consul.") && strings.Contains(name, "_failures_before_") && value != "0":
			instead = "its checks fail at the first failure"
		case k == "consul.checks_use_advertise" && s.boolean(k, false):
			instead = "it asks the agent for its health at its bind address"
		default:
			continue
		}
		warnings = append(warnings, fmt.Sprintf("%s sets %s, which healthcert does not follow: %s", s[k].file, k, instead))
	}
	return warnings
}
