# Provisions a machine that is already running, for you to shut down and clone.

variable "package" {
  description = "A deb or an rpm from \"make dist\"."
  type        = string
}

variable "host" {
  type = string
}

variable "ssh_username" {
  type    = string
  default = "root"
}

variable "ssh_private_key_file" {
  type = string
}

source "null" "node" {
  ssh_host             = var.host
  ssh_username         = var.ssh_username
  ssh_private_key_file = var.ssh_private_key_file
}

build {
  sources = ["source.null.node"]

  provisioner "file" {
    source      = var.package
    destination = "/tmp/healthcert.package"
  }

  # The flags are for first boot. Where Consul's ACLs are on, add --consul-token-file=/var/lib/healthcert/consul-token.
  provisioner "shell" {
    script          = "${path.root}/../install.sh"
    execute_command = "sudo sh {{ .Path }} /tmp/healthcert.package --issuer-config=/etc/healthcert/issuer.hcl && rm /tmp/healthcert.package"
  }

  # Your own steps go here: Nomad, Consul, their config, and the agent CA's certificate.

  # Keep this one last.
  provisioner "shell" {
    script          = "${path.root}/../check.sh"
    execute_command = "sudo sh {{ .Path }}"
  }
}
