#!/usr/bin/env bash
# Runs every fuzz target for the given time. Go saves a failing input under the package's
# testdata/fuzz, where it becomes a test; commit it with the fix.
set -euo pipefail
cd "$(dirname "$0")/.."

status=0
while IFS=: read -r -u 3 file target; do
  echo "== $target in ${file%/*}"
  go test -run '^$' -fuzz "^${target#func }\$" -fuzztime "$1" -fuzzminimizetime 5s "./${file%/*}" | tail -n 20 || status=1
done 3< <(git grep --only-matching -E '^func Fuzz\w+' -- '*_test.go')
exit "$status"
