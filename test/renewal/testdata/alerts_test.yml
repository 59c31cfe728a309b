rule_files: [../../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

# Instance "well" must raise nothing, and instance "ill" everything.
tests:
  - interval: 1m
    input_series:
      - { series: 'healthcert_identity_valid{instance="well"}', values: 1x90 }
      - { series: 'healthcert_identity_valid{instance="ill"}', values: 0x90 }
      - { series: 'healthcert_last_success_timestamp_seconds{instance="well"}', values: 1x90 }
      - { series: 'healthcert_last_success_timestamp_seconds{instance="ill"}', values: 1x90 }
      - { series: 'healthcert_identity_expiry_timestamp_seconds{instance="well"}', values: 9000x90 }
      - { series: 'healthcert_identity_expiry_timestamp_seconds{instance="ill"}', values: 7000x90 }
      - { series: 'healthcert_failing{instance="well"}', values: 0x70 1x20 }
      - { series: 'healthcert_failing{instance="ill"}', values: 1x90 }
      - { series: 'healthcert_ca_expiry_timestamp_seconds{instance="well"}', values: 2700000x90 }
      - { series: 'healthcert_ca_expiry_timestamp_seconds{instance="unknown"}', values: 0x90 }
      - { series: 'healthcert_ca_expiry_timestamp_seconds{instance="ill"}', values: 2500000x90 }
      - { series: 'healthgate_upstream_requests_total{instance="well",result="agent-down"}', values: 0+12x90 }
      - { series: 'healthgate_upstream_requests_total{instance="ill",result="gate-error"}', values: 0+12x90 }
      - { series: 'healthgate_reload_failing{instance="well"}', values: 0x88 1 1 }
      - { series: 'healthgate_reload_failing{instance="ill"}', values: 1x90 }
      - { series: 'healthgate_upstream_previous_credential{instance="well"}', values: 0x60 1x30 }
      - { series: 'healthgate_upstream_previous_credential{instance="ill"}', values: 1x90 }
      - { series: 'healthgate_certificate_expiry_timestamp_seconds{instance="well"}', values: 1300000x90 }
      - { series: 'healthgate_certificate_expiry_timestamp_seconds{instance="ill"}', values: 1100000x90 }
      - { series: 'healthgate_decisions_total{instance="well",reason="revoked"}', values: 0x85 1x5 }
      - { series: 'healthgate_decisions_total{instance="ill",reason="revoked"}', values: 0+1x90 }
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 90m
        exp_samples:
          - { labels: '{instance="ill"}', value: 9 }

  # Each instance is named for its fault. "blip" has each one for a minute.
  - interval: 1m
    input_series:
      - { series: 'healthcert_crl_source_up{instance="well"}', values: 1x180 }
      - { series: 'healthcert_crl_source_up{instance="blip"}', values: 1x178 0 0 }
      - { series: 'healthcert_crl_source_up{instance="unreachable"}', values: 1x150 0x30 }
      - { series: 'healthcert_crl_source_up{instance="timer-stopped"}', values: 1x180 }
      - { series: 'healthcert_crl_last_success_timestamp_seconds{instance="well"}', values: 0+60x180 }
      - { series: 'healthcert_crl_last_success_timestamp_seconds{instance="unreachable"}', values: 0+60x150 9000x30 }
      - { series: 'healthcert_crl_last_success_timestamp_seconds{instance="timer-stopped"}', values: 60x180 }
      - { series: 'healthcert_crl_next_update_timestamp_seconds{instance="well"}', values: 11000x180 }
      - { series: 'healthcert_crl_next_update_timestamp_seconds{instance="no-next-update"}', values: 0x180 }
      - { series: 'healthcert_crl_next_update_timestamp_seconds{instance="stale"}', values: 9000x180 }

      - { series: 'up{instance="well"}', values: 1x180 }
      - { series: 'up{instance="blip"}', values: 1x179 0 }
      - { series: 'up{instance="dead"}', values: 1x60 0x120 }
      - { series: 'up{instance="another-program"}', values: 0x180 }
      - { series: 'healthprobe_last_success_timestamp_seconds{instance="well"}', values: 0+60x180 }
      - { series: 'healthprobe_last_success_timestamp_seconds{instance="blip"}', values: 0+60x179 }
      - { series: 'healthprobe_last_success_timestamp_seconds{instance="dead"}', values: 0+60x60 stale }
      - { series: 'healthprobe_last_success_timestamp_seconds{instance="no-consul"}', values: 0+60x170 10200x10 }
      - { series: 'healthprobe_last_success_timestamp_seconds{instance="never-beat"}', values: 0x180 }
      - { series: 'healthprobe_last_success_timestamp_seconds{instance="refused"}', values: 0+60x170 10200x10 }
      - { series: 'healthprobe_consul_refused{instance="well"}', values: 0x180 }
      - { series: 'healthprobe_consul_refused{instance="blip"}', values: 0x178 1 0 }
      - { series: 'healthprobe_consul_refused{instance="no-consul"}', values: 0x180 }
      - { series: 'healthprobe_consul_refused{instance="refused"}', values: 0x170 1x10 }
      - { series: 'healthprobe_cannot_tell{instance="blip"}', values: 0x178 1 1 }
      - { series: 'healthprobe_cannot_tell{instance="no-gate"}', values: 0x160 1x20 }

      - { series: 'healthprobe_jwks_requests_total{instance="no-keys",result="failed"}', values: 0x175 1x5 }
      - { series: 'healthprobe_jwks_gate_up{instance="no-keys",gate="a"}', values: 1x175 0x5 }
      - { series: 'healthprobe_jwks_requests_total{instance="keys-again",result="failed"}', values: 0x175 1x5 }
      - { series: 'healthprobe_jwks_gate_up{instance="keys-again",gate="a"}', values: 0x180 }
      - { series: 'healthprobe_jwks_gate_up{instance="keys-again",gate="b"}', values: 0x178 1x2 }
      - { series: 'healthprobe_jwks_requests_total{instance="never-asked",result="failed"}', values: 0x180 }
      - { series: 'healthprobe_jwks_gate_up{instance="never-asked",gate="a"}', values: 0x180 }
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 180m
        exp_samples:
          - { labels: '{alertname="HealthcertCRLNotUpdated",instance="unreachable"}', value: 1 }
          - { labels: '{alertname="HealthcertCRLNotUpdated",instance="timer-stopped"}', value: 1 }
          - { labels: '{alertname="HealthcertCRLStale",instance="stale"}', value: 1 }
          - { labels: '{alertname="HealthprobeHeartbeatDown",instance="dead"}', value: 1 }
          - { labels: '{alertname="HealthprobeHeartbeatSilent",instance="no-consul"}', value: 1 }
          - { labels: '{alertname="HealthprobeHeartbeatSilent",instance="never-beat"}', value: 1 }
          - { labels: '{alertname="HealthprobeConsulRefusesWrites",instance="refused"}', value: 1 }
          - { labels: '{alertname="HealthprobeCannotTell",instance="no-gate"}', value: 1 }
          - { labels: '{alertname="HealthprobeKeysNotServed",instance="no-keys"}', value: 1 }

  # test/fleet fires the other alerts on the fleet's metrics, on a real cluster. These take longer.
  - interval: 15s
    input_series:
      - { series: 'healthcert_fleet_cause{instance="new",state="unchecked"}', values: _x70 1x50 }
      - { series: 'healthcert_fleet_cause{instance="forgotten",state="unchecked"}', values: 1x120 }
      - { series: 'healthcert_fleet_up{instance="blip"}', values: 1x117 0x2 }
      - { series: 'healthcert_fleet_up{instance="no-consul"}', values: 1x110 0x10 }
      - { series: 'healthcert_fleet_up{instance="dead"}', values: 1x100 stale }
      - { series: 'up{instance="dead"}', values: 1x100 0x20 }
      - { series: 'up{instance="another-job"}', values: 0x120 }
      - { series: 'healthcert_fleet_node{instance="crash-loop",state="unhealthy"}', values: _x100 1 1 stale 1 1 stale 1 1 stale 1 1 stale 1 1 stale 1 1 stale 1 1 }
      - { series: 'healthcert_fleet_node{instance="restarted",state="unhealthy"}', values: _x112 1 1 1 stale }
      - { series: 'healthcert_fleet_node{instance="down",state="unhealthy"}', values: 1x120 }
      - { series: 'healthcert_fleet_cause{instance="down",state="unhealthy",cause="agent-down"}', values: 1x120 }
      - { series: 'healthprobe_agent_healthy{instance="restarted"}', values: 1x117 0x2 }
      - { series: 'healthprobe_agent_healthy{instance="killed"}', values: 1x100 0x20 }
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="HealthcertNodeUnchecked",instance="forgotten"}', value: 1 }
          - { labels: '{alertname="HealthcertFleetUnknown",instance="no-consul"}', value: 1 }
          - { labels: '{alertname="HealthcertFleetExporterDown",instance="dead"}', value: 1 }
          - { labels: '{alertname="HealthprobeAgentUnhealthy",instance="killed"}', value: 1 }
          - { labels: '{alertname="NomadAgentUnsteady",instance="crash-loop"}', value: 1 }
          - { labels: '{alertname="NomadAgentUnhealthy",instance="down"}', value: 1 }
