data "aws_region" "current" {}

module "vault" {
  source               = "../vault"
  mount                = "${var.name}-healthcert"
  delegate_certificate = var.delegate_certificate
  ec2_fleets           = { (var.name) = { iam_role_arn = aws_iam_role.nodes.arn, region = data.aws_region.current.region } }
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
}

# With no name, each node takes its instance ID, so all can share this user data.
module "node" {
  source   = "../node"
  vault    = { address = var.vault_address, ca_pem = var.vault_ca_pem, mount = module.vault.mount }
  aws      = module.vault.ec2[var.name]
  checker  = "http"
  commands = [["sh", "-ec", local.fetch_secret, "fetch-secret", var.agent_pem_secret, var.agent_pem_file]]
}

resource "aws_launch_template" "nodes" {
  name_prefix            = "${var.name}-"
  image_id               = var.ami
  instance_type          = var.instance_type
  vpc_security_group_ids = concat([aws_security_group.nodes.id], var.security_group_ids)
  user_data              = base64encode(module.node.user_data)

  iam_instance_profile {
    name = aws_iam_instance_profile.nodes.name
  }

  # With a limit of one hop, tasks on a bridge network cannot get the role's credentials and log in to Vault.
  metadata_options {
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = data.aws_ami.nodes.root_device_name

    ebs {
      encrypted = true
    }
  }
}

data "aws_ami" "nodes" {
  owners = ["self"]

  filter {
    name   = "image-id"
    values = [var.ami]
  }
}

resource "aws_autoscaling_group" "nodes" {
  count               = var.delegate_certificate == null ? 0 : 1
  name                = var.name
  min_size            = var.size
  max_size            = var.size
  vpc_zone_identifier = var.subnet_ids
  target_group_arns   = [aws_lb_target_group.api.arn]

  # Never "ELB". Every server fails the load balancer's check while there is no leader, and the group would terminate them all.
  health_check_type = "EC2"

  launch_template {
    id      = aws_launch_template.nodes.id
    version = aws_launch_template.nodes.latest_version
  }

  dynamic "tag" {
    for_each = ["Name", "Cluster"]

    content {
      key                 = tag.value
      value               = var.name
      propagate_at_launch = true
    }
  }

  depends_on = [aws_iam_role_policy.nodes]
}

output "delegate_csr" {
  description = "The request to sign with \"healthcert delegate --csr\"."
  value       = module.vault.delegate_csr
}

output "nomad_address" {
  description = "The value for NOMAD_ADDR. Set NOMAD_TLS_SERVER_NAME to server.global.nomad too."
  value       = "https://${aws_lb.api.dns_name}:${local.api_port}"
}
