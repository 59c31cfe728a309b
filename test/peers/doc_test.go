//go:build soak

// Package peers_test shows behaviour of Nomad and Consul that could be mistaken for a fault of healthcert's.
// No program of healthcert's runs in these tests.
//
// The code and the other tests also rest on the following, as seen in Nomad 1.11.3, Consul 1.7.3 and Vault 1.21.4.
//
// # Nomad
//
//   - Its health route takes only GET.
//   - It logs a failed TLS handshake only at the level TRACE.
//   - On the RPC port a client sends 0x04, shakes hands, and sends 0x01. A refusal is an alert or a close.
//   - Under verify_server_hostname, the RPC port refuses a certificate that has no agent's name.
//     Without that setting, any client certificate from the agent CA gets in.
//   - With verify_https_client off, it registers an HTTP check of its own. Only a clean stop
//     removes that check, and the stop of a process which never registered it will do.
//   - "nomad alloc fs" refuses a path under a task's secrets, and exits 0.
//     It does follow a link to that path from elsewhere in the allocation.
//
// # Consul
//
//   - A restarted agent loads each check that came through its API as critical, until the check first runs.
//     Only a TTL check keeps its state. A client agent that has just found a server then sends no change for up to
//     3 s, and for longer in a cluster of over 128 nodes. So such a restart takes a Nomad agent out of DNS for a few
//     seconds because of our TCP check. Nomad's own checks take rpc and serf out for up to ten.
//   - A client agent remembers a deleted token for up to 30 s, and takes updates with it that the servers then refuse.
//   - FailuresBeforeCritical forgives no failure of a check until that check has succeeded once.
//   - A script check passes on exit 0, warns on 1, and is critical otherwise, also if the script is missing.
//   - A service that only warns stays in DNS, unless only_passing is set.
//
// # Vault
//
//   - An active server that loses its quorum answers 429, as a standby does, but
//     with no ha_connection_healthy. Only a standby answers 474.
package peers_test
