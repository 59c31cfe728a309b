variable "name" {
  description = <<-EOT
    The node's name in its certificate, as the Vault module has it. It may hold lower-case letters, digits, "-", "_"
    and dots. It is required, except with a login from the Vault module's output ec2: that node takes its instance ID.
  EOT
  type        = string
  default     = null

  validation {
    condition     = var.name != null || var.aws != null
    error_message = "Give a name. Only a node with an aws login can take its instance ID."
  }

  validation {
    condition     = var.name == null || can(regex("^[a-z0-9_-]+(\\.[a-z0-9_-]+)*$", var.name))
    error_message = "A node name may hold only lower-case letters, digits, \"-\", \"_\" and single dots between them."
  }
}

variable "vault" {
  description = <<-EOT
    Where Vault is. The address may hold no user, password, query or fragment. ca_pem vouches for Vault's own
    certificate, if the system's roots do not. The two files are paths on the node, for a Vault that requires client
    certificates.
  EOT
  type = object({
    address   = string
    mount     = string
    namespace = optional(string)
    ca_pem    = optional(string)

    client_cert_file = optional(string)
    client_key_file  = optional(string)
  })

  # The loop keeps the address out of Terraform's error, which would show a string that the condition names.
  validation {
    condition     = alltrue([for vault in [var.vault] : can(regex("^((?i:https?)://(\\[[^\\]@/]+\\]|[^/?#@:\\[\\]]+)(:[0-9]*)?(/[^?#]*)?|unix:///[^?#]*)$", vault.address))])
    error_message = "Vault's address must be a URL with no user, password, query or fragment. Every process on the node can read user data."
  }

  validation {
    condition     = alltrue([for vault in [var.vault] : (vault.client_cert_file == null) == (vault.client_key_file == null)])
    error_message = "Set both client_cert_file and client_key_file, or neither."
  }
}

variable "approle" {
  description = <<-EOT
    An AppRole login, such as a value of the Vault module's output approle. Set this or aws. Something else must put a
    wrapping token in secret_id_file, or with secret_id_wrapped = false the secret ID. Keep that file out of /etc,
    which a job on a Nomad client can read. The plan fails for the secret in place of its path.
  EOT
  type = object({
    mount             = string
    role_id           = string
    secret_id_file    = optional(string, "/var/lib/healthcert/secrets/secret-id")
    secret_id_wrapped = optional(bool, true)
  })
  default = null

  validation {
    condition     = (var.approle == null) != (var.aws == null)
    error_message = "Set one of approle and aws."
  }
}

variable "aws" {
  description = <<-EOT
    An AWS IAM login with the instance's role, such as a value of the Vault module's output aws or ec2. Set this or
    approle.
  EOT
  type = object({
    mount     = string
    role      = string
    region    = optional(string)
    server_id = optional(string)
  })
  default = null
}

variable "checker" {
  description = <<-EOT
    The checker that first boot sets up: consul, http, haproxy, blackbox or prometheus. By default, consul if the node
    has a sign of Consul, else http. The plan fails for a retired checker.
  EOT
  type        = string
  default     = null

  validation {
    condition     = !contains(["consul-script", "consul-ttl", "consul-http"], coalesce(var.checker, "consul"))
    error_message = <<-EOT
      This checker is retired, because it can take a healthy agent out of DNS. Remove checker and group, so that
      new nodes get the checker consul. With Consul's ACLs on, set consul_token_file too. On each node that
      already runs, upgrade the package and run "healthcert up".
    EOT
  }

  validation {
    condition = contains([
      "consul", "http", "haproxy", "blackbox", "prometheus",
      "consul-script", "consul-ttl", "consul-http", # refused above
    ], coalesce(var.checker, "consul"))
    error_message = "Choose consul, http, haproxy, blackbox or prometheus."
  }
}

variable "group" {
  description = "The group that may read the identity. By default, first boot chooses the checker's usual group."
  type        = string
  default     = null
}

variable "stage" {
  description = "Stage a new node whose Nomad has verify_https_client off. It does nothing where the setting is on."
  type        = bool
  default     = false
  nullable    = false
}

variable "nomad_config" {
  description = "Each -config path of the Nomad agent, in its order."
  type        = list(string)
  default     = ["/etc/nomad.d"]
}

variable "consul_config_dir" {
  description = "Consul's config directory. Setting it is a sign of Consul, for the choice of checker."
  type        = string
  default     = null
}

variable "consul_token_file" {
  description = <<-EOT
    Where Consul's ACLs are on, a file on the node with the heartbeat's token, usually
    /var/lib/healthcert/consul-token. The checker's group must be able to read it. Keep it out of /etc, which a job on
    a Nomad client can read. The plan fails for the token in place of its path.
  EOT
  type        = string
  default     = null
}

variable "crl" {
  description = <<-EOT
    Files or URLs of CRLs for the gate to obey. Vault's is its address followed by the Vault module's crl_path. The
    plan fails for a URL with a user, a password or a token parameter.
  EOT
  type        = list(string)
  default     = []

  # These are the rules of healthcert's --crl, which would refuse a source only once it was in the user data.
  validation {
    condition     = !contains(var.crl, "")
    error_message = "A source is empty. Name a file or a URL."
  }

  validation {
    condition = !anytrue([
      for source in var.crl :
      strcontains(source, "://") && !can(regex("^(?i:https?)://(\\[[^\\]@/]+\\]|[^/?#@:\\[\\] ]+)(:[0-9]*)?([/?#]|$)", source))
    ])
    error_message = "A CRL's URL must be http:// or https://, then a host, with no user or password. Every process on the node can read user data, and a CRL is public, so let it be read without one."
  }

  # Each letter of the parameter's name may be percent-encoded.
  validation {
    condition = !anytrue([
      for source in var.crl :
      can(regex("://[^?#]*\\?([^#]*&)?(t|%74)(o|%6[fF])(k|%6[bB])(e|%65)(n|%6[eE])([=&#]|$)", source))
    ])
    error_message = "A CRL's URL may hold no token. Every process on the node can read user data, and a CRL is public, so let it be read without one."
  }
}

variable "crl_signers_pem" {
  description = <<-EOT
    The certificates of CAs that sign a CRL in crl, and are neither the agent CA nor the node's own delegate. An
    earlier delegate is one.
  EOT
  type        = string
  default     = null

  validation {
    condition     = var.crl_signers_pem == null || length(var.crl) > 0
    error_message = "crl_signers_pem needs crl."
  }
}

variable "public_addresses" {
  description = <<-EOT
    If set, the renewer may reach only loopback, link-local and private addresses, and these addresses or CIDR
    blocks. Name Vault's and the DNS resolver's. By default, the renewer may reach any address.
  EOT
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for address in var.public_addresses : can(regex("^(any|[0-9A-Fa-f.:]+(/[0-9]+)?)$", address))])
    error_message = "Give IP addresses, CIDR blocks or \"any\"."
  }
}

variable "commands" {
  description = <<-EOT
    Commands to run before enrolment and at each later boot, such as one that fetches the agent's certificate. Each is
    a program and its arguments; no shell reads them.
    Have them fetch every secret into a file, since each process on a node can read its user data. The plan fails if
    this or any other input holds a private key, a Vault token, a JWT, a URL with a password or a token, a UUID after
    "token" or "secret_id", or a value for AWS_SECRET_ACCESS_KEY. It knows these by their form, and cannot find every
    secret.
  EOT
  type        = list(list(string))
  default     = []
}
