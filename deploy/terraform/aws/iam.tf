# Vault takes the name of the role's session for the instance ID, so only EC2 may assume this role.
resource "aws_iam_role" "nodes" {
  name = "${var.name}-nodes"

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      # EC2 hands the role's credentials to the instance. Anyone else who could assume it could claim any instance's ID.
      Sid       = "RunAsThisRole"
      Effect    = "Allow"
      Action    = ["sts:AssumeRole"]
      Principal = { Service = "ec2.amazonaws.com" }
    }]
  })
}

resource "aws_iam_instance_profile" "nodes" {
  name = aws_iam_role.nodes.name
  role = aws_iam_role.nodes.name
}

# healthcert itself needs nothing here: its login is a signed
# sts:GetCallerIdentity, which AWS allows to every identity.
resource "aws_iam_role_policy" "nodes" {
  name = "node"
  role = aws_iam_role.nodes.name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        # Nomad's cloud auto-join finds its servers by the tag Cluster. AWS cannot limit this action to a resource.
        Sid      = "CloudAutoJoin"
        Effect   = "Allow"
        Action   = ["ec2:DescribeInstances"]
        Resource = ["*"]
      },
      {
        # The node fetches its agent's certificate and key, which user data must not hold.
        # A secret under your own KMS key also needs kms:Decrypt on that key.
        Sid      = "ReadAgentSecret"
        Effect   = "Allow"
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = [var.agent_pem_secret]
      },
    ]
  })
}

resource "aws_iam_role_policy" "vault" {
  name = "${var.name}-healthcert"
  role = var.vault_iam_role

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        # Vault resolves the role to its unique ID, so a later role of the same name cannot log in.
        Sid      = "ResolveNodeRole"
        Effect   = "Allow"
        Action   = ["iam:GetRole"]
        Resource = [aws_iam_role.nodes.arn]
      },
      {
        # Vault confirms that each login's instance is running. AWS cannot limit this action to a resource.
        Sid      = "ConfirmInstances"
        Effect   = "Allow"
        Action   = ["ec2:DescribeInstances"]
        Resource = ["*"]
      },
    ]
  })
}
