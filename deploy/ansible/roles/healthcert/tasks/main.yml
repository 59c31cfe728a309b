---
- name: Check the package's name
  ansible.builtin.assert:
    that: healthcert_package == '' or healthcert_package_format in ['.deb', '.rpm']
    fail_msg: healthcert_package must be a .deb or an .rpm; take one from dist/ after "make dist"
    quiet: true

- name: Bring the node to its state
  module_defaults:
    ansible.builtin.command:
      # Leave $ and ~ in arguments as they are. An older Ansible has no such setting.
      expand_argument_vars: "{{ false if ansible_version.full is version('2.16', '>=') else omit }}"
  block:
    - name: Put the checks on
      ansible.builtin.include_tasks: enrol.yml
      when: healthcert_state == 'up'

    - name: Take the checks off
      ansible.builtin.include_tasks: down.yml
      when: healthcert_state != 'up'
