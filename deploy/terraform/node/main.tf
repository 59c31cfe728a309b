locals {
  args_file    = "/etc/healthcert/bootstrap.args"
  issuer_file  = "/etc/healthcert/issuer.json"
  role_id_file = "/etc/healthcert/role-id"
  ca_file      = "/etc/healthcert/vault-ca.pem"
  signers_file = "/etc/healthcert/crl-signers.pem"

  # One argument a line, so nothing needs quoting.
  args = concat(
    [for name in compact([var.name]) : "--node=${name}"],
    ["--issuer-config=${local.issuer_file}"],
    [for kind in compact([var.checker]) : "--checker=${kind}"],
    [for group in compact([var.group]) : "--group=${group}"],
    [for path in compact([var.consul_config_dir]) : "--consul-config-dir=${path}"],
    [for path in var.nomad_config : "--nomad-config=${path}"],
    [for path in compact([var.consul_token_file]) : "--consul-token-file=${path}"],
    [for source in var.crl : "--crl=${source}"],
    var.stage ? ["--stage"] : [],
    var.crl_signers_pem == null ? [] : ["--crl-signer=${local.signers_file}"],
  )

  # cloud-init gives boot commands the variable INSTANCE_ID. The path and the flags are arguments, and never part of the script.
  write_args_with_instance_id = concat([
    "sh", "-ec", "umask 022; printf '%s\\n' \"--node=$${INSTANCE_ID:?}\" \"$@\" >\"$0\"", local.args_file,
  ], local.args)

  # Each is empty unless it is the login in use.
  aws = merge([for login in [var.aws] : {
    aws = { for key, value in login : key => value if value != null }
  } if login != null]...)

  approle = merge([for login in [var.approle] : {
    approle = {
      mount             = login.mount
      role_id_file      = local.role_id_file
      secret_id_file    = login.secret_id_file
      secret_id_wrapped = login.secret_id_wrapped
    }
  } if login != null]...)

  issuer = { for key, value in {
    address   = var.vault.address
    namespace = var.vault.namespace
    mount     = var.vault.mount
    ca_file   = var.vault.ca_pem == null ? null : local.ca_file
    auth      = merge(local.aws, local.approle)

    client_cert_file = var.vault.client_cert_file
    client_key_file  = var.vault.client_key_file
  } : key => value if value != null }

  private_addresses = [
    "localhost", "link-local", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7",
  ]

  restrict_addresses = length(var.public_addresses) == 0 ? null : <<-EOT
    [Service]
    IPAddressDeny=any
    IPAddressAllow=${join(" ", concat(local.private_addresses, var.public_addresses))}
  EOT

  # A file with no content is left out.
  files = {
    (local.args_file)    = var.name == null ? null : "${join("\n", local.args)}\n"
    (local.issuer_file)  = "${jsonencode({ issuer = { vault = local.issuer } })}\n"
    (local.role_id_file) = var.approle == null ? null : "${var.approle.role_id}\n"
    (local.ca_file)      = var.vault.ca_pem
    (local.signers_file) = var.crl_signers_pem

    "/etc/systemd/system/healthcert.service.d/addresses.conf"       = local.restrict_addresses
    "/etc/systemd/system/healthcert-renew.service.d/addresses.conf" = local.restrict_addresses
  }

  cloud_config = { for key, value in {
    bootcmd     = concat(var.name == null ? [local.write_args_with_instance_id] : [], var.commands)
    write_files = [for path, content in local.files : { path = path, content = content, permissions = "0644" } if content != null]
  } : key => value if length(value) > 0 }
}

output "user_data" {
  description = <<-EOT
    A cloud-config for an image that has healthcert-bootstrap.service enabled. It writes the files that first boot
    reads, and nothing in Nomad's or Consul's directory. Use an image with the same release of healthcert as this
    module, since the defaults of first boot differ between releases. Paths and arguments stay text, whatever they
    hold, but the plan fails for a path with a control character.
  EOT
  value       = "#cloud-config\n${yamlencode(local.cloud_config)}"

  precondition {
    condition     = !anytrue([for arg in local.args : can(regex("[[:cntrl:]]| $", arg))])
    error_message = "A path, a group or a CRL holds a control character or ends in a space, so it cannot be one line of bootstrap.args."
  }

  precondition {
    condition     = !local.has_secret
    error_message = "An input holds a private key, a token, a secret ID, an AWS secret key or a URL with a password. Every process on the node can read user data, so have one of the commands fetch each secret into a file."
  }

  precondition {
    condition     = !local.has_secret_for_path
    error_message = "secret_id_file or consul_token_file holds the secret itself. Give the path of a file on the node, since every process there can read user data."
  }
}
