# The instances of a fleet share an IAM role. Vault confirms each instance's ID with EC2, and the PKI role signs only
# that name. This needs a mount of its own, because here a login's alias is its session and not its Vault role.
resource "vault_auth_backend" "ec2" {
  count = length(var.ec2_fleets) > 0 ? 1 : 0
  type  = "aws"
  path  = "${local.name}-ec2"
}

resource "vault_aws_auth_backend_client" "ec2" {
  count                      = length(vault_auth_backend.ec2)
  backend                    = vault_auth_backend.ec2[0].path
  iam_server_id_header_value = var.aws.server_id
  sts_endpoint               = var.aws.sts_endpoint
  sts_region                 = var.aws.sts_region
  ec2_endpoint               = var.aws.ec2_endpoint
}

resource "vault_aws_auth_backend_config_identity" "ec2" {
  count        = length(vault_auth_backend.ec2)
  backend      = vault_aws_auth_backend_client.ec2[0].backend
  iam_alias    = "full_arn"
  iam_metadata = ["inferred_entity_id"]
}

resource "vault_aws_auth_backend_role" "fleet" {
  for_each                 = var.ec2_fleets
  backend                  = vault_aws_auth_backend_config_identity.ec2[0].backend
  role                     = each.key
  auth_type                = "iam"
  bound_iam_principal_arns = [each.value.iam_role_arn]
  inferred_entity_type     = "ec2_instance"
  inferred_aws_region      = each.value.region
  resolve_aws_unique_ids   = var.aws.resolve_unique_ids
  token_policies           = [vault_policy.node.name]
  token_no_default_policy  = true
  token_ttl                = local.token_ttl_seconds
  token_max_ttl            = local.token_ttl_seconds
}
