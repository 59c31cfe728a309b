variable "name" {
  description = "The cluster's name, which prefixes IAM names and is the value of the auto-join tag."
  type        = string
  default     = "nomad"
}

variable "ami" {
  description = "An image from deploy/packer/amazon-ebs that also has Nomad, Consul and the AWS CLI."
  type        = string
}

variable "instance_type" {
  description = "The type of every instance."
  type        = string
  default     = "t3.small"
}

variable "subnet_id" {
  description = "A subnet that reaches Vault and the AWS APIs."
  type        = string
}

variable "security_group_ids" {
  description = "The cluster's security groups. The gate listens on loopback and needs no rule."
  type        = list(string)
}

variable "nodes" {
  description = "For each node, the ARN of a Secrets Manager secret with its agent's certificate and key in one PEM."
  type        = map(string)
}

variable "agent_pem_file" {
  description = "The file that the image's Nomad config has as both cert_file and key_file."
  type        = string
  default     = "/etc/nomad.d/tls/agent.pem"
}

variable "consul_token_secret" {
  description = "Where Consul's ACLs are on, the ARN of a Secrets Manager secret that holds a token with the policy from \"healthcert config consul-policy\"."
  type        = string
  default     = null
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
