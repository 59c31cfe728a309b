# Alerts on the metrics of "healthcert fleet --listen", and of the programs on each node. docs/monitoring.md lists the metrics.
groups:
  # Each "for" is longer than the restart of an agent, or an election.
  - name: fleet
    interval: 15s
    rules:
      - alert: NomadAgentUnhealthy
        expr: healthcert_fleet_cause{state="unhealthy", cause!="no-leader"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The Nomad agent on {{ $labels.node }} is unhealthy ({{ $labels.cause }}).
          action: &ask Run "healthcert fleet NODE", which says what to do.

      - alert: NomadHasNoLeader
        expr: healthcert_fleet_cause{cause="no-leader"}
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The Nomad server on {{ $labels.node }} has no leader, so it schedules nothing.
          action: Run "healthcert fleet", and bring back a majority of the servers.

      # A crash loop changes the cause, or lets the node pass for a moment, and either restarts the other alerts' "for".
      - alert: NomadAgentUnsteady
        expr: |
          max by (job, instance, node) (max_over_time(healthcert_fleet_node{state=~"unhealthy|unwatched"}[1m]))
          unless on (job, instance, node) ALERTS{alertstate="firing", severity="critical", cause!=""}
        for: 4m
        labels: { severity: critical }
        annotations:
          summary: The Nomad agent on {{ $labels.node }} keeps failing, or keeps going unwatched.
          action: *ask

      - alert: NomadCertificateExpiring
        expr: healthcert_fleet_cause{cause=~".+-expiring|not-reloaded"}
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A certificate on {{ $labels.node }} will expire unless someone acts ({{ $labels.cause }}).
          action: *ask

      - alert: HealthcertNodeUnwatched
        expr: healthcert_fleet_cause{state="unwatched"}
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Nothing says how the agent on {{ $labels.node }} is, so it could fail unnoticed ({{ $labels.cause }}).
          action: *ask

      - alert: HealthcertNodeWarning
        expr: healthcert_fleet_cause{state="warning", cause!~".+-expiring|not-reloaded"}
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Something on {{ $labels.node }} needs fixing before it does harm ({{ $labels.cause }}).
          action: *ask

      - alert: HealthcertNodeUnchecked
        expr: healthcert_fleet_cause{state="unchecked"}
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.node }} has no health check, so it would stay in DNS after it died.
          action: *ask

      - alert: HealthcertFleetUnknown
        expr: healthcert_fleet_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Consul does not show the whole fleet to {{ $labels.instance }}, so the other alerts cannot fire.
          action: Read the exporter's log, which says why.

      - alert: HealthcertFleetExporterDown
        expr: up == 0 and on (job, instance) last_over_time(healthcert_fleet_up[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The exporter at {{ $labels.instance }} does not answer, so the other alerts cannot fire.
          action: Start "healthcert fleet --listen" again.

  - name: healthcert
    rules:
      - alert: HealthcertIdentityInvalid
        expr: healthcert_identity_valid == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Identity {{ $labels.identity }} on {{ $labels.instance }} is missing, invalid or expired, so its checker cannot tell.
          action: Run "healthcert status" there.

      # Renewal is due by 60% of the lifetime. Counting from the timestamps also
      # catches a timer that has stopped and left its last textfile behind.
      - alert: HealthcertRenewalOverdue
        expr: |
          healthcert_last_success_timestamp_seconds > 0
          and
          time() - healthcert_last_success_timestamp_seconds
            > 0.7 * (healthcert_identity_expiry_timestamp_seconds - healthcert_last_success_timestamp_seconds)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Identity {{ $labels.identity }} on {{ $labels.instance }} has used over 70% of its lifetime.
          action: Run "healthcert status" there, and check that the renewer runs.

      - alert: HealthcertRenewalFailing
        expr: healthcert_failing == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Issuing or the reload hook keeps failing for {{ $labels.identity }} on {{ $labels.instance }}.
          action: Run "healthcert status" there for the last error.

      - alert: HealthcertCAExpiring
        expr: (healthcert_ca_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: The delegate or the CA above {{ $labels.identity }} on {{ $labels.instance }} expires within 30 days.
          action: Follow docs/ca-rotation.md.

      # Counting from the timestamp also catches a renewer or timer that has stopped. A source that has never worked is at 0.
      - alert: HealthcertCRLNotUpdated
        expr: time() - healthcert_crl_last_success_timestamp_seconds > 2 * 3600 or healthcert_crl_source_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The node {{ $labels.instance }} gets no CRL from {{ $labels.source }}, so its gate may admit what has been revoked since.
          action: Run "healthcert status" there, and check that the renewer runs.

      - alert: HealthcertCRLStale
        expr: (healthcert_crl_next_update_timestamp_seconds > 0) < time()
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The CRL that {{ $labels.instance }} has from {{ $labels.source }} is past its next update. It stays in force.
          action: Have the CA publish a new one.

  - name: heartbeat
    rules:
      - alert: HealthprobeAgentUnhealthy
        expr: healthprobe_agent_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The Nomad {{ $labels.type }} on {{ $labels.instance }} is dead, frozen or unhealthy, as with no leader.
          action: Run "healthcert verify" there.

      - alert: HealthprobeConsulRefusesWrites
        expr: max_over_time(healthprobe_consul_refused[1m]) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Consul refuses the heartbeat's token on {{ $labels.instance }}, so a dead agent there would stay in DNS.
          action: Run "healthcert verify" there, which prints the command that makes a token.

      # A refused token has the alert above.
      - alert: HealthprobeHeartbeatSilent
        expr: time() - healthprobe_last_success_timestamp_seconds > 120 unless healthprobe_consul_refused == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The heartbeat on {{ $labels.instance }} runs but does not update Consul, so a frozen agent there would stay in DNS.
          action: Read the heartbeat's log, and check its Consul agent.

      # A dead heartbeat serves no metrics. It is a target that had them within a day and is down now.
      - alert: HealthprobeHeartbeatDown
        expr: up == 0 and on (job, instance) last_over_time(healthprobe_last_success_timestamp_seconds[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The heartbeat on {{ $labels.instance }} does not answer, so a frozen agent there may stay in DNS.
          action: Run "healthcert verify" there. After "healthcert down", remove the target.

      - alert: HealthprobeCannotTell
        expr: healthprobe_cannot_tell == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The heartbeat on {{ $labels.instance }} has no verdict from the agent, and lets it pass.
          action: Run "healthcert verify" there.

      - alert: HealthprobeKeysNotServed
        expr: >
          increase(healthprobe_jwks_requests_total{result="failed"}[10m]) > 0
          and on (job, instance) max by (job, instance) (healthprobe_jwks_gate_up) == 0
        labels: { severity: critical }
        annotations:
          summary: No gate gives the key publisher on {{ $labels.instance }} Nomad's keys, so jobs may fail to log in.
          action: Run "healthcert verify" there.

  - name: healthgate
    rules:
      - alert: HealthgateCannotAskAgent
        expr: increase(healthgate_upstream_requests_total{result="gate-error"}[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: TLS from the gate to the agent fails on {{ $labels.instance }}, so its checker cannot tell.
          action: Read the gate's log.

      - alert: HealthgateReloadFailing
        expr: healthgate_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The gate on {{ $labels.instance }} cannot load its new {{ $labels.part }}, and would not survive a restart.
          action: Read the gate's log.

      - alert: HealthgateAgentNotReloaded
        expr: healthgate_upstream_previous_credential == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Nomad on {{ $labels.instance }} has not read its new TLS files.
          action: Send Nomad SIGHUP.

      - alert: HealthgateCertificateExpiring
        expr: healthgate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: The agent's certificate on {{ $labels.instance }} expires within 14 days.
          action: Replace it and send Nomad SIGHUP.

      - alert: HealthgateRevokedCertificateInUse
        expr: increase(healthgate_decisions_total{reason="revoked"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A revoked certificate keeps being presented to the gate on {{ $labels.instance }}.
          action: Reload the checker that still holds it, or find who else does.
