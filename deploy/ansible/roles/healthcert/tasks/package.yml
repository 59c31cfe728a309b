---
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ healthcert_package }}"
    dest: "{{ healthcert_package_path }}"
    owner: root
    mode: "0644"
  diff: false
  register: healthcert_copied

- name: Read the installed version and the package's
  ansible.builtin.command:
    argv: "{{ healthcert_packager[item] }}"
  loop: [installed, offered]
  register: healthcert_versions
  check_mode: false
  changed_when: false
  failed_when: false # healthcert may not be installed, and check mode copies nothing

- name: Decide whether to install
  ansible.builtin.debug:
    msg: The node does not have this version
  when: healthcert_versions.results[1].rc != 0 or healthcert_versions.results[0].stdout != healthcert_versions.results[1].stdout
  register: healthcert_install
  changed_when: true

- name: Install that version # noqa: no-handler (up needs it now)
  ansible.builtin.command:
    argv: "{{ healthcert_packager.install }}"
  when: healthcert_install is changed
  changed_when: true
