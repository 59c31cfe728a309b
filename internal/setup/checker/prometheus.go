package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/policy"
)

// This file quotes with %q, whose output is also a valid YAML string.

func blackbox(n Node) ([]byte, error) {
	gates, err := n.tcpGates()
	if err != nil {
		return nil, err
	}
	out := []byte(header + "# Targets for this module:\n")
	for _, gate := range gates {
		out = fmt.Appendf(out, "#   https://%s%s\n", gate, n.healthRequest())
	}
	return fmt.Appendf(out, `modules:
  nomad_%s:
    prober: http
    timeout: %s
    http:
      valid_status_codes: [200]
      follow_redirects: false
      preferred_ip_protocol: ip4
%s`, n.agentMode(), n.probeTimeout(), n.tlsConfig("      ")), nil
}

func blackboxSteps(n Node) []string {
	return []string{fmt.Sprintf("Have Prometheus probe each gate with the module nomad_%s, and a scrape_timeout of at least %s", n.agentMode(), n.checkerTimeout())}
}

func prometheus(n Node) ([]byte, error) {
	// Prometheus refuses a duration such as 1.5s, and a timeout longer than the interval.
	timeout := n.probeTimeout().Round(time.Second) / time.Second
	job := fmt.Appendf(nil, `%sscrape_configs:
  - job_name: nomad-%ss
    scrape_interval: %ds
    scrape_timeout: %ds
    scheme: https
    metrics_path: %s
    params:
      format: [prometheus]
    follow_redirects: false
%s`, header, n.agentMode(), max(timeout, 15), timeout, policy.Metrics.Path(), n.tlsConfig("    "))
	if n.Discovery != nil {
		return appendDiscoveredTargets(job, n)
	}
	gates, err := n.tcpGates()
	if err != nil {
		return nil, err
	}
	job = append(job, "    static_configs:\n      - targets:\n"...)
	for _, gate := range gates {
		job = fmt.Appendf(job, "          - %q\n", gate)
	}
	return job, nil
}

func prometheusSteps(n Node) []string {
	return slices.Concat(n.discoverySteps(), n.prometheusDiscoverySteps(),
		[]string{"Turn Prometheus metrics on in each Nomad agent, if they are not: telemetry { prometheus_metrics = true }"})
}

func (n Node) tlsConfig(indent string) string {
	block := fmt.Sprintf("tls_config:\n  ca_file: %q\n  cert_file: %q\n  key_file: %q\n  server_name: %q",
		n.identityFile(identitydir.CAFile), n.identityFile(identitydir.CertFile), n.identityFile(identitydir.KeyFile), n.agentName())
	return indent + strings.ReplaceAll(block, "\n", "\n"+indent) + "\n"
}
