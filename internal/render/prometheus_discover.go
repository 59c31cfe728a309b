package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
)

// appendDiscoveredTargets has Prometheus follow the agents' service, and scrape the gate at each instance's address.
func appendDiscoveredTargets(job []byte, in Input) ([]byte, error) {
	toGate := fmt.Sprintf(`    relabel_configs:
      - source_labels: [__address__]
        regex: "(.+):[0-9]+"
        replacement: "${1}:%d"
        target_label: __address__
`, in.Discovery.GatePort)
	if in.Discovery.UseDNS {
		records, err := in.discoveredSRV()
		return fmt.Appendf(job, "    dns_sd_configs:\n      - names: [%q]\n%s", records, toGate), err
	}
	access, err := consulAccess(in.Discovery.API)
	// A job, or the agents of the other mode, may have the same service name.
	otherMode := nomad.Client
	if in.agentMode() == nomad.Client {
		otherMode = nomad.Server
	}
	return fmt.Appendf(job, `    consul_sd_configs:
      - services: [%[1]q]
        tags: [http]
%[2]s%[3]s      - source_labels: [__meta_consul_service_id]
        regex: "(_nomad-task|_nomad-%[4]s|healthcert-%[4]s)-.*"
        action: drop
`, in.discoveredService(), access, toGate, otherMode), err
}

// consulAccess returns the keys with which Prometheus reaches Consul.
func consulAccess(o consul.Options) (keys []byte, err error) {
	scheme, address, hasScheme := strings.Cut(cmp.Or(o.Address, consul.DefaultAddress), "://")
	if !hasScheme {
		scheme, address = "http", scheme
	}
	if scheme != "http" && scheme != "https" {
		return nil, fmt.Errorf("Prometheus reaches Consul only over TCP, and not at %s; "+
			"set CONSUL_HTTP_ADDR to HOST:PORT", o.Address)
	}
	keys = fmt.Appendf(keys, "        server: %q\n        follow_redirects: false\n", strings.TrimSuffix(address, "/"))
	if o.TokenFile != "" {
		keys = fmt.Appendf(keys, "        authorization:\n          credentials_file: %q\n", o.TokenFile)
	}
	if scheme == "http" && !o.TLS {
		return keys, nil
	}
	keys = fmt.Appendf(keys, "        scheme: https\n        tls_config:\n          insecure_skip_verify: %t\n",
		o.SkipVerify)
	for _, setting := range []struct{ key, value string }{
		{"ca_file", o.CAFile},
		{"cert_file", o.CertFile},
		{"key_file", cmp.Or(o.KeyFile, o.CertFile)},
		{"server_name", o.ServerName},
	} {
		if setting.value != "" {
			keys = fmt.Appendf(keys, "          %s: %q\n", setting.key, setting.value)
		}
	}
	return keys, nil
}

func (in Input) prometheusDiscoverySteps() (steps []string) {
	d := in.Discovery
	if d == nil {
		return nil
	}
	if d.UseDNS {
		return []string{"Have this host's resolver forward the domain consul to Consul's DNS"}
	}
	if d.API.TokenFile == "" {
		steps = append(steps, "If Consul has ACLs, run this again with --consul-token-file, "+
			"for a token that may read its Consul agent, every node and the service "+in.discoveredService())
	}
	if d.API.CAPath != "" && d.API.CAFile == "" {
		steps = append(steps, "Prometheus takes no directory of CAs: run this again with Consul's CA in CONSUL_CACERT")
	}
	return append(steps,
		"If Prometheus does not know consul_sd_configs, as Debian 12's does not, run this again with --use-dns")
}
