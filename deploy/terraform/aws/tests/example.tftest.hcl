mock_provider "aws" {
  mock_resource "aws_launch_template" {
    defaults = { id = "lt-00000000000000000" }
  }

  mock_resource "aws_lb" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:loadbalancer/net/nomad/0" }
  }

  mock_resource "aws_lb_target_group" {
    defaults = { arn = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/nomad/0" }
  }
}

mock_provider "vault" {
  mock_resource "vault_pki_secret_backend_intermediate_set_signed" {
    defaults = { imported_issuers = ["delegate"] }
  }
}

variables {
  ami                = "ami-00000000000000000"
  vpc_id             = "vpc-00000000000000000"
  subnet_ids         = ["subnet-00000000000000000"]
  security_group_ids = ["sg-00000000000000000"]
  caller_cidrs       = ["10.0.0.0/16"]
  agent_pem_secret   = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:server"
  vault_address      = "https://vault.example.com:8200"
  vault_iam_role     = "vault"
}

run "no_instance_before_vault_can_sign" {
  assert {
    condition     = length(aws_autoscaling_group.nodes) == 0
    error_message = "An instance would boot before it could enrol."
  }
}

run "fleet" {
  variables {
    delegate_certificate = "-----BEGIN CERTIFICATE-----"
    size                 = 5
  }

  assert {
    condition     = aws_autoscaling_group.nodes[0].health_check_type == "EC2" && aws_autoscaling_group.nodes[0].min_size == 5
    error_message = "A lost leader would terminate the servers."
  }

  assert {
    condition = alltrue([
      contains(aws_autoscaling_group.nodes[0].target_group_arns, aws_lb_target_group.api.arn),
      aws_lb_target_group.api.health_check[0].port == "4652",
      aws_lb_target_group.api.health_check[0].timeout >= 9,
      aws_vpc_security_group_ingress_rule.from_balancer["relay"].from_port == 4652,
      contains(aws_launch_template.nodes.vpc_security_group_ids, aws_security_group.nodes.id),
      strcontains(base64decode(aws_launch_template.nodes.user_data), "--checker=http"),
    ])
    error_message = "The load balancer's check does not reach a relay."
  }

  assert {
    condition     = flatten(jsondecode(aws_iam_role_policy.nodes.policy).Statement[*].Action) == ["ec2:DescribeInstances", "secretsmanager:GetSecretValue"]
    error_message = "A node may do more, or less, than the documentation says."
  }

  assert {
    condition     = flatten(jsondecode(aws_iam_role_policy.vault.policy).Statement[*].Action) == ["iam:GetRole", "ec2:DescribeInstances"]
    error_message = "Vault may do more, or less, than the documentation says."
  }

  assert {
    condition     = jsondecode(aws_iam_role_policy.nodes.policy).Statement[1].Resource == [var.agent_pem_secret]
    error_message = "A node may read more than its own secret."
  }

  assert {
    condition = alltrue([
      aws_launch_template.nodes.metadata_options[0].http_tokens == "required",
      strcontains(base64decode(aws_launch_template.nodes.user_data), "INSTANCE_ID"),
      strcontains(base64decode(aws_launch_template.nodes.user_data), var.agent_pem_secret),
      anytrue([
        for file in yamldecode(base64decode(aws_launch_template.nodes.user_data)).write_files :
        jsondecode(file.content).issuer.vault.auth.aws.mount == "nomad-healthcert-ec2" if file.path == "/etc/healthcert/issuer.json"
      ]),
    ])
    error_message = "An instance does not fetch its certificate and log in under its own ID."
  }
}
