locals {
  description = "Confined identities for Nomad's health endpoint"
  mount       = var.create_mount ? vault_mount.pki[0].path : trimprefix(data.vault_generic_secret.mount[0].path, "sys/mounts/")

  # The ID of the signed delegate in Vault, or null.
  delegate = one(vault_pki_secret_backend_intermediate_set_signed.delegate[*].imported_issuers[0])

  # In a mount that others use, the default issuer is theirs. So the roles name ours, and one that does not exist until we have one.
  issuer_ref = var.create_mount ? "default" : coalesce(var.issuer, local.delegate, "healthcert-not-signed-yet")
}

resource "vault_mount" "pki" {
  count                 = var.create_mount ? 1 : 0
  path                  = var.mount
  type                  = "pki"
  description           = local.description
  max_lease_ttl_seconds = var.ttl_seconds
}

moved {
  from = vault_mount.pki
  to   = vault_mount.pki[0]
}

data "vault_generic_secret" "mount" {
  count                 = var.create_mount ? 0 : 1
  path                  = "sys/mounts/${var.mount}"
  with_lease_start_time = false

  lifecycle {
    postcondition {
      condition     = nonsensitive(self.data.type) == "pki"
      error_message = "The mount is not a PKI engine."
    }

    postcondition {
      condition     = nonsensitive(self.data.description) != local.description
      error_message = "This module made the mount, so create_mount = false would destroy it. To keep it, take vault_mount.pki out of the state with \"state rm\", and change its description with \"vault secrets tune\"."
    }
  }
}

# The delegate's key is made in Vault and stays there. Terraform and its state
# never see the agent CA's key.
resource "vault_pki_secret_backend_intermediate_cert_request" "delegate" {
  count       = var.issuer == null ? 1 : 0
  backend     = local.mount
  type        = "internal"
  common_name = "healthcert delegate"
  key_type    = "ec"
  key_bits    = 256
}

moved {
  from = vault_pki_secret_backend_intermediate_cert_request.delegate
  to   = vault_pki_secret_backend_intermediate_cert_request.delegate[0]
}

resource "vault_pki_secret_backend_intermediate_set_signed" "delegate" {
  count       = var.delegate_certificate == null ? 0 : 1
  backend     = vault_pki_secret_backend_intermediate_cert_request.delegate[0].backend
  certificate = var.delegate_certificate
}

# Without this, Vault stops signing once the delegate has less than ttl_seconds left. vault_pki_secret_backend_issuer
# is not used, because at a CA rotation it would delete the earlier delegate, and with it the CRL of its certificates.
resource "vault_generic_endpoint" "truncate" {
  count                = length(vault_pki_secret_backend_intermediate_set_signed.delegate)
  path                 = "${local.mount}/issuer/${local.delegate}"
  data_json            = jsonencode({ leaf_not_after_behavior = "truncate" })
  ignore_absent_fields = true
  disable_delete       = true
}

# Without this, Vault would keep signing with the first delegate after a CA rotation.
resource "vault_pki_secret_backend_config_issuers" "current" {
  count   = var.create_mount ? length(vault_pki_secret_backend_intermediate_set_signed.delegate) : 0
  backend = local.mount
  default = local.delegate
}

# Vault stores every certificate that it signs, and by default never drops one that has expired.
resource "vault_pki_secret_backend_config_auto_tidy" "expired" {
  count              = coalesce(var.auto_tidy, var.create_mount) ? 1 : 0
  backend            = local.mount
  enabled            = true
  tidy_cert_store    = true
  tidy_revoked_certs = true
}
