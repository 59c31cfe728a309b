module "vault" {
  source               = "../vault"
  mount                = "${var.name}-healthcert"
  delegate_certificate = var.delegate_certificate
  aws_nodes            = { for node, role in aws_iam_role.node : node => role.arn }
  aws                  = { server_id = var.name }

  depends_on = [aws_iam_role_policy.vault]
}

locals {
  # The secret and the path are arguments, and never part of the script.
  fetch_secret = <<-EOT
    mkdir -p "$(dirname "$2")"
    umask 077
    aws secretsmanager get-secret-value --secret-id "$1" --query SecretString --output text >"$2.new"
    chown --reference="$(dirname "$2")" "$2.new"
    mv "$2.new" "$2"
  EOT

  consul_token_file = var.consul_token_secret == null ? null : "/etc/healthcert/consul-token"

  # The heartbeat reads the token as the user healthprobe.
  fetch_consul_token = var.consul_token_secret == null ? [] : [
    ["sh", "-ec", local.fetch_secret, "fetch-secret", var.consul_token_secret, local.consul_token_file],
    ["chgrp", "healthprobe", local.consul_token_file],
    ["chmod", "0640", local.consul_token_file],
  ]
}

module "node" {
  source   = "../node"
  for_each = var.nodes
  name     = each.key
  vault    = { address = var.vault_address, ca_pem = var.vault_ca_pem, mount = module.vault.mount }
  aws      = module.vault.aws[each.key]
  commands = concat([["sh", "-ec", local.fetch_secret, "fetch-secret", each.value, var.agent_pem_file]], local.fetch_consul_token)

  checker           = "consul"
  consul_token_file = local.consul_token_file
}

resource "aws_instance" "node" {
  for_each               = var.delegate_certificate == null ? {} : var.nodes
  ami                    = var.ami
  instance_type          = var.instance_type
  subnet_id              = var.subnet_id
  vpc_security_group_ids = var.security_group_ids
  iam_instance_profile   = aws_iam_instance_profile.node[each.key].name
  user_data              = module.node[each.key].user_data
  tags                   = { Name = each.key, Cluster = var.name }

  # With a limit of one hop, tasks on a bridge network cannot get the role's credentials and log in to Vault.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  root_block_device {
    encrypted = true
  }

  depends_on = [aws_iam_role_policy.node]
}

output "delegate_csr" {
  description = "The request to sign with \"healthcert delegate --csr\"."
  value       = module.vault.delegate_csr
}

output "private_ips" {
  description = "Each node's address."
  value       = { for node, instance in aws_instance.node : node => instance.private_ip }
}
