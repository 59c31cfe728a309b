output "mount" {
  description = "The path of the PKI engine."
  value       = local.mount
  depends_on  = [vault_pki_secret_backend_config_issuers.current, vault_pki_secret_backend_role.confined]
}

output "delegate_csr" {
  description = "The request to sign with \"healthcert delegate --csr\". Null if issuer is set."
  value       = one(vault_pki_secret_backend_intermediate_cert_request.delegate[*].csr)
}

output "crl_path" {
  description = "What follows Vault's address in the URL of the identities' CRL. Null while nodes may revoke, since any of them could then have every gate refuse a load balancer."
  value       = var.no_revoke ? "/v1/${local.mount}/issuer/${local.issuer_ref}/crl/der" : null
}

output "delegate_crl_path" {
  description = "Like crl_path, but it stays with today's delegate when one on a new key takes over. Null also while there is no delegate."
  value       = var.no_revoke && local.delegate != null ? "/v1/${local.mount}/issuer/${local.delegate}/crl/der" : null
}

output "ec2" {
  description = "For each EC2 fleet, the node module's aws."
  value = {
    for fleet, login in vault_aws_auth_backend_role.fleet : fleet => {
      mount     = login.backend
      role      = login.role
      region    = var.aws.sts_region
      server_id = var.aws.server_id
    }
  }
}

# Both read the alias, since a node that logged in before it existed would get
# an entity with no name to sign.

output "approle" {
  description = "For each AppRole node, the node module's approle."
  value = {
    for node, alias in vault_identity_entity_alias.approle : node => {
      mount   = vault_auth_backend.approle[0].path
      role_id = alias.name
    }
  }
}

output "aws" {
  description = "For each AWS node, the node module's aws."
  value = {
    for node, alias in vault_identity_entity_alias.aws : node => {
      mount     = vault_auth_backend.aws[0].path
      role      = node
      region    = var.aws.sts_region
      server_id = var.aws.server_id
    }
  }
}
