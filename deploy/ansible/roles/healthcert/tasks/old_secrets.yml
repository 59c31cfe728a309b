---
# This runs after "healthcert up" has moved the programs to the new copies. A file that the node still names stays.
- name: Look for settings that name an old secret
  ansible.builtin.find:
    paths: ["{{ healthcert_config_path | dirname }}"]
    patterns: [healthcert.hcl, "*.env"]
    contains: .*{{ item | regex_escape }}
  loop: "{{ healthcert_old_secret_paths + ([healthcert_old_token_path] if healthcert_consul_token else []) }}"
  register: healthcert_old_secret_users

- name: Remove each old secret that nothing names
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ healthcert_old_secret_users.results | default([]) | rejectattr('matched') | map(attribute='item') | list }}"
