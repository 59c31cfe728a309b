---
argument_specs:
  main:
    short_description: Install healthcert on a node where Nomad runs, and run "healthcert up" or "healthcert down"
    options:
      healthcert_state:
        description: With down, the config and the identity stay. With absent, they and the package are removed.
        choices: [up, down, absent]
      healthcert_package:
        description: The deb or rpm on the control machine. Leave it empty if something else installs the package.
      healthcert_node:
        description: The node's name in its certificate. It comes from the inventory, so that no node can ask for another's.
      healthcert_consul_token:
        description: The heartbeat's Consul token, if Consul has ACLs. docs/up.md shows how to make it.
      healthcert_allow:
        description: For each role, the list of other nodes that the gate admits. A role that is not named is left alone.
        type: dict
      healthcert_stage:
        description: Stage the node, whose Nomad may then have verify_https_client off. docs/client-certificates.md has the steps.
        type: bool
      healthcert_up_args:
        description: More arguments for "healthcert up".
        type: list
        elements: str
      healthcert_issuer:
        description: What signs the node's identity. Each is the flag of "healthcert up" with that name.
        choices: [delegate, node-ca, issuer-config]
      healthcert_ca_cert:
        description: For delegate, the agent CA's certificate on the control machine.
      healthcert_ca_key:
        description: For delegate, the agent CA's key on the control machine. It is needed only to make a new delegate.
      healthcert_ca_key_password_file:
        description: For delegate, a file with that key's password.
      healthcert_region:
        description: For delegate, Nomad's region.
      healthcert_program:
        description: For delegate, healthcert on the control machine.
      healthcert_delegates_dir:
        description: For delegate, where the control machine keeps each delegate's certificate. It never holds a key.
      healthcert_new_delegate:
        description: For delegate, replace the one that the node has with a new, sealed one.
        type: bool
      healthcert_issuer_config:
        description: For issuer-config, the text of one issuer block, for Vault or step-ca.
      healthcert_secrets:
        description: For issuer-config, the content of each file that the block names in /var/lib/healthcert/secrets, by name.
        type: dict
