mock_provider "aws" {}

mock_provider "vault" {
  mock_resource "vault_pki_secret_backend_intermediate_set_signed" {
    defaults = { imported_issuers = ["delegate"] }
  }
}

variables {
  ami                = "ami-00000000000000000"
  subnet_id          = "subnet-00000000000000000"
  security_group_ids = ["sg-00000000000000000"]
  vault_address      = "https://vault.example.com:8200"
  vault_iam_role     = "vault"

  # Only one node, since a mock gives every role the same ARN, which the Vault module refuses.
  nodes = {
    server-1 = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:server-1"
  }
}

run "no_instance_before_vault_can_sign" {
  assert {
    condition     = length(aws_instance.node) == 0 && length(aws_iam_role.node) == 1
    error_message = "An instance would boot before it could enrol."
  }
}

run "fleet" {
  variables {
    delegate_certificate = "-----BEGIN CERTIFICATE-----"
  }

  assert {
    condition = toset(flatten([
      for policy in aws_iam_role_policy.node : jsondecode(policy.policy).Statement[*].Action
    ])) == toset(["ec2:DescribeInstances", "secretsmanager:GetSecretValue"])
    error_message = "A node may do more, or less, than the documentation says."
  }

  assert {
    condition     = flatten(jsondecode(aws_iam_role_policy.vault.policy).Statement[*].Action) == ["iam:GetRole"]
    error_message = "Vault may do more, or less, than the documentation says."
  }

  assert {
    condition     = alltrue([for node, secret in var.nodes : jsondecode(aws_iam_role_policy.node[node].policy).Statement[1].Resource == [secret]])
    error_message = "A node may read more than its own secret."
  }

  assert {
    condition = alltrue([for node in keys(var.nodes) : alltrue([
      aws_instance.node[node].iam_instance_profile == "nomad-${node}",
      aws_instance.node[node].metadata_options[0].http_tokens == "required",
      yamldecode(aws_instance.node[node].user_data).bootcmd[0][4] == var.nodes[node],
      anytrue([
        for file in yamldecode(aws_instance.node[node].user_data).write_files :
        jsondecode(file.content).issuer.vault.auth.aws.role == node if file.path == "/etc/healthcert/issuer.json"
      ]),
    ])])
    error_message = "An instance does not run, fetch and log in as its own node."
  }
}

run "consul_acls" {
  variables {
    delegate_certificate = "-----BEGIN CERTIFICATE-----"
    consul_token_secret  = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:consul-token"
  }

  assert {
    condition     = jsondecode(aws_iam_role_policy.node["server-1"].policy).Statement[1].Resource == [var.nodes["server-1"], var.consul_token_secret]
    error_message = "A node may read more, or less, than its own secret and the token."
  }

  assert {
    condition = alltrue([
      for arg in ["--checker=consul", "--group=healthprobe", "--consul-token-file=${yamldecode(aws_instance.node["server-1"].user_data).bootcmd[1][5]}"] :
      strcontains(aws_instance.node["server-1"].user_data, "${arg}\n")
    ])
    error_message = "First boot does not give the heartbeat the token that the node fetches."
  }
}
