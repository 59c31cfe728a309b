version: "2"

run:
  build-tags: [bench, chaos, matrix, soak, system]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocognit
    - gocritic
    - gosec
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      # Printing to a terminal, and closing what was only read.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocognit:
      min-complexity: 15
    gosec:
      # Opening the paths, running the programs and asking the addresses that
      # the operator names is the job, and certificates and configs are public.
      excludes: [G204, G301, G302, G304, G306, G702, G703, G704]
    lll:
      line-length: 120
      tab-width: 1
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,*testing.B,testing.TB" }]
        - name: early-return
        - name: indent-error-flow
        - name: unused-parameter
        - name: var-naming
    staticcheck:
      # Error messages begin with Nomad, Consul and Vault.
      checks: [all, -ST1005]
  exclusions:
    rules:
      - linters: [errcheck]
        source: 'defer .*(\.Close\(\)|os\.RemoveAll\()'
      # Tests make weak certificates and seeded random numbers on purpose.
      - linters: [gosec]
        path: '(_test\.go|^test/rig/)'
      # A test is read as a table of cases and the output that each must give.
      - linters: [gocognit, lll]
        path: '(_test\.go|^test/)'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
