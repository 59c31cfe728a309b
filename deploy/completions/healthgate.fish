complete -c healthgate -a '--config --copy-from --copy-to --version --help'
