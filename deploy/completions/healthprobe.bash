complete -o default -W 'check relay heartbeat jwks
  --identity --ca-file --cert-file --key-file --server-name --insecure-skip-verify --header --header-file --service
  --expect-status --expect-body --timeout --liveness --fallback --on-unknown --listen --interval --ttl --report-every
  --liveness-path --metrics-listen --node --rpc-address --serf-address --advertise --server-grace --client-grace --clear --tls-cert-file --tls-key-file --version --help' healthprobe
