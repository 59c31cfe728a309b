---
# roles/healthcert/meta/argument_specs.yml describes the role's variables.
- name: Put healthcert on the Nomad nodes, or take it off
  hosts: nomad
  become: true
  gather_facts: false
  # One node, a tenth of them, and then the rest. A node that fails stops the batches after it.
  serial: [1, 10%, 100%]
  max_fail_percentage: 0
  roles:
    - healthcert
