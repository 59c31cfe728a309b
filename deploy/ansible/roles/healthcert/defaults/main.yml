---
# meta/argument_specs.yml describes these.
healthcert_state: up
healthcert_package: ""
healthcert_node: "{{ inventory_hostname }}"
healthcert_consul_token: ""
healthcert_allow: {}
healthcert_stage: false
healthcert_up_args: []
healthcert_issuer: delegate

healthcert_ca_cert: ""
healthcert_ca_key: ""
healthcert_ca_key_password_file: ""
healthcert_region: global
healthcert_program: healthcert
healthcert_delegates_dir: "{{ inventory_dir | default(playbook_dir, true) }}/delegates"
healthcert_new_delegate: false

healthcert_issuer_config: ""
healthcert_secrets: {}
