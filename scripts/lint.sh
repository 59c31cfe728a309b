#!/usr/bin/env bash
# Checks all Go code, tests and tagged tests too, every shell script, and the Ansible role.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.peers/bin:$PATH

mapfile -t files < <(git ls-files --cached --others --exclude-standard)
go_files=() scripts=()
for file in "${files[@]}"; do
  if [[ ! -f $file ]]; then
    continue
  elif [[ $file == *.go ]]; then
    go_files+=("$file")
  elif head -n 1 "$file" | grep -Eqa '^#!.*\b(ba)?sh\b'; then
    scripts+=("$file")
  fi
done

unformatted=$(gofmt -l "${go_files[@]}")
if [[ -n $unformatted ]]; then
  printf 'run gofmt -w on:\n%s\n' "$unformatted" >&2
  exit 1
fi
shellcheck "${scripts[@]}"
# ansible-lint looks for Ansible on PATH, and the one that it came with lies beside it.
(PATH=$(dirname "$(realpath "$(command -v ansible-lint)")"):$PATH && cd deploy/ansible && ansible-lint --offline --strict --profile production -q </dev/null)
actionlint
go mod tidy -diff
go vet -tags=bench,chaos,matrix,soak,system ./...
# The cache holds absolute paths, so each checkout needs its own. A shared one would
# report findings from other checkouts, to which the exclusions do not apply.
GOLANGCI_LINT_CACHE=$PWD/.peers/lint-cache golangci-lint run
