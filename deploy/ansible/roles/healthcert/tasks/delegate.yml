---
# The CA's key is read on the control machine alone. The delegate's key stays only where "healthcert up" installs it.
# It leaves this machine's disk before the node is asked anything, since Ansible skips "always" for a node out of reach.
- name: Make the delegate on the control machine
  delegate_to: localhost
  become: false
  block:
    - name: Make a temporary directory here
      ansible.builtin.tempfile:
        state: directory
        prefix: healthcert-delegate-
      register: healthcert_outbox

    - name: Run healthcert delegate
      ansible.builtin.command:
        argv: >-
          {{ [healthcert_program, 'delegate', '--ca-cert', healthcert_ca_cert | expanduser, '--ca-key', healthcert_ca_key | expanduser,
              '--node', healthcert_node, '--region', healthcert_region, '--out', healthcert_outbox.path]
             + (['--ca-key-password-file', healthcert_ca_key_password_file | expanduser] if healthcert_ca_key_password_file else []) }}
      changed_when: true

    - name: Make the directory for delegates' certificates
      ansible.builtin.file:
        path: "{{ healthcert_delegates_dir }}"
        state: directory
        mode: u+rwx

    - name: Keep its certificate, by which it can be revoked
      ansible.builtin.copy:
        src: "{{ healthcert_outbox.path }}/cert.pem"
        dest: "{{ healthcert_delegates_dir }}/{{ healthcert_node }}@{{ now(utc=true, fmt='%Y%m%dT%H%M%SZ') }}.pem"
        mode: "0644"

    - name: Read the delegate
      ansible.builtin.slurp:
        src: "{{ healthcert_outbox.path }}/{{ item }}"
      loop: [cert.pem, key.pem]
      register: healthcert_delegate_files
      no_log: true
  always:
    - name: Remove the temporary directory here
      ansible.builtin.file:
        path: "{{ healthcert_outbox.path }}"
        state: absent
      when: healthcert_outbox.path is defined

- name: Hand the delegate to up
  block:
    - name: Make a temporary directory in the node's memory
      ansible.builtin.tempfile:
        state: directory
        path: /run
        prefix: healthcert-delegate-
      register: healthcert_inbox

    - name: Copy the delegate to the node
      ansible.builtin.copy:
        content: "{{ item.content | b64decode }}"
        dest: "{{ healthcert_inbox.path }}/{{ item.item }}"
        mode: "0600"
      loop: "{{ healthcert_delegate_files.results }}"
      no_log: true

    - name: Run up
      ansible.builtin.import_tasks: up.yml
      vars:
        healthcert_issuer_args: [--delegate, "{{ healthcert_inbox.path }}"]
  always:
    - name: Remove the node's temporary directory
      ansible.builtin.file:
        path: "{{ healthcert_inbox.path }}"
        state: absent
      when: healthcert_inbox.path is defined
