# healthcert prints what may follow the words before the cursor.
_healthcert() {
  local before=("${COMP_WORDS[@]:0:COMP_CWORD}")
  COMPREPLY=()
  # After "--" it would run the command instead.
  [[ " ${before[*]} " == *" -- "* ]] && return
  mapfile -t COMPREPLY < <(compgen -W "$("${before[@]}" --generate-bash-completion 2>/dev/null)" -- "${COMP_WORDS[COMP_CWORD]}")
}
complete -o default -F _healthcert healthcert
