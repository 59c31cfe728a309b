---
# If up fails, it has put the node back as it was, and its output names each problem with the remedy.
- name: Run healthcert up
  ansible.builtin.command:
    argv: >-
      {{ [healthcert_installed_program, 'up', '--json', '--node', healthcert_node] + healthcert_issuer_args
         + (['--consul-token-file', healthcert_token_path] if healthcert_consul_token else [])
         + (['--stage'] if healthcert_stage | bool else [])
         + (['--dry-run'] if ansible_check_mode else []) + healthcert_allow_args + healthcert_up_args }}
  register: healthcert_up
  check_mode: false
  changed_when: healthcert_up.rc == 0 and (healthcert_up.stdout | from_json).changed

- name: Show what up did, and what is left # noqa: no-handler (it belongs beside the run)
  ansible.builtin.debug:
    var: healthcert_up.stderr_lines
  when: healthcert_up is changed
