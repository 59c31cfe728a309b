# A service that requires client certificates, under a native Nomad check.
#
# The task "health" logs in to Vault with its workload identity, keeps a confined identity
# in its secrets directory, and presents it to the service whenever Nomad asks.
# "Check a job that requires client certificates" in docs/workload-identity.md has the steps.
#
# It needs the exec driver, and healthcert's package on the client.

variable "vault_address" {
  type = string
}

job "orders" {
  namespace = "shop"

  group "orders" {
    network {
      port "https" {}
      port "health" {}
    }

    service {
      name     = "orders"
      provider = "nomad"
      port     = "https"

      # Give this check no check_restart, since it also fails while the relay restarts.
      check {
        name     = "health"
        type     = "http"
        port     = "health"
        path     = "/"
        interval = "5s"
        timeout  = "9s" # longer than the relay waits for the service
      }

      # This one catches a dead service even while the relay has no identity.
      # A Go server logs each of its connections as a failed handshake.
      check {
        name     = "listening"
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    # Put your own service here. It uses the guard package to let the identity ask /healthz.
    task "server" {
      driver = "exec"

      config {
        cap_drop = ["all"]
        command  = "/usr/bin/orders"
        args = [
          "-listen", "${NOMAD_ADDR_https}",
          "-cert-and-key", "${NOMAD_SECRETS_DIR}/server.pem",
          "-client-ca", "${NOMAD_TASK_DIR}/service-ca.pem",
          "-guard-ca", "${NOMAD_TASK_DIR}/agent-ca.pem",
          "-guard-allow", "healthcert://orders.shop.global.nomad/health",
        ]
      }

      template {
        destination = "secrets/server.pem"
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/orders/orders/server" }}{{ .cert }}
          {{ .key }}{{ end }}
        EOT
      }

      template {
        destination = "local/service-ca.pem"
        data        = "{{ with nomadVar \"nomad/jobs/orders\" }}{{ .service_ca }}{{ end }}"
      }

      template {
        destination = "local/agent-ca.pem"
        data        = "{{ with nomadVar \"nomad/jobs/orders\" }}{{ .agent_ca }}{{ end }}"
        change_mode = "noop" # the guard follows the file
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }

    # The renewer and the relay share a task, because tasks cannot share a secrets
    # directory, and "nomad alloc fs" can read the directory that they do share.
    task "health" {
      driver = "exec"

      # The service does not wait for this task to start, and is not stopped when it fails.
      lifecycle {
        hook    = "poststart"
        sidecar = true
      }

      restart {
        mode     = "delay"
        delay    = "1s"
        attempts = 30
        interval = "1m"
      }

      # Nomad keeps this token fresh in secrets/nomad_healthcert.jwt. Because of its
      # audience, the Vault roles that give the job its secrets do not accept it.
      identity {
        name = "healthcert"
        aud  = ["healthcert"]
        file = true
        ttl  = "1h"
      }

      # The task lasts as long as the relay, so a fault of the renewer fails no check.
      # With no valid identity, as after a long outage of Vault, the check passes.
      config {
        cap_drop = ["all"]
        command  = "/bin/sh"
        args = ["-c", <<-EOT
          while true; do
            healthcert --config "$NOMAD_TASK_DIR/healthcert.hcl" renew
            sleep 2
          done &
          identity=$NOMAD_SECRETS_DIR/healthcert/probe/combined.pem
          exec healthprobe relay --listen "$NOMAD_ADDR_health" --on-unknown passing \
            --cert-file "$identity" --key-file "$identity" \
            --ca-file "$NOMAD_TASK_DIR/service-ca.pem" --server-name orders.shop.internal \
            "https://$NOMAD_ADDR_https/healthz"
        EOT
        ]
      }

      # Both programs follow their files, so no template restarts the task.
      template {
        destination = "local/healthcert.hcl"
        change_mode = "noop"
        data        = <<-EOT
          # healthcert://orders.shop.global.nomad/health, with a key for each allocation
          node      = "orders.shop"
          state_dir = "{{ env "NOMAD_SECRETS_DIR" }}/healthcert"

          agent {
            region  = "global"
            ca_file = "agent-ca.pem"
          }

          issuer "vault" {
            address = "${var.vault_address}"
            ca_file = "vault-ca.pem"
            role    = "healthcert-orders.shop"

            auth "jwt" {
              mount      = "jwt-nomad"
              role       = "healthcert-orders.shop"
              token_file = "{{ env "NOMAD_SECRETS_DIR" }}/nomad_healthcert.jwt"
            }
          }

          identity "probe" {
            role = "health"
            ttl  = "24h"
          }
        EOT
      }

      dynamic "template" {
        for_each = ["agent", "vault", "service"]

        content {
          destination = "local/${template.value}-ca.pem"
          data        = "{{ with nomadVar \"nomad/jobs/orders\" }}{{ .${template.value}_ca }}{{ end }}"
          change_mode = "noop"
        }
      }

      resources {
        cpu    = 50
        memory = 128
      }
    }
  }
}
