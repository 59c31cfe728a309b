//go:build chaos

// Package chaos_test injects faults into a real cluster, and checks the two promises of the checker "consul"
// against Consul's DNS throughout: no fault of healthcert's takes a healthy agent out, and a dead agent leaves.
// It needs root, for namespaces and a small disk, and a full clone, to build the earlier release.
//
//	make chaos                                                # 300 faults, from a new seed
//	make chaos SEED=7 FAULTS=4 SHARDS=1 KINDS=freeze-leader
//
// # The cluster
//
// Each shard is a LAN of network namespaces, in which every program has its default port. Consul's server has
// ACLs and only_passing. layout_test.go describes the three servers and two clients. Each node has its own /etc and
// /var/lib, and is set up by "healthcert up". The test stands in for systemd (systemctl_test.go and unit_test.go).
//
// # The faults
//
// Faults are dealt from a shuffled deck (deck_test.go), and the test waits until all is well before the next.
// With KINDS, each kind has one card. The seed fixes the order and the choices, but not the timing, nor which
// server leads. The faults hit our programs, our files, the heartbeat's token, set-up, the Nomad agent, the
// network and Consul. pairs_test.go combines a fault of the agent's with one of ours.
//
// # Violations
//
// watcher_test.go polls DNS ten times a second. A killed agent must be out within killedWithin, and a frozen or
// leaderless one within frozenWithin. Nomad itself says whether an agent is healthy (oracle_test.go). A service
// that is not in DNS needs an excuse, and an excuse that outlasts its limit is a violation too (excuse_test.go).
//
// A violation prints the command that repeats the run, a timeline, the node's logs, and the longest that a
// process waited for a core. If that is over a second, the report says that the machine was starved, and the test
// fails all the same. Every run ends with the use of each excuse, the count of each kind, and the times to leave DNS.
//
// Two controls run beside the campaign, and pass only if they find a violation (control_test.go).
package chaos_test
