# Each login maps to an entity. The PKI role signs only the name in that entity's metadata.
resource "vault_identity_entity" "node" {
  for_each = setunion(var.approle_nodes, keys(var.aws_nodes))
  name     = "${local.name}-${each.key}"
  metadata = { node = each.key }
}

locals {
  token_ttl_seconds = 300
}

resource "vault_auth_backend" "approle" {
  count = length(var.approle_nodes) > 0 ? 1 : 0
  type  = "approle"
  path  = "${local.name}-approle"
}

# No secret ID is made here, since it would be kept in the state.
resource "vault_approle_auth_backend_role" "node" {
  for_each                = var.approle_nodes
  backend                 = vault_auth_backend.approle[0].path
  role_name               = each.key
  token_policies          = [vault_policy.node.name]
  token_no_default_policy = true
  token_ttl               = local.token_ttl_seconds
  token_max_ttl           = local.token_ttl_seconds
}

resource "vault_identity_entity_alias" "approle" {
  for_each       = var.approle_nodes
  name           = vault_approle_auth_backend_role.node[each.key].role_id
  mount_accessor = vault_auth_backend.approle[0].accessor
  canonical_id   = vault_identity_entity.node[each.key].id

  # Vault deletes an alias with its entity, so there would be none to update.
  lifecycle {
    replace_triggered_by = [vault_identity_entity.node[each.key].id]
  }
}

resource "vault_auth_backend" "aws" {
  count = length(var.aws_nodes) > 0 ? 1 : 0
  type  = "aws"
  path  = "${local.name}-aws"
}

resource "vault_aws_auth_backend_client" "aws" {
  count                      = length(vault_auth_backend.aws)
  backend                    = vault_auth_backend.aws[0].path
  iam_server_id_header_value = var.aws.server_id
  sts_endpoint               = var.aws.sts_endpoint
  sts_region                 = var.aws.sts_region
}

resource "vault_aws_auth_backend_role" "node" {
  for_each                 = var.aws_nodes
  backend                  = vault_aws_auth_backend_client.aws[0].backend
  role                     = each.key
  auth_type                = "iam"
  bound_iam_principal_arns = [each.value]
  resolve_aws_unique_ids   = var.aws.resolve_unique_ids
  token_policies           = [vault_policy.node.name]
  token_no_default_policy  = true
  token_ttl                = local.token_ttl_seconds
  token_max_ttl            = local.token_ttl_seconds
}

# By default, Vault knows an IAM login by the ID of the Vault role.
resource "vault_identity_entity_alias" "aws" {
  for_each       = var.aws_nodes
  name           = vault_aws_auth_backend_role.node[each.key].role_id
  mount_accessor = vault_auth_backend.aws[0].accessor
  canonical_id   = vault_identity_entity.node[each.key].id

  lifecycle {
    replace_triggered_by = [vault_identity_entity.node[each.key].id]
  }
}
