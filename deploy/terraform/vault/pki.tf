locals {
  name        = replace(var.mount, "/", "-")
  common_name = "healthcert confined identity"
}

resource "vault_mount" "pki" {
  path                  = var.mount
  type                  = "pki"
  description           = "Confined identities for Nomad's health endpoint"
  max_lease_ttl_seconds = var.ttl_seconds
}

# The delegate's key is made in Vault and stays there. Terraform and its state
# never see the agent CA's key.
resource "vault_pki_secret_backend_intermediate_cert_request" "delegate" {
  backend     = vault_mount.pki.path
  type        = "internal"
  common_name = "healthcert delegate"
  key_type    = "ec"
  key_bits    = 256
}

resource "vault_pki_secret_backend_intermediate_set_signed" "delegate" {
  count       = var.delegate_certificate == null ? 0 : 1
  backend     = vault_pki_secret_backend_intermediate_cert_request.delegate.backend
  certificate = var.delegate_certificate
}

# Without this, Vault would keep signing with the first delegate after a CA rotation.
resource "vault_pki_secret_backend_config_issuers" "current" {
  count   = length(vault_pki_secret_backend_intermediate_set_signed.delegate)
  backend = vault_mount.pki.path
  default = vault_pki_secret_backend_intermediate_set_signed.delegate[0].imported_issuers[0]
}

# What "healthcert config vault-role" prints. Most of Vault's defaults would
# widen the certificate, so each is spelled out.
resource "vault_pki_secret_backend_role" "confined" {
  for_each = var.roles
  backend  = vault_mount.pki.path
  name     = "healthcert-${each.key}"

  allowed_uri_sans          = ["healthcert://{{identity.entity.metadata.node}}.${lower(var.region)}.nomad/${each.key}"]
  allowed_uri_sans_template = true
  ttl                       = var.ttl_seconds
  max_ttl                   = var.ttl_seconds

  key_type              = "ec"
  key_bits              = 256
  signature_bits        = 0
  key_usage             = ["DigitalSignature"]
  ext_key_usage         = []
  ext_key_usage_oids    = ["1.2.840.113556.1.8000.2554.60331.4034.19556.20337.35847.1132748.4666469.1"]
  client_flag           = false
  server_flag           = false
  code_signing_flag     = false
  email_protection_flag = false

  allowed_domains             = [local.common_name]
  allow_bare_domains          = true
  enforce_hostnames           = false
  allow_any_name              = false
  allow_subdomains            = false
  allow_glob_domains          = false
  allow_wildcard_certificates = false
  allow_localhost             = false
  allow_ip_sans               = false
  use_csr_common_name         = false
  use_csr_sans                = false

  basic_constraints_valid_for_non_ca = true
  no_store                           = false

  # While the mount has no issuer, Vault stores signature_bits = 0 as 256, which the next plan would show as a change.
  depends_on = [vault_pki_secret_backend_config_issuers.current]
}

# What "healthcert config vault-policy" prints.
resource "vault_policy" "node" {
  name = "${local.name}-node"
  policy = templatefile("${path.module}/policy.hcl.tftpl", {
    mount       = vault_mount.pki.path
    roles       = sort([for role in vault_pki_secret_backend_role.confined : role.name])
    common_name = local.common_name
  })
}
