---
# A node keeps its delegate if that is one which this control machine made for it, and it has a config.
# With no config, "healthcert up" would take it for a new node, and without --delegate would make a node CA.
- name: Compare the node's delegate with those made for it
  when: healthcert_issuer == 'delegate'
  block:
    - name: Read the node's delegate
      ansible.builtin.stat:
        path: "{{ healthcert_delegate_path }}"
        follow: true
        checksum_algorithm: sha1 # the only one of the find module
      register: healthcert_delegate_installed

    - name: Look for the node's config
      ansible.builtin.stat:
        path: "{{ healthcert_config_path }}"
        follow: true
        get_checksum: false
      register: healthcert_config_found

    - name: Read the delegates that were made for it
      ansible.builtin.find:
        paths: ["{{ healthcert_delegates_dir }}"]
        patterns: ["{{ healthcert_node | regex_escape }}@"]
        use_regex: true
        get_checksum: true
      register: healthcert_delegates_made
      delegate_to: localhost
      become: false

- name: Decide whether to make a delegate
  ansible.builtin.set_fact:
    healthcert_needs_delegate: >-
      {{ healthcert_issuer == 'delegate'
         and (healthcert_new_delegate | bool
              or not healthcert_config_found.stat.exists
              or healthcert_delegate_installed.stat.checksum | default('') not in healthcert_delegates_made.files | map(attribute='checksum') | list) }}

- name: Check that there is a CA to make it
  ansible.builtin.assert:
    that: healthcert_ca_cert != '' and healthcert_ca_key != ''
    fail_msg: This node needs a delegate; set healthcert_ca_cert and healthcert_ca_key, or choose another healthcert_issuer
    quiet: true
  when: healthcert_needs_delegate
