# outputs.tf describes the outputs. The values of its maps approle, aws and ec2 fit the node module.

variable "mount" {
  description = "The path of the PKI engine. The auth mounts are MOUNT-approle, MOUNT-aws and MOUNT-ec2."
  type        = string
  default     = "healthcert"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$", var.mount))
    error_message = "The mount goes into an ACL policy, so it may hold only letters, digits, \"-\", \"_\" and single slashes."
  }
}

variable "create_mount" {
  description = <<-EOT
    Whether to create the mount. With false, the module adds its roles, policy and logins to a mount that exists, and
    Terraform's token needs read on sys/mounts/MOUNT. The mount's default issuer and its tuning stay as they are, so
    its max_lease_ttl must allow ttl_seconds. To sign there, set either issuer or delegate_certificate.
    The plan fails for false if this module made the mount, since it would destroy it. The error says how to keep it.
  EOT
  type        = bool
  default     = true
  nullable    = false
}

variable "issuer" {
  description = <<-EOT
    In an existing mount, the name or ID of an issuer to sign with, such as the agent CA, in place of a new delegate.
    Only the role then confines the certificate, and leaf_not_after_behavior = truncate is yours to set.
  EOT
  type        = string
  default     = null

  validation {
    condition     = var.issuer == null || (!var.create_mount && var.delegate_certificate == null)
    error_message = "An issuer needs create_mount = false, and no delegate_certificate."
  }

  validation {
    condition     = var.issuer == null || can(regex("^\\w([\\w.-]*\\w)?$", var.issuer))
    error_message = "Give the name or the ID of an issuer, or \"default\"."
  }
}

variable "no_revoke" {
  description = "Whether to leave revoke out of the nodes' policy. With false, any node can revoke every certificate of the mount."
  type        = bool
  default     = true
  nullable    = false
}

variable "auto_tidy" {
  description = "Whether to set the mount to drop expired certificates. By default, true only in a mount that this module creates."
  type        = bool
  default     = null
}

variable "region" {
  description = "The Nomad region."
  type        = string
  default     = "global"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]+$", var.region))
    error_message = "A region may hold only letters, digits, \"-\" and \"_\"."
  }
}

variable "roles" {
  description = "The roles that nodes may have: any of health, metrics and jwks."
  type        = set(string)
  default     = ["health"]

  validation {
    condition     = length(var.roles) > 0 && length(setsubtract(var.roles, ["health", "metrics", "jwks"])) == 0
    error_message = "Name one or more of health, metrics and jwks."
  }
}

variable "ttl_seconds" {
  description = "The longest life of an identity."
  type        = number
  default     = 604800

  validation {
    condition     = var.ttl_seconds >= 5 && floor(var.ttl_seconds) == var.ttl_seconds
    error_message = "Give a whole number of seconds, at least 5."
  }
}

variable "delegate_certificate" {
  description = <<-EOT
    The cert.pem that "healthcert delegate --csr" made from the output delegate_csr, so the first time takes two
    applies. Until it is set, Vault signs nothing. The delegate gets leaf_not_after_behavior = truncate, so that Vault
    keeps signing in its last week.
    In an existing mount the delegate stands beside the other issuers. Turn default_follows_latest_issuer off first.
  EOT
  type        = string
  default     = null

  validation {
    condition     = var.delegate_certificate == null ? true : strcontains(var.delegate_certificate, "BEGIN CERTIFICATE-") && !strcontains(var.delegate_certificate, "PRIVATE KEY")
    error_message = "Give the delegate's certificate in PEM, with no key."
  }
}

variable "approle_nodes" {
  description = "The nodes that log in with an AppRole of their own."
  type        = set(string)
  default     = []

  validation {
    # Vault takes "*" in a name for a glob, and healthcert asks in lower case.
    condition     = alltrue([for node in var.approle_nodes : can(regex("^[a-z0-9_-]+(\\.[a-z0-9_-]+)*$", node))])
    error_message = "A node name may hold only lower-case letters, digits, \"-\", \"_\" and single dots between them."
  }
}

variable "aws_nodes" {
  description = "The nodes that log in through AWS IAM, each with the ARN of an IAM role of its own."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for node in keys(var.aws_nodes) : can(regex("^[a-z0-9_-]+(\\.[a-z0-9_-]+)*$", node))])
    error_message = "A node name may hold only lower-case letters, digits, \"-\", \"_\" and single dots between them."
  }

  validation {
    condition     = length(distinct(values(var.aws_nodes))) == length(var.aws_nodes) && !anytrue([for arn in values(var.aws_nodes) : strcontains(arn, "*")])
    error_message = "Give each node an IAM role of its own, with no wildcard, or one node could log in as another."
  }
}

variable "ec2_fleets" {
  description = <<-EOT
    Groups of EC2 instances that share an IAM role, which only EC2 may be able to assume. Each node is named by its
    instance ID. Vault makes an entity for each instance that logs in, keeps it when the instance is gone, and counts
    it as a client.
  EOT
  type        = map(object({ iam_role_arn = string, region = string }))
  default     = {}

  validation {
    condition     = alltrue([for name, fleet in var.ec2_fleets : can(regex("^[a-z0-9_-]+$", name)) && !strcontains(fleet.iam_role_arn, "*")])
    error_message = "A fleet's name may hold only lower-case letters, digits, \"-\" and \"_\", and its IAM role no wildcard."
  }
}

variable "aws" {
  description = "Settings of the AWS logins. Without resolve_unique_ids Vault needs no iam:GetRole, but trusts a later role of the same name."
  type = object({
    server_id          = optional(string)
    sts_endpoint       = optional(string)
    sts_region         = optional(string)
    ec2_endpoint       = optional(string)
    resolve_unique_ids = optional(bool, true)
  })
  default = {}
}
