---
- name: Check that there is an issuer block
  ansible.builtin.assert:
    that: healthcert_issuer != 'issuer-config' or healthcert_issuer_config != ''
    fail_msg: Put the issuer block for Vault or step-ca in healthcert_issuer_config
    quiet: true

- name: Check that the issuer block names the secrets where the role puts them
  ansible.builtin.assert:
    that: healthcert_issuer_config is not search('"(/etc/healthcert/|[.]/)?secrets/' ~ (item | regex_escape) ~ '"')
    fail_msg: >-
      In healthcert_issuer_config, write {{ healthcert_secrets_path }}/{{ item }} in place of /etc/healthcert/secrets/{{ item }}.
      Whoever may run a job on a Nomad client can read its /etc, so replace each secret that was there
    quiet: true
  loop: "{{ healthcert_secrets | list }}"

- name: Check that each role has a list of names
  ansible.builtin.assert:
    that: item.value is sequence and item.value is not string and item.value is not mapping
    fail_msg: healthcert_allow.{{ item.key }} must be a list, such as [lb-1], or [] for nobody
    quiet: true
  loop: "{{ healthcert_allow | dict2items }}"

- name: Find out whether the node needs a delegate
  ansible.builtin.import_tasks: delegate_needed.yml

- name: Install the package
  ansible.builtin.import_tasks: package.yml
  when: healthcert_package != ''

- name: Make the directories for secrets, in case the package has not
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: directory
    owner: root
    mode: "{{ item.mode }}"
  loop:
    - { path: "{{ healthcert_token_path | dirname }}", mode: "0755" }
    - { path: "{{ healthcert_secrets_path }}", mode: "0700" }
  when: healthcert_consul_token != '' or healthcert_secrets | length > 0

- name: Write the Consul token
  ansible.builtin.copy:
    content: "{{ healthcert_consul_token }}\n"
    dest: "{{ healthcert_token_path }}"
    owner: root
    group: healthprobe
    mode: "0640"
  when: healthcert_consul_token != ''
  register: healthcert_token_written
  no_log: true

- name: Write the issuer's secrets
  ansible.builtin.copy:
    content: "{{ healthcert_secrets[item] }}"
    dest: "{{ healthcert_secrets_path }}/{{ item }}"
    owner: root
    mode: "0600"
  loop: "{{ healthcert_secrets | list }}"
  register: healthcert_secrets_written
  no_log: true

- name: Write the issuer block
  ansible.builtin.copy:
    content: "{{ healthcert_issuer_config }}"
    dest: "{{ healthcert_issuer_path }}"
    owner: root
    mode: "0600"
  when: healthcert_issuer == 'issuer-config'
  register: healthcert_issuer_written

- name: Run up
  vars:
    # In check mode none of this has happened, so a dry run would miss what it needs.
    healthcert_earlier_change: >-
      {{ healthcert_needs_delegate
         or [healthcert_copied, healthcert_install, healthcert_token_written, healthcert_secrets_written, healthcert_issuer_written]
            | select('changed') | list | length > 0 }}
    healthcert_only_report: "{{ ansible_check_mode and healthcert_earlier_change | bool }}"
  block:
    - name: Report that up would run
      ansible.builtin.debug:
        msg: healthcert up would run once the node has the package, its files and {{ healthcert_issuer }}
      changed_when: true
      when: healthcert_only_report | bool

    - name: Run up with a new delegate
      ansible.builtin.include_tasks: delegate.yml
      when: not healthcert_only_report | bool and healthcert_needs_delegate

    - name: Run up with the node's issuer
      ansible.builtin.include_tasks: up.yml
      vars:
        healthcert_issuer_args: >-
          {{ {'delegate': [], 'node-ca': ['--node-ca'], 'issuer-config': ['--issuer-config', healthcert_issuer_path]}[healthcert_issuer] }}
      when: not healthcert_only_report | bool and not healthcert_needs_delegate

- name: Remove the secrets that an earlier release kept in /etc
  ansible.builtin.import_tasks: old_secrets.yml
