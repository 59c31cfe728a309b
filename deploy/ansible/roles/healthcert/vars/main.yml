---
healthcert_installed_program: /usr/bin/healthcert
healthcert_config_path: /etc/healthcert/healthcert.hcl
healthcert_issuer_path: /etc/healthcert/issuer.hcl
healthcert_delegate_path: /var/lib/healthcert/delegate/cert.pem
healthcert_package_format: "{{ healthcert_package | splitext | last }}"
healthcert_package_path: /var/cache/healthcert{{ healthcert_package_format }}

# Secrets stay out of /etc, which Nomad puts in the chroot of each exec task. An earlier release kept them there.
healthcert_token_path: /var/lib/healthcert/consul-token
healthcert_secrets_path: /var/lib/healthcert/secrets
healthcert_old_token_path: /etc/healthcert/consul-token
healthcert_old_secret_paths: "{{ ['/etc/healthcert/secrets'] | product(healthcert_secrets) | map('join', '/') | list }}"

# Each name becomes "--allow ROLE=NAME", and an empty list "--allow ROLE=".
healthcert_allow_pairs: "{{ healthcert_allow | dict2items | subelements('value') }}"
healthcert_allow_names: >-
  {{ healthcert_allow_pairs | map(attribute='0.key') | zip(healthcert_allow_pairs | map('last')) | list }}
healthcert_allow_nobody: >-
  {{ healthcert_allow | dict2items | rejectattr('value') | map(attribute='key') | product(['']) | list }}
healthcert_allow_args: >-
  {{ ['--allow'] | product((healthcert_allow_names + healthcert_allow_nobody) | map('join', '=')) | flatten }}

# The apt module would need python3-apt, which a small image lacks and check mode cannot install.
# "installed" and "offered" print the same once the node has the package.
healthcert_package_commands:
  .deb:
    installed: [dpkg-query, --show, "--showformat=${db:Status-Status} ${Version}", healthcert]
    offered: [dpkg-deb, --show, "--showformat=installed ${Version}", "{{ healthcert_package_path }}"]
    install: [apt-get, install, --yes, --allow-downgrades, --option=DPkg::Lock::Timeout=120, "{{ healthcert_package_path }}"]
    remove: [apt-get, remove, --yes, --option=DPkg::Lock::Timeout=120, healthcert]
  .rpm:
    installed: [rpm, --query, healthcert]
    offered: [rpm, --query, --package, "{{ healthcert_package_path }}"]
    install: [rpm, --upgrade, --oldpackage, "{{ healthcert_package_path }}"]
    remove: [rpm, --erase, healthcert]
healthcert_packager: "{{ healthcert_package_commands[healthcert_package_format] }}"
