package nomadconf

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
)

// The names under which Nomad registers itself unless told otherwise.
const (
	DefaultServerService = "nomad"
	DefaultClientService = "nomad-client"
)

// consulMentioned is set by any consul block, even an empty one, and by any CONSUL_* variable.
const consulMentioned key = "CONSUL"

// Consul is Nomad's consul block for the default cluster.
type Consul struct {
	// Mentioned is true if Nomad has a consul block, a -consul-* flag or a CONSUL_* variable.
	Mentioned                    bool
	ServerService, ClientService string
	Tags                         []string
	AutoAdvertise                bool
	// AutoAdvertiseFile is the last file that sets auto_advertise, if any does.
	AutoAdvertiseFile string
	// Grace is how long each mode may fail before it leaves DNS, by its failures_before_critical.
	Grace map[nomad.Mode]time.Duration
	// Access is how Nomad reaches Consul, with no defaults filled in. It never has Nomad's token or password.
	Access consul.Options
	// UsesPassword is true if Nomad logs in to Consul with HTTP basic authentication.
	UsesPassword bool
	// EnvironmentErr says why nomad.env could not be read, in which case Access may be incomplete.
	EnvironmentErr error
}

// DefaultConsul returns the settings of an agent that has no consul block.
func DefaultConsul() Consul {
	return Consul{ServerService: DefaultServerService, ClientService: DefaultClientService, AutoAdvertise: true}
}

// consulAddress returns Consul's address, which may be a go-sockaddr template.
func (s settings) consulAddress() (string, error) {
	address := s[s.firstSet("consul.address", api.HTTPAddrEnvName)]
	if !strings.Contains(address.text, "{{") {
		return address.text, nil
	}
	addresses, err := evalAddress(address)
	if err != nil {
		return "", err
	}
	if len(addresses) > 1 {
		return "", address.errorf("the address template %q gives %d addresses for Consul; make it give one",
			address.text, len(addresses))
	}
	return addresses[0], nil
}

func (s settings) consul() (Consul, error) {
	address, err := s.consulAddress()
	if err != nil {
		return Consul{}, err
	}
	// Only Consul Enterprise accepts a namespace or a partition, even the one called "default".
	unlessDefault := func(k key) string {
		if s[k].text == "default" {
			return ""
		}
		return s[k].text
	}
	access := consul.Options{
		Address:   address,
		Namespace: unlessDefault(s.firstSet("consul.namespace", api.HTTPNamespaceEnvName)),
		Partition: unlessDefault(s.firstSet("consul.partition", api.HTTPPartitionEnvName)),
		// Consul's client reads this variable again, so "ssl = false" does not overrule it.
		TLS:        s.boolean("consul.ssl", false) || s.boolean(api.HTTPSSLEnvName, false),
		SkipVerify: !s.boolean(s.firstSet("consul.verify_ssl", api.HTTPSSLVerifyEnvName), true),
		CAFile:     s.path(s.firstSet("consul.ca_file", api.HTTPCAFile)),
		CAPath:     s.path(api.HTTPCAPath),
		CertFile:   s.path(s.firstSet("consul.cert_file", api.HTTPClientCert)),
		KeyFile:    s.path(s.firstSet("consul.key_file", api.HTTPClientKey)),
		ServerName: s[api.HTTPTLSServerName].text,
	}
	if access.IsSecure() {
		access.SystemCAFile = s.path(consul.SystemCAFileVariable)
		access.SystemCADir = s.path(consul.SystemCADirVariable)
	}
	_, hasPasswordVariable := s[api.HTTPAuthEnvName]
	return Consul{
		UsesPassword:      hasPasswordVariable || s["consul.auth"].text != "",
		Mentioned:         s.boolean(consulMentioned, false),
		ServerService:     s.text("consul.server_service_name", DefaultServerService),
		ClientService:     s.text("consul.client_service_name", DefaultClientService),
		Tags:              s["consul.tags"].list,
		AutoAdvertise:     s.boolean("consul.auto_advertise", true),
		AutoAdvertiseFile: s["consul.auto_advertise"].file,
		Grace:             s.grace(),
		Access:            access,
	}, nil
}

// nomadsCheckInterval is how often Consul runs the health check that Nomad registers where it can.
const nomadsCheckInterval = 10 * time.Second

// grace turns each count of failures into the time that Nomad's own check would take from the first to the last.
func (s settings) grace() (grace map[nomad.Mode]time.Duration) {
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		// Nomad itself refuses a count that is not a number. ParseInt caps a huge one at 32767, which gives days.
		failures, _ := strconv.ParseInt(s[key("consul."+mode+"_failures_before_critical")].text, 10, 16)
		if failures > 1 {
			if grace == nil {
				grace = map[nomad.Mode]time.Duration{}
			}
			grace[mode] = time.Duration(failures-1) * nomadsCheckInterval
		}
	}
	return grace
}

// consulWarnings names each setting that changes Nomad's registration and that healthcert does not follow.
func (s settings) consulWarnings() (warnings []string) {
	for _, k := range slices.Sorted(maps.Keys(s)) {
		var instead string
		name, value := string(k), s[k].text
		switch {
		case value == "" || !strings.HasPrefix(name, "consul."):
			continue
		case strings.HasSuffix(name, "_check_name"):
			instead = "its checks have names of their own"
		case strings.HasSuffix(name, "_failures_before_warning") && value != "0":
			instead = "its checks never warn"
		case k == "consul.checks_use_advertise" && s.boolean(k, false):
			instead = "it asks the agent for its health at its bind address"
		default:
			continue
		}
		warnings = append(warnings,
			fmt.Sprintf("%s sets %s, which healthcert does not follow: %s", s[k].file, k, instead))
	}
	return warnings
}
