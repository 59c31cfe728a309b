complete -o default -W '--config --copy-from --copy-to --version --help' healthgate
