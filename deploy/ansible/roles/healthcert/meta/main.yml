---
galaxy_info:
  role_name: healthcert
  namespace: healthcert
  author: The healthcert project
  description: Health checks for Nomad agents behind mutual TLS
  license: Apache-2.0
  min_ansible_version: "2.14"
dependencies: []
