# "make dist" and "make release" run this. Every time, owner and host name is fixed, so that one commit gives the same bytes.
version: 2
project_name: healthcert
env: [CGO_ENABLED=0]

before:
  hooks:
    - mkdir -p bin
    - sh -c 'go run ./cmd/healthcert package man >bin/healthcert.1'
    - sh -c 'go run ./cmd/healthcert package fish >bin/healthcert.fish'

builds:
  - &program
    id: healthcert
    main: ./cmd/healthcert
    binary: healthcert
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    flags: [-trimpath, -buildvcs=false]
    # These leave out the databases of step-ca's server, which its client package links.
    tags: [nobadger, nobbolt, nomysql, nopgx]
    ldflags: ["-s -w -X github.com/healthcert/healthcert/internal/daemon.release={{ .Version }}"]
    mod_timestamp: "{{ .Env.COMMIT_TIMESTAMP }}"
  - <<: *program
    id: healthgate
    main: ./cmd/healthgate
    binary: healthgate
  - <<: *program
    id: healthprobe
    main: ./cmd/healthprobe
    binary: healthprobe

archives:
  - formats: [tar.gz]
    builds_info: { owner: root, group: root, mode: 0755, mtime: "{{ .Env.COMMIT_DATE }}" }
    files:
      - { src: LICENSE, info: &archived { owner: root, group: root, mode: 0644, mtime: "{{ .Env.COMMIT_DATE }}" } }
      - { src: bin/healthcert.1, dst: man, strip_parent: true, info: *archived }
      - { src: deploy/man/*, dst: man, info: *archived }
      - { src: bin/healthcert.fish, dst: completions, strip_parent: true, info: *archived }
      - { src: deploy/completions/*, dst: completions, info: *archived }

nfpms:
  - formats: [deb, rpm]
    file_name_template: "{{ .PackageName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    description: |-
      Health-check certificates for Nomad agents behind mutual TLS
      Issues and renews a certificate from the agent CA that is good for the
      health endpoint and nothing else.
    homepage: https://github.com/healthcert/healthcert
    maintainer: The healthcert project
    license: Apache-2.0
    section: admin
    bindir: /usr/bin
    mtime: "{{ .Env.COMMIT_DATE }}"
    rpm: { buildhost: reproducible }
    scripts:
      postinstall: deploy/packages/postinstall.sh
      preremove: deploy/packages/preremove.sh
      postremove: deploy/packages/postremove.sh
    # No config file is shipped, so no upgrade can touch one.
    contents:
      - { dst: /etc/healthcert, type: dir, file_info: { mode: 0755 } }
      - { dst: /var/lib/healthcert, type: dir, file_info: { mode: 0755 } }
      # Secrets stay out of /etc, which Nomad puts in the chroot of each exec task.
      - { dst: /var/lib/healthcert/secrets, type: dir, file_info: { mode: 0700 } }
      - { dst: /usr/lib/healthcert, type: dir, file_info: { mode: 0755 } }
      - { src: deploy/packages/first-boot, dst: /usr/lib/healthcert/first-boot, file_info: { mode: 0755 } }
      - { src: deploy/packages/healthcert.sysusers, dst: /usr/lib/sysusers.d/healthcert.conf, file_info: &text { mode: 0644 } }
      - { src: deploy/systemd/*, dst: /usr/lib/systemd/system, file_info: *text }
      - { src: bin/healthcert.1, dst: /usr/share/man/man1/healthcert.1, file_info: *text }
      - { src: bin/healthcert.fish, dst: /usr/share/fish/vendor_completions.d/healthcert.fish, file_info: *text }
      - { src: deploy/man/*, dst: /usr/share/man/man1, file_info: *text }
      - { src: deploy/completions/*.bash, dst: /usr/share/bash-completion/completions, file_info: *text }
      - { src: deploy/completions/*.fish, dst: /usr/share/fish/vendor_completions.d, file_info: *text }
      - { src: deploy/completions/_*, dst: /usr/share/zsh/vendor-completions, file_info: *text, packager: deb }
      - { src: deploy/completions/_*, dst: /usr/share/zsh/site-functions, file_info: *text, packager: rpm }
      - { src: LICENSE, dst: /usr/share/doc/healthcert/copyright, file_info: *text }

sboms:
  - artifacts: binary
    documents: ["{{ .Binary }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}.cdx.json"]
    cmd: cyclonedx-gomod
    args: [bin, -json, -std, -noserial, -notimestamp, -version, "v{{ .Version }}", -output, $document, $artifact]

checksum:
  name_template: checksums.txt

# The signature is keyless: its certificate names the workflow and the tag.
signs:
  - artifacts: checksum
    cmd: cosign
    signature: "${artifact}.sigstore.json"
    args: [sign-blob, --yes, --new-bundle-format, --bundle, "${signature}", "${artifact}"]

snapshot:
  version_template: "{{ .Env.VERSION }}"
