variable "name" {
  description = "The cluster's name, which prefixes IAM names and is the value of the auto-join tag."
  type        = string
  default     = "nomad"
}

variable "ami" {
  description = "An image from deploy/packer/amazon-ebs that also has the AWS CLI, and Nomad set up as a server. It must belong to this account."
  type        = string
}

variable "instance_type" {
  description = "The type of every instance."
  type        = string
  default     = "t3.small"
}

variable "size" {
  description = "The number of servers."
  type        = number
  default     = 3
}

variable "vpc_id" {
  description = "The VPC of the subnets."
  type        = string
}

variable "subnet_ids" {
  description = "Subnets that reach Vault and the AWS APIs, one in each availability zone."
  type        = list(string)
}

variable "security_group_ids" {
  description = "The cluster's own security groups, for RPC, gossip and outbound traffic. The example adds one for the load balancer's."
  type        = list(string)
}

variable "caller_cidrs" {
  description = "The IPv4 networks that may reach Nomad's API through the load balancer."
  type        = set(string)
}

variable "agent_pem_secret" {
  description = <<-EOT
    The ARN of a Secrets Manager secret with the servers' certificate and key in one PEM. If it is under your own KMS
    key, also give the nodes' role kms:Decrypt on that key.
  EOT
  type        = string
}

variable "agent_pem_file" {
  description = "The file that the image's Nomad config has as both cert_file and key_file."
  type        = string
  default     = "/etc/nomad.d/tls/agent.pem"
}

variable "vault_address" {
  description = "Vault's URL, as the nodes reach it."
  type        = string
}

variable "vault_ca_pem" {
  description = "The CA of Vault's own certificate, if the system's roots lack it."
  type        = string
  default     = null
}

variable "vault_iam_role" {
  description = "The name of the IAM role that the Vault servers run as."
  type        = string
}

variable "delegate_certificate" {
  description = "The cert.pem that \"healthcert delegate --csr\" made from the output delegate_csr. No instance starts until it is set."
  type        = string
  default     = null
}
