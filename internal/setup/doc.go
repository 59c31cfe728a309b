// Package setup is the folder of healthcert's set-up commands: up, down, bootstrap, verify,
// fleet, config, and the steps that the deb and rpm packages run. No other program uses it.
//
//   - up puts the checks on a running node, and takes them off again.
//   - look finds what would go wrong, before anything is written.
//   - bootstrap plans and writes a node's config, delegate, identity and checker files.
//   - checker renders the config for each kind of checker, such as Consul or HAProxy.
//   - record keeps what bootstrap chose and wrote, in bootstrap.json.
//   - verify tests on a live node that an identity can reach its own route and nothing else.
//   - fleet reads from Consul how each node stands.
//   - demo is "bootstrap --dev", which sets up and verifies a throwaway node.
//   - host runs the packages' steps: after installing, at first boot and before removal.
//   - systemd controls the packaged units.
//   - shell quotes the command lines that the others print.
package setup
