# Vault tells nodes apart by their IAM roles, so each has its own.
resource "aws_iam_role" "node" {
  for_each = var.nodes
  name     = "${var.name}-${each.key}"

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      # EC2 hands the role's credentials to the instance.
      Sid       = "RunAsThisRole"
      Effect    = "Allow"
      Action    = ["sts:AssumeRole"]
      Principal = { Service = "ec2.amazonaws.com" }
    }]
  })
}

resource "aws_iam_instance_profile" "node" {
  for_each = var.nodes
  name     = aws_iam_role.node[each.key].name
  role     = aws_iam_role.node[each.key].name
}

# healthcert itself needs nothing here: its login is a signed
# sts:GetCallerIdentity, which AWS allows to every identity.
resource "aws_iam_role_policy" "node" {
  for_each = var.nodes
  name     = "node"
  role     = aws_iam_role.node[each.key].name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        # Consul and Nomad find their servers by tag. AWS cannot limit this action to a resource.
        Sid      = "CloudAutoJoin"
        Effect   = "Allow"
        Action   = ["ec2:DescribeInstances"]
        Resource = ["*"]
      },
      {
        # The node fetches its own agent certificate and the Consul token, which user data must not hold.
        Sid      = "ReadOwnSecrets"
        Effect   = "Allow"
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = compact([each.value, var.consul_token_secret])
      },
    ]
  })
}

resource "aws_iam_role_policy" "vault" {
  name = "${var.name}-healthcert"
  role = var.vault_iam_role

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      # Vault resolves each role to its unique ID, so a later role of the same name cannot log in.
      Sid      = "ResolveNodeRoles"
      Effect   = "Allow"
      Action   = ["iam:GetRole"]
      Resource = [for role in aws_iam_role.node : role.arn]
    }]
  })
}
