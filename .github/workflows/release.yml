name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write # to publish
      id-token: write # to sign as this workflow
    container:
      image: golang:1.26-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # the release notes start at the last tag
      - name: Install micromamba, which installs goreleaser and cosign
        run: |
          apt-get update -qq && apt-get install -qq --yes bzip2
          curl -fsSL https://micro.mamba.pm/api/micromamba/linux-64/2.9.0 | tar -xj -C /usr/local bin/micromamba
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make release
        env:
          GITHUB_TOKEN: ${{ github.token }}
