---
- name: Look for healthcert
  ansible.builtin.stat:
    path: "{{ healthcert_installed_program }}"
    get_checksum: false
  register: healthcert_found

- name: Run healthcert down
  ansible.builtin.command:
    argv: >-
      {{ [healthcert_installed_program, 'down', '--json']
         + (['--purge'] if healthcert_state == 'absent' else []) + (['--dry-run'] if ansible_check_mode else []) }}
  when: healthcert_found.stat.exists
  register: healthcert_down
  check_mode: false
  changed_when: healthcert_down.rc == 0 and (healthcert_down.stdout | from_json).changed

- name: Show what down did, and what is left # noqa: no-handler (it belongs beside the run)
  ansible.builtin.debug:
    var: healthcert_down.stderr_lines
  when: healthcert_down is changed

- name: Remove what the role brought
  when: healthcert_state == 'absent'
  block:
    - name: Remove its files
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: >-
        {{ [healthcert_token_path, healthcert_old_token_path, healthcert_issuer_path] + healthcert_old_secret_paths
           + ([healthcert_package_path] if healthcert_package else [])
           + [healthcert_secrets_path] | product(healthcert_secrets) | map('join', '/') | list }}

    - name: Remove the package
      ansible.builtin.command:
        argv: "{{ healthcert_packager.remove }}"
        removes: "{{ healthcert_installed_program }}"
      when: healthcert_package != ''
