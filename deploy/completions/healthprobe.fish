complete -c healthprobe -n __fish_use_subcommand -f -a 'check relay heartbeat'
complete -c healthprobe -a '--identity --ca-file --cert-file --key-file --server-name --insecure-skip-verify --header --header-file --service --timeout --liveness --fallback --on-unknown --listen --interval --ttl --liveness-path --metrics-listen --fail-safe --node --rpc-address --serf-address --clear --version --help'
