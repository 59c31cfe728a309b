package render

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/policy"
)

// This file quotes with %q, whose output is also a valid YAML string.

func blackbox(in Input) ([]byte, error) {
	gates, err := in.tcpGates()
	if err != nil {
		return nil, err
	}
	out := []byte(header + "# Targets for this module:\n")
	for _, gate := range gates {
		out = fmt.Appendf(out, "#   https://%s%s\n", gate, in.healthRequest())
	}
	return fmt.Appendf(out, `modules:
  nomad_%s:
    prober: http
    timeout: %s
    http:
      valid_status_codes: [200]
      follow_redirects: false
      preferred_ip_protocol: ip4
%s`, in.agentMode(), in.probeTimeout(), in.tlsConfig("      ")), nil
}

func blackboxSteps(in Input) []string {
	return []string{fmt.Sprintf("Have Prometheus probe each gate with the module nomad_%s, "+
		"and a scrape_timeout of at least %s", in.agentMode(), in.CheckerTimeout())}
}

func prometheus(in Input) ([]byte, error) {
	// Prometheus refuses a duration such as 1.5s, and a timeout longer than the interval.
	const usualIntervalSeconds = 15
	timeoutSeconds := int(in.probeTimeout().Round(time.Second).Seconds())
	intervalSeconds := max(timeoutSeconds, usualIntervalSeconds)
	job := fmt.Appendf(nil, `%sscrape_configs:
  - job_name: nomad-%ss
    scrape_interval: %ds
    scrape_timeout: %ds
    scheme: https
    metrics_path: %s
    params:
      format: [prometheus]
    follow_redirects: false
%s`, header, in.agentMode(), intervalSeconds, timeoutSeconds, policy.Metrics.Path(), in.tlsConfig("    "))
	if in.Discovery != nil {
		return appendDiscoveredTargets(job, in)
	}
	gates, err := in.tcpGates()
	if err != nil {
		return nil, err
	}
	job = append(job, "    static_configs:\n      - targets:\n"...)
	for _, gate := range gates {
		job = fmt.Appendf(job, "          - %q\n", gate)
	}
	return job, nil
}

func prometheusSteps(in Input) []string {
	return slices.Concat(in.discoverySteps(), in.prometheusDiscoverySteps(),
		[]string{"Turn Prometheus metrics on in each Nomad agent, if they are not: telemetry { prometheus_metrics = true }"})
}

func (in Input) tlsConfig(indent string) string {
	block := fmt.Sprintf("tls_config:\n  ca_file: %q\n  cert_file: %q\n  key_file: %q\n  server_name: %q",
		in.identityFile(identitydir.CAFile), in.identityFile(identitydir.CertFile),
		in.identityFile(identitydir.KeyFile), in.agentName())
	return indent + strings.ReplaceAll(block, "\n", "\n"+indent) + "\n"
}
