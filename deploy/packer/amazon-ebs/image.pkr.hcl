packer {
  required_plugins {
    amazon = {
      source  = "github.com/hashicorp/amazon"
      version = "~> 1.3"
    }
  }
}

variable "package" {
  description = "A deb or an rpm from \"make dist\"."
  type        = string
}

variable "region" {
  type = string
}

variable "source_ami" {
  description = "An image with systemd and cloud-init, of the package's architecture."
  type        = string
}

variable "instance_type" {
  type    = string
  default = "t3.small"
}

variable "ssh_username" {
  type    = string
  default = "admin"
}

source "amazon-ebs" "node" {
  region                    = var.region
  source_ami                = var.source_ami
  instance_type             = var.instance_type
  ssh_username              = var.ssh_username
  ssh_clear_authorized_keys = true
  ami_name                  = "healthcert-node-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  imds_support              = "v2.0"
}

build {
  sources = ["source.amazon-ebs.node"]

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
