---
argument_specs:
  main:
    short_description: Install healthcert on a node where Nomad runs, and run "healthcert up" or "healthcert down"
    description:
      - In check mode, a node that has the package, its files and its delegate runs "healthcert up --dry-run".
        Any other node is reported as changed, and nothing is made or copied for it.
    options:
      healthcert_state:
        description: >-
          The default is up. With down, the config and the identities stay.
          With absent, they are removed, and so are the role's files and the package.
        choices: [up, down, absent]
      healthcert_package:
        description: The deb or rpm on the control machine. Leave it empty if something else installs the package.
      healthcert_node:
        description: >-
          The node's name in its certificate, by default its name in the inventory.
          It never comes from the node, so that no node can ask for another's.
      healthcert_consul_token:
        description: >-
          The heartbeat's Consul token, if Consul has ACLs. It is written to /var/lib/healthcert/consul-token, and a
          new one takes effect with no restart. The copy that an earlier release kept in /etc/healthcert is removed.
      healthcert_allow:
        description: >-
          For each role, the list of other hosts that the gate admits, as in {health: [lb-1, lb-2], metrics: []}.
          Each list replaces that role's list on the node, and an empty one admits no other host.
          A role that is not named is left alone, so to remove a role's last name, write [] and keep the line.
        type: dict
      healthcert_stage:
        description: Run "healthcert up --stage", for a Nomad that has verify_https_client off. The default is false.
        type: bool
      healthcert_up_args:
        description: More arguments for "healthcert up", such as [--gate-listen, "0.0.0.0:4649"].
        type: list
        elements: str
      healthcert_issuer:
        description: >-
          What signs the node's identity, by default delegate. Each is the flag of "healthcert up" with that name.
          With node-ca, the control machine needs neither the agent CA nor healthcert.
        choices: [delegate, node-ca, issuer-config]
      healthcert_ca_cert:
        description: For delegate, the agent CA's certificate on the control machine. It is needed only to make a new delegate.
      healthcert_ca_key:
        description: For delegate, the agent CA's key, which never leaves the control machine. It is needed only to make a new delegate.
      healthcert_ca_key_password_file:
        description: For delegate, a file with that key's password.
      healthcert_region:
        description: For delegate, Nomad's region. The default is global.
      healthcert_program:
        description: For delegate, the program on the control machine. The default is healthcert.
      healthcert_delegates_dir:
        description: >-
          For delegate, where the control machine keeps each delegate's certificate as NODE@TIME.pem, by which it can
          be revoked. It never holds a key. The default is "delegates" beside the inventory. Keep that directory,
          because a node whose delegate is not there gets a new one. So does a node that has lost its config.
      healthcert_new_delegate:
        description: >-
          For delegate, replace the one that the node has with a new, sealed one. Use it to seal a delegate of an
          earlier release, before you revoke one, or in a CA rotation. The default is false.
        type: bool
      healthcert_issuer_config:
        description: For issuer-config, the text of one issuer block, for Vault or step-ca.
      healthcert_secrets:
        description: >-
          For issuer-config, the content of each file that the block names in /var/lib/healthcert/secrets, by name.
          The copies that an earlier release kept in /etc/healthcert/secrets are removed, unless a setting names them.
        type: dict
