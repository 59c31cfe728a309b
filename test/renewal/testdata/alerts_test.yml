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
