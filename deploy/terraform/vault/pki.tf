locals {
  name        = replace(var.mount, "/", "-")
  common_name = "healthcert confined identity"

  # Where Vault finds a login's node. Each login has only one of them.
  node_parameters = concat(
    ["identity.entity.metadata.node"],
    [for login in vault_auth_backend.ec2 : "identity.entity.aliases.${login.accessor}.metadata.inferred_entity_id"],
  )
}

# What "healthcert config vault-role" prints. Most of Vault's defaults would
# widen the certificate, so each is spelled out.
resource "vault_pki_secret_backend_role" "confined" {
  for_each   = var.roles
  backend    = local.mount
  name       = "healthcert-${each.key}"
  issuer_ref = local.issuer_ref

  allowed_uri_sans          = [for node in local.node_parameters : "healthcert://{{${node}}}.${lower(var.region)}.nomad/${each.key}"]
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
    mount       = local.mount
    roles       = sort([for role in vault_pki_secret_backend_role.confined : role.name])
    common_name = local.common_name
    no_revoke   = var.no_revoke
  })
}
